"""The tests that step 2 of gpu_check.py runs, by their ids in pytest."""

_CUDA = "tests/python/cuda/test_cuda_gpu.py::"
_PRODUCT = _CUDA + "test_each_variant_and_threshold"
_FUSE = "tests/python/fuse/test_fuse_gpu.py::"
_LAYOUT = "tests/python/layout/test_layout_gpu.py::"
_TRANSPOSE = _LAYOUT + "test_transposes_of_partial_tiles"
_RNN = "tests/python/pararnn/test_rnn_cuda.py::TestOnAGpu::"
_SIMULATION = "tests/python/simulation/test_simulation_"
_LANGUAGES = "tests/python/kernels/test_kernels_languages.py::"
# Only a user's kernel can ask to move elements of four bits.
PACKED_ELEMENTS = _LAYOUT + "test_packed_elements_from_a_kernel[999]"

# Each with the kernels that it is here for. tests/python/cuda/test_cuda_sample.py checks that it
# launches them, and that none is missing. These also run under the sanitizer.
BUILT_IN = {
    _PRODUCT + "[col_reading=events]": "begin_product push_events",
    _FUSE + "test_case[two_populations]": "loop",
    _PRODUCT + "[row_reading=values,batch=33]": "push_values finish_product",
    _PRODUCT + "[primitive=pull,cols=131073,length=2,longest=140000,activity=1]": "pull_rows",
    _PRODUCT + "[primitive=per_synapse,options=('accumulate', 'bounded')]": "per_synapse_rows",
    _PRODUCT + "[format=coordinate,groups=2,options=('listed', 'accumulate')]": (
        "mark_listed_rows push_coordinates"
    ),
    _PRODUCT + "[primitive=per_synapse,format=coordinate]": "per_synapse_coordinates",
    _PRODUCT + "[format=dense,rows=256,cols=1025]": "push_dense",
    _PRODUCT + "[format=dense,rows=2100,cols=1030,batch=70]": "push_tiled_dense",
    _PRODUCT + "[format=generated,col_reading=events,weight_kind=normal,dtype=float64]": (
        "push_generated"
    ),
    _PRODUCT + "[primitive=pull,format=generated,col_reading=events,weight_kind=shared]": (
        "pull_generated"
    ),
    _CUDA + "test_a_seed_gives_the_matrix_that_the_cpu_draws[0.3-3]": "write_generated",
    _CUDA + "test_bitpack_and_compact[shape4-bool]": "bitpack count_active list_active",
    _FUSE + "test_case[more_buffers_than_parameters]": "table",
    _FUSE + "test_case[trials_in_groups]": "gather",
    # A fused loop's kernel is made of parts. These have a grid's barrier, lists of events,
    # plasticity, reductions, scatters and products of plain matrices.
    _FUSE + "test_a_network_in_each_home[two_populations-30000]": "loop",
    _FUSE + "test_case[long_rows_with_delays]": "loop",
    _FUSE + "test_case[bounded_plasticity]": "loop",
    _FUSE + "test_case[reductions]": "loop",
    _FUSE + "test_case[scatters_in_order]": "loop",
    _FUSE + "test_case[matrix_products]": "loop",
    _LAYOUT + "test_values_and_gradients_equal_numpys[reflect-600]": (
        "move_rows_1 move_rows_2 move_rows_4 move_rows_8 move_rows_16 sum_rows"
    ),
    _TRANSPOSE + "[int8]": "move_tiles_1",
    _TRANSPOSE + "[float16]": "move_tiles_2",
    _TRANSPOSE + "[float32]": "move_tiles_4",
    _TRANSPOSE + "[int64]": "move_tiles_8",
    _TRANSPOSE + "[complex128]": "move_tiles_16",
    PACKED_ELEMENTS: "move_halves",
    _RNN + "test_reductions[5000-9-2-float32]": "scan_narrow",
    _RNN + "test_reductions[600-1-5-float32]": "scan_wide",
    _RNN + "test_fused_cells[GRUDiagMH-31-float32]": "GruStep_forward GruStep_backward",
    _RNN + "test_fused_cells[LSTMCIFGDiagMH-31-float32]": "LstmStep_forward LstmStep_backward",
}

# CUDA graphs, noise, queues and sharding, which launch no kernel of their own.
WHOLE_PROGRAMS = (
    _CUDA + "test_a_graph_replays_with_fresh_operands[0-True]",
    _SIMULATION + "noise.py::test_a_gpu_draws_what_the_cpu_does[fused]",
    _SIMULATION + "queues.py::test_everything_arrives_on_time[fused-gpu]",
    "tests/python/sharding/test_sharded_networks.py::test_a_network_on_all_gpus[True]",
)

# One for each way to write a kernel.
USERS_KERNELS = (
    "tests/python/cpp_kernels/test_cpp_gpu.py::test_kernels_are_ordered_with_xlas_own[True-True]",
    "tests/python/kernels/test_kernels_op.py::test_cuda_source_runs_and_an_edit_takes_effect",
    "tests/python/kernels/test_kernels_numba_cuda.py::test_on_a_gpu",
    "tests/python/kernels/test_kernels_pallas.py::test_an_operation_with_its_gradient[gpu]",
    _LANGUAGES + "test_warp[gpu]",
    _LANGUAGES + "test_triton",
    _LANGUAGES + "test_cupy",
    _LANGUAGES + "test_taichi_accumulates_into_zeroed_outputs_from_any_thread[gpu]",
)

ALL = (*BUILT_IN, *WHOLE_PROGRAMS, *USERS_KERNELS)
NOT_ON_A_CPU = (PACKED_ELEMENTS, *USERS_KERNELS)

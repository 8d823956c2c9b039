"""Why a peer's test may fail on Ranvier. docs/brainevent.md lists the same reasons.

Each reason has patterns for the names of test functions. Any other failure is a fault.
"""

import re

DIFFERENCES = {
    "It looks at brainevent's insides": [
        r"mirror|build_weight_indices|builds_weight_indices|eager_precompute|share_the_cache",
        r"test_csc_pytree_roundtrip|buffers_kwarg_in_constructor|TestDiagAddBufferIntegration",
        r"_tcsr/main_test.*(test_float_(matmul|vector)|from_sorted_csr_enters|public_data|export)",
        r"_tcsr/(float_test.*vmap_normalizes|sddmm.*owns_formal_api)",
        r"_data_test.*(operator_dispatch|fallbacks_remain|TestPytreeRoundTrip)",
        r"uses_indexed_route|nnz_hint|structure_leaves|default_corder_makes|compiles_nothing",
        r"cusparse_backend_names|cublas_backend_registered|cuda_registered|transpose_rejects",
        r"kwargs_are_forwarded|lock_exists|content_hash_reads|apply_primitive_shim|have_tags",
        r"to_csr_signature|is_a_program_input|TestBuildMatchesC8f65a1::test_random_csrs",
        r"task_capacity_covers_heavy_rows",
    ],
    "A seed draws another matrix": [
        r"matches_numpy_reference|thinned_matrix_matches|draws_the_0_3_0_matrix|issue_198",
    ],
    "A message, a warning or an error's type differs": [
        r"workspace_is_deprecated|unsupported_arch_error_stores|hip_stub_message",
        r"unregistered_global_backend_warns|slice_rejects_traced_output",
    ],
    "Ranvier refuses bad input": [
        r"traced_delays_wrap|delays_beyond_int32|traced_out_of_range_delays|test_unsigned_delays",
        r"reversed_bounds",
    ],
    "Ranvier accepts more": [
        r"rejects_int64_indices|rejects_unsigned_structure|understated_max_row_nnz",
        r"diag_add_under_jit|rejects_unknown_buffers|non_positive_block_size",
        r"fcnmm_dt2t_validation|rejects_value_shape_changes|reject_incompatible_structures",
        r"solve_is_an_explicit_unsupported|unsupported_tcsr_operations",
        r"delay_layout_test.*TestBuild::test_errors|delay_test.*contradictory_weighted_flag",
        r"dense_rejects_incompatible_elementwise_shapes",
        r"weighted_array_rejects_3d|binary_matmul_rejects_rank_three",
        r"TestBinaryArray::test_error_conditions|TestWeightedArray::test_matmul_shape_errors",
        r"replace_refused|force_rebuild_new_code",
        r"dt2t.*signatures?_align|requires_w_dim_arr|public_signature_matches",
        r"removed_name_raises|all_exports_resolve|removed_names_have_backcompat",
    ],
    "The result differs, as listed above": [
        r"test_array_protocol|test_tuple_index|dt2t_test.*_units",
    ],
}


def reason_for(test):
    found = (why for why, patterns in DIFFERENCES.items() if re.search("|".join(patterns), test))
    return next(found, None)

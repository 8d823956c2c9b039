"""nvcc compiles and links; nothing here needs a GPU."""

import os
import shutil

import jax
import pytest
from cpp_support import EXAMPLES, INT, needs_nvcc, script

import ranvier

pytestmark = [needs_nvcc, pytest.mark.filterwarnings("error::ranvier.PerformanceWarning")]

EMPTY = "// @BE f\nvoid f(BE::Tensor y, int64_t stream) {}\n"


@pytest.mark.slow
def test_the_examples_build_in_parallel_from_an_awkward_path(name, tmp_path, monkeypatch, capsys):
    home = shutil.copytree(EXAMPLES / "synapses", tmp_path / "é $HOME, `x`" / "synapses")
    ranvier.set_cache_dir(home.parent / "cache")
    # Each compilation waits here until the other has begun.
    (tmp_path / "begun").mkdir()
    monkeypatch.setenv("RANVIER_NVCC_PATH", str(script(tmp_path / "nvcc", f"""
        case " $* " in *" -c "*)
          touch "{tmp_path}/begun/$$"
          until [ $(ls "{tmp_path}/begun" | wc -l) -ge 2 ]; do sleep 0.05; done
        esac
        exec {os.path.realpath(shutil.which("nvcc"))} "$@"
    """)))  # fmt: skip
    options = {"compute_capability": "8.0", "ninja_workers": 2, "target_prefix": name}
    module = ranvier.load_cuda_dir(home, **options)
    assert [(f, module[f].platform, module[f].tokens) for f in module] == [
        ("decay", "CUDA", "arg ret attr.factor:float64 stream"),
        ("deliver", "CUDA", "arg arg ret attr.weight:float32 stream"),
    ]
    assert f"{name}.deliver" in ranvier.list_registered_targets()
    ranvier.load_cuda_dir(home, verbose=True, **options)
    assert "Loading the cached" in capsys.readouterr().out

    # Neither another GPU nor an edited neighbour gets that library: both reach the compiler.
    with pytest.raises(ranvier.UnsupportedArchError, match="list-gpu-code"):
        ranvier.load_cuda_dir(home, **{**options, "compute_capability": "3.0"})
    (home / "launch.h").write_text('#include "gone.h"\n')
    with pytest.raises(ranvier.CompilationError) as error:
        ranvier.load_cuda_dir(home, **options)
    assert f"{home}/launch.h:1" in str(error.value)


@pytest.mark.slow
def test_a_directory_written_as_one_unit_builds_and_says_so(name, tmp_path):
    (tmp_path / "a.cu").write_text("inline int helper() { return 1; }\n")
    (tmp_path / "b.cu").write_text(EMPTY.replace("{}", "{ helper(); }"))
    with pytest.warns(ranvier.PerformanceWarning, match=r"(?s)one unit.*helper"):
        module = ranvier.load_cuda_dir(tmp_path, name=name, compute_capability="8.0")
    assert module.function_names == ["f"]


@pytest.mark.slow
def test_a_macro_from_an_earlier_file_keeps_its_meaning(name, tmp_path):
    (tmp_path / "a.cu").write_text("#define WIDE\n")
    (tmp_path / "b.cu").write_text(
        "// @BE f\n#ifdef WIDE\nvoid f(BE::Tensor y, double x) {}\n"
        "#else\nvoid f(BE::Tensor y, float x) {}\n#endif\n"
    )
    with pytest.warns(ranvier.PerformanceWarning, match="macro"):
        module = ranvier.load_cuda_dir(tmp_path, name=name, compute_capability="8.0")
    assert module.f.tokens == "ret attr.x:float64"


@pytest.mark.slow
def test_brainevents_cuda_headers_compile_for_old_and_new_gpus(name):
    source = """
    #include "cuda_common.h"
    #include "curand_common.h"
    #define DEFINE(S, s, T)                                                              \\
      __global__ void k_##s(BE::Tensor x) {                                              \\
        curandStatePhilox4_32_10_t state;                                                \\
        curand_init(1, x.size(0), 0, &state);                                            \\
        T* p = x.data_ptr<T>();                                                          \\
        ACC_T_##S sum = ZERO_##S + READ_##S(*p) + curand_normal_f32(&state) +            \\
            curand_normal_f64(&state) + curand_uniform_f32(&state) + curand_uniform_f64(&state); \\
        sum = warp_reduce_sum_f32(sum) + warp_reduce_max_f64(sum) + warp_reduce_min_f32(sum); \\
        if (IS_ACTIVE_##S(*p) && IS_ACTIVE_FLOAT(sum)) atomic_add_##s(p, sum);           \\
        p[1] = WRITE_##S(sum);                                                           \\
      }                                                                                  \\
      void run_##s(BE::Tensor y, int64_t stream) {                                       \\
        k_##s<<<1, 32, 0, (cudaStream_t)stream>>>(y);                                    \\
        BE_CHECK_KERNEL_LAUNCH_SYNC();                                                   \\
      }
    """
    kinds = {"f16": "__half", "bf16": "__nv_bfloat16", "f32": "float", "f64": "double"}
    source += "".join(f"// @BE run_{s}\nDEFINE({s.upper()}, {s}, {t})\n" for s, t in kinds.items())
    module = ranvier.load_cuda_inline(name, source, compute_capability=["7.5", "9.0"])
    assert [module[f].tokens for f in module] == ["ret stream"] * 4


@pytest.mark.slow
def test_a_compile_error_points_at_the_users_line(name):
    with pytest.raises(ranvier.CompilationError, match=rf"<{name}>\(3\): error.*\n +int x = y;"):
        ranvier.load_cuda_inline(name, EMPTY + "int x = y;", compute_capability="8.0")


@pytest.mark.slow
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="a GPU is present")
def test_the_cuda_runtimes_errors_reach_python(name):
    source = EMPTY.replace("{}", "{\n void* p; BE_CUDA_CHECK(cudaMalloc(&p, 1)); }")
    source += "// @BE g\nvoid g(BE::Tensor y, int64_t stream) { cudaFree(nullptr); }"
    module = ranvier.load_cuda_inline(name, source, compute_capability="8.0", auto_register=False)
    for function, message in [("f", rf"<{name}>:3: cudaMalloc"), ("g", "unchecked CUDA call")]:
        ranvier.register_ffi_target(f"{name}.{function}", module, function, platform="cpu")
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            jax.ffi.ffi_call(f"{name}.{function}", INT)().block_until_ready()


@pytest.mark.slow
def test_a_target_in_cuda_graphs_is_not_replaced_by_code_that_forbids_them(name):
    ranvier.load_cuda_inline(name, EMPTY, compute_capability="8.0")
    with pytest.raises(ranvier.KernelRegistrationError, match="CUDA graphs"):
        ranvier.load_cuda_inline(
            name, EMPTY, compute_capability="8.0", allow_cuda_graph=False, replace=True
        )


@pytest.mark.slow
def test_the_backend_builds_a_plain_library(tmp_path):
    source = '__global__ void k() {}\nextern "C" long be_f(void*) { return 6; }'
    path = ranvier.CUDABackend().compile_source(
        source, tmp_path / "plain.so", tmp_path, gpu_arch="sm_90", extra_ldflags=["-Wl,-rpath,/a"]
    )
    assert ranvier.CompiledModule(path, ["f"]).get_handler("f")(None) == 6

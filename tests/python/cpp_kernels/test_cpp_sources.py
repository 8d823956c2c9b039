"""What source may look like, and where it may live."""

import ctypes
import subprocess
import sys

import pytest
from cpp_support import INT, constant, value_of

import ranvier


def test_the_preprocessor_decides_between_definitions(name, tmp_path):
    (tmp_path / "real.h").write_text("#define REAL double\n")
    source = """
    #include "real.h"
    namespace model::cells {
    #ifdef SWAPPED
    void get(BE::Tensor y, int a, REAL b) { *y.data_ptr<int>() = a - b; }
    #else
    void get(REAL b, int a, BE::Tensor y) { *y.data_ptr<int>() = 0; }
    #endif
    }"""
    module = ranvier.load_cpp_inline(
        name, source, ["get"], extra_cflags=["-DSWAPPED"], extra_include_paths=[tmp_path]
    )
    assert module.get.tokens == "ret attr.a:int32 attr.b:float64"
    assert module.get(outs=INT, a=7, b=2) == 5


def test_the_standard_library_needs_no_include(name):
    common = "std::vector<int>(3).size() + 10 * abs(-0.5f) + expf(0)"
    assert value_of(ranvier.load_cpp_inline(name, constant(common))) == 9


@pytest.mark.slow
def test_rarer_parts_of_the_standard_library_need_no_include_either(name):
    rare = "std::map<int, int>{{1, 2}}.size() + std::gcd(12, 18) + cbrt(8.0)"
    assert value_of(ranvier.load_cpp_inline(name, constant(rare))) == 1 + 6 + 2


def test_brainevents_headers_behave_as_its_kernels_expect(name):
    source = """
    #include "brainevent/check.h"
    #include "brainevent/dispatch.h"
    #include "brainevent/dtypes.h"
    #include "brainevent/tensor.h"
    using BE::DType;
    static_assert(__is_trivially_copyable(BE::Tensor) && BE::kMaxDim == 8);
    static_assert(int(DType::Invalid) == 255 && sizeof(BE::float16_t{}.bits) == 2);
    // @BE get
    extern "C" void get(BE::Tensor y) {
      int total = 0;
      BE_DISPATCH_ALL(DType::Complex128, T, { int a = sizeof(T), b = 0; total += a + b; return; });
      BE_DISPATCH_ALL_TYPES(DType::Int16, T, { total += 100 * sizeof(T); });
      BE_DISPATCH_INTEGRAL(DType::Bool, T, { total += 1000 * T(7); });
      BE_DISPATCH_CSR_INDPTR(DType::Int64, T, { total += 10000 * sizeof(T); });
      BE::Tensor(nullptr, nullptr, 0, DType::Bool).data_ptr<const int8_t>();
      BE::Tensor(nullptr, nullptr, 0, DType::BFloat16).data_ptr<uint16_t>();
      if (total < 0) BE_CHECK(false); else total += 100000;
      try { BE_CHECK(1 > 2); } catch (const std::runtime_error&) { total += 1000000; }
      *static_cast<int*>(y.data_ptr()) = total;
    }"""
    assert value_of(ranvier.load_cpp_inline(name, source)) == 1181216


@pytest.mark.parametrize("folder", ["données de l'été", 'a"b $(touch x) #1, `y`: z'])
def test_a_file_finds_its_neighbours_on_any_path(name, tmp_path, folder, capsys):
    home = tmp_path / folder
    home.mkdir()
    ranvier.set_cache_dir(home / "cache")
    (home / "nearby.h").write_text("#define VALUE 3")
    path = home / "my kernel.cc"
    # As a Windows editor saves it.
    path.write_text(constant("VALUE", '#include "nearby.h"'), encoding="utf-8-sig", newline="\r\n")
    assert value_of(ranvier.load_cpp_file(path, name=name)) == 3
    ranvier.load_cpp_file(path, name=name, verbose=True)
    assert "Loading the cached" in capsys.readouterr().out
    (home / "nearby.h").write_text("#define VALUE 4")
    assert value_of(ranvier.load_cpp_file(path, name=name, replace=True)) == 4


def test_a_path_that_is_not_utf8_comes_back_whole_and_errors_stay_printable(tmp_path):
    path = f"{tmp_path}/caf\udce9"
    ranvier.set_cache_dir(path)
    assert ranvier.get_cache_dir() == path
    with pytest.raises(ranvier.KernelLoadError, match="caf\ufffd"):
        ranvier.CompiledModule(path, [])


def test_fast_math_in_a_kernel_leaves_pythons_arithmetic_alone(name):
    assert value_of(ranvier.load_cpp_inline(name, constant(1), extra_cflags=["-Ofast"])) == 1
    assert sys.float_info.min / 2 > 0


def test_a_shared_library_that_the_loader_cannot_find_names_the_remedy(name, tmp_path):
    (tmp_path / "v.cc").write_text("int v() { return 5; }")
    subprocess.run(["c++", "-shared", "-fPIC", "-o", "libv.so", "v.cc"], cwd=tmp_path, check=True)
    source, flags = constant("v()", "int v();"), [f"-L{tmp_path}", "-lv"]
    with pytest.raises(ranvier.KernelLoadError, match=r"libv\.so.*-Wl,-rpath"):
        ranvier.load_cpp_inline(name, source, extra_ldflags=flags)
    flags.append(f"-Wl,-rpath,{tmp_path}")
    assert value_of(ranvier.load_cpp_inline(name, source, extra_ldflags=flags)) == 5


def test_a_name_stays_text(cache):
    name = '../é "x"\n#error ??/ \\'
    module = ranvier.load_cpp_inline(name, constant(8), auto_register=False)
    assert value_of(module) == 8
    assert module.path.startswith(f"{cache}/") and ".." not in module.path
    assert ranvier.clear_cache(name) == 1


def test_cuda_words_that_are_not_code_leave_source_on_the_cpu(name):
    before = (
        '// __global__\nconst char* s = "<<<";\n#ifdef __CUDACC__\n__global__ void k() {}\n#endif'
    )
    assert ranvier.load_cpp_inline(name, constant(1, before)).get.platform == "cpu"


def test_tokens_are_normalised():
    tokens = ["args", "rets", "ctx.stream", "attrs.a:int8", "arg", "other"]
    assert ranvier.normalize_tokens(tokens) == [
        "arg",
        "ret",
        "stream",
        "attr.a:int8",
        "arg",
        "other",
    ]


def test_a_backend_builds_a_plain_library(tmp_path):
    output = str(tmp_path / "out" / "plain.so")
    source = 'extern "C" int answer() { return N; }'
    backend = ranvier.CPPBackend(None)
    assert backend.compile_source(source, output, tmp_path / "b", extra_cflags=["-DN=6"]) == output
    assert ctypes.CDLL(output).answer() == 6
    with pytest.raises(NotImplementedError):
        ranvier.HIPBackend().compile_source(source, output, tmp_path)
    with pytest.raises(TypeError, match="abstract"):
        ranvier.CompilerBackend()

"""Kernels that fail, and source that does not build: each error leads to the user's line."""

import re

import jax
import numpy as np
import pytest
from cpp_support import INT, constant, value_of

import ranvier

# Each statement runs with an int32 tensor x of shape (3,), and must fail with that message.
FAILURES = [
    ('BE_CHECK(x.numel() == 4) << x.numel() << " of " << x.dtype();', "== 4: 3 of int32"),
    ('BE_CHECK(false) << std::string(5000, \'a\') << "%s%n";', "check failed: false: aaaa"),
    ('throw std::runtime_error("too hot");', "std::runtime_error: too hot"),
    ("if (x.ndim() == 1) throw 42; else return;", "type int: 42"),
    ('throw "plain";', "plain"),
    ('throw std::string("text");', "text"),
    ("switch (x.ndim()) { case 1: throw 1; default: throw 2; }", "type int: 1"),
    ("throw Odd{};", "type Odd"),
    ("assert(x.ndim() == 2);", "check failed: x.ndim() == 2"),
    ("x.data_ptr<float>();", "int32 was read as float32"),
    ("x.data_ptr<const uint32_t>();", "int32 was read as uint32"),
    ("x.data_ptr<long long>();", "int32 was read as int64"),
    ("x.data_ptr<BE::complex64_t>();", "int32 was read as complex64"),
    ("x.size(1);", "axis 1 does not exist in a tensor of rank 1"),
    ("x.stride(-1);", "axis -1"),
    ("BE_DISPATCH_FLOATING(x.dtype(), T, {});", "unsupported dtype int32; expected float32 or"),
    ("BE_DISPATCH_COMPLEX(x.dtype(), T, {});", "unsupported dtype int32"),
    ("BE_DISPATCH_SIGNED_INDEX_PAIR(x.dtype(), BE::DType::Bool, A, B, {});", "dtype bool"),
    ("BE_CHECK_CSR_INDICES_INT32(BE::Tensor());", "must be int32"),
    ("int64_t n = 1LL << 31; BE::Tensor(0, &n, 1, x.dtype()).numel_checked_int();", "2147483648"),
    ("BE::parallel_for(999, [](int64_t i) { if (i >= 500) throw int(i); });", "type int: 500"),
    ("BE::parallel_for(999, [](int64_t i) { BE_CHECK(i < 7) << i; });", "i < 7: 7 "),
]  # fmt: skip
HEAD = "struct Odd {};\n// @BE fail\nvoid fail(const BE::Tensor x, BE::Tensor y, int which) {\n"


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    path = tmp_path_factory.mktemp("failing") / "failing.cc"
    cases = "".join(f"  if (which == {i}) {{ {code} }}\n" for i, (code, _) in enumerate(FAILURES))
    rest = "  if (which == -1) std::string().at(3);\n  *y.data_ptr<int>() = 1;\n}\n"
    path.write_text(HEAD + cases + rest)
    module = ranvier.load_cpp_file(path, build_directory=path.parent, extra_cflags=["-O0"])
    return path, lambda which: int(module.fail(np.zeros(3, np.int32), outs=INT, which=which))


@pytest.mark.parametrize("which", range(len(FAILURES)))
def test_a_failure_gives_the_kernel_the_line_and_the_cause(failing, which):
    path, run = failing
    with pytest.raises(jax.errors.JaxRuntimeError) as error:
        run(which)
    assert f"Kernel 'failing.fail' failed at {path}:{which + 4}: " in str(error.value)
    assert FAILURES[which][1] in str(error.value)
    assert run(-2) == 1


def test_a_librarys_exception_gives_the_kernels_own_line(failing):
    path, run = failing
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"failed: .*out_of_range.*{path}:3"):
        run(-1)


def test_a_compile_error_points_at_the_users_line(name):
    sources = ["int fine;", "\n\nint broken = undeclared;\n" + constant(1)]
    with pytest.raises(ranvier.CompilationError) as caught:
        ranvier.load_cpp_inline(name, sources)
    error = caught.value
    assert re.search(rf"<{name}\[1\]>:3:\d+: error: .*\n +int broken = undeclared;", str(error))
    assert (error.stage, "undeclared" in error.compiler_output) == ("compile", True)
    assert "-std=c++17" in error.command
    assert f"{name}.get" not in ranvier.list_registered_targets()


def test_a_link_error_names_the_symbol(name):
    with pytest.raises(ranvier.CompilationError, match="never_defined") as error:
        ranvier.load_cpp_inline(name, constant("never_defined()", "int never_defined();"))
    assert error.value.stage == "link"


@pytest.mark.parametrize(
    ("source", "functions", "message"),
    [
        ("void f(BE::Tensor y) {}", None, "No functions found"),
        ("// @BE f\n// @BE f\nvoid f(BE::Tensor y) {}", None, "Duplicate function 'f'"),
        ("\n// @BE f ret out\n", None, r"annotation at <\w+>:2.*invalid token 'out'"),
        ("// void f(BE::Tensor y) {}", ["f"], "Cannot find function 'f'"),
        ("void g(BE::Tensor y) {}", {"f": ["ret"]}, "Cannot find function 'f'"),
        ("void f(const BE::Tensor x) {}", ["f"], "at least one 'ret'"),
        ("void f(BE::Tensor y, float* p) {}", ["f"], r"<\w+>:1\): parameter 'p'"),
        ("", {"f(); int g": ["ret"]}, "must be a C.. identifier"),
        ("a\0b", ["f"], "null character"),
    ],
)
def test_a_bad_description_is_refused(name, source, functions, message):
    with pytest.raises(ranvier.KernelError, match=message):
        ranvier.load_cpp_inline(name, source, functions)


def test_bad_arguments_are_refused(name, tmp_path):
    with pytest.raises(TypeError, match=r"write \['-O2'\]"):
        ranvier.load_cpp_inline(name, constant(1), extra_cflags="-O2")
    with pytest.raises(TypeError, match="must be a string, not int"):
        ranvier.load_cpp_inline(name, [1])
    with pytest.raises(ranvier.KernelError, match="needs a name"):
        ranvier.load_cpp_inline("", constant(1))
    with pytest.raises(ranvier.KernelError, match="exceeds 16 MiB"):
        ranvier.load_cpp_inline(name, " " * (2**24 + 1))
    with pytest.raises(FileNotFoundError):
        ranvier.load_cpp_file(tmp_path / "absent.cc")
    with pytest.raises(ranvier.KernelError, match=r"No file matches \['\*.cu'\]"):
        ranvier.load_cuda_dir(tmp_path)
    (tmp_path / "wide.cc").write_text(constant(1), encoding="utf-16")
    with pytest.raises(ranvier.KernelError, match="Save it as UTF-8"):
        ranvier.load_cpp_file(tmp_path / "wide.cc")


def test_a_damaged_library_is_refused_without_loading_it(name, tmp_path):
    module = ranvier.load_cpp_inline(name, constant(5))
    with open(module.path, "rb") as file:
        whole = file.read()
    damaged = tmp_path / "damaged.so"
    with pytest.raises(ranvier.KernelLoadError, match="No such file"):
        ranvier.CompiledModule(damaged, ["get"])
    for contents in (b"", b"text" * 100, whole[: len(whole) * 3 // 10]):
        damaged.write_bytes(contents)
        with pytest.raises(ranvier.KernelLoadError, match=r"damaged\.so"):
            ranvier.CompiledModule(damaged, ["get"])
    assert value_of(module) == 5

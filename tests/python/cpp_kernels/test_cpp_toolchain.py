"""Finding compilers and architectures, with stand-ins for the compilers."""

import os
import time
from pathlib import Path

import pytest
from cpp_support import constant, fake_compiler

import ranvier
from ranvier import config

CUDA = "__global__ void k() {}\n// @BE f\nvoid f(BE::Tensor y, int64_t stream) {}"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(
            ("RANVIER_", "BRAINEVENT_", "CUDA_HOME", "CUDA_PATH", "CONDA_", "CXX")
        ):
            monkeypatch.delenv(variable)
    yield
    config.set_compute_capability(None)
    config.prefer_system_nvcc(False)


def failed_cuda_build(error=ranvier.CompilationError, **options):
    with pytest.raises(error) as caught:
        ranvier.load_cuda_inline("never", CUDA, **{"compute_capability": "8.0", **options})
    return caught.value


@pytest.fixture
def failing_nvcc(tmp_path, monkeypatch):
    def install(message="no"):
        path = fake_compiler(tmp_path / "nvcc", f"echo '{message}'; exit 1")
        monkeypatch.setenv("BRAINEVENT_NVCC_PATH", str(path))

    install()
    return install


def test_a_missing_compiler_lists_the_places_and_the_remedy(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = r"(?s)CXX: not set.*CONDA_PREFIX.*PATH: g\+\+: not found.*apt install g\+\+"
    with pytest.raises(ranvier.HostCompilerNotFoundError, match=expected):
        ranvier.load_cpp_inline(name, constant(1))


def test_a_named_compiler_has_no_substitute(name, monkeypatch):
    monkeypatch.setenv("CXX", "/absent/cxx")
    with pytest.raises(ranvier.HostCompilerNotFoundError, match="CXX: /absent/cxx: not found"):
        ranvier.load_cpp_inline(name, constant(1))
    monkeypatch.setenv("RANVIER_NVCC_PATH", "/absent/nvcc")
    assert "/absent/nvcc: not found" in str(failed_cuda_build(ranvier.NvccNotFoundError))


def test_nvcc_is_sought_in_order(tmp_path, monkeypatch):
    places = ["path/nvcc", "site/nvidia/cu13/bin/nvcc", "b/bin/nvcc", "a/bin/nvcc", "own"]
    path, wheel, cuda_path, cuda_home, own = (fake_compiler(tmp_path / p, "exit 1") for p in places)
    chosen = lambda: Path(failed_cuda_build().command.split()[0])  # noqa: E731
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert chosen() == wheel
    config.prefer_system_nvcc()
    assert chosen() == path
    for variable, value, expected in [
        ("CUDA_PATH", tmp_path / "b", cuda_path),
        ("CUDA_HOME", tmp_path / "a", cuda_home),
        ("RANVIER_NVCC_PATH", own, own),
    ]:
        monkeypatch.setenv(variable, str(value))
        assert chosen() == expected


def test_the_architecture_is_the_argument_then_the_setting_then_the_environment(
    failing_nvcc, monkeypatch
):
    monkeypatch.setenv("BRAINEVENT_COMPUTE_CAPABILITIES", "7.5;12.0")
    command = failed_cuda_build(compute_capability=None).command
    assert "sm_75" in command and "sm_120" in command
    config.set_compute_capability(["compute_86", "90a,8.6"])
    assert config.get_compute_capability() == ["sm_86", "sm_90a"]
    command = failed_cuda_build(compute_capability=None).command
    assert "sm_90a" in command and "sm_75" not in command
    assert "sm_86" not in failed_cuda_build(compute_capability="sm_89").command


@pytest.mark.parametrize("text", ["8", "8.66", "sm_", "80 -o x", "ampere"])
def test_a_bad_architecture_is_refused(text):
    with pytest.raises(ValueError, match="compute capability"):
        config.set_compute_capability(text)
    assert config.get_compute_capability() is None


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="a GPU is present")
def test_without_a_gpu_cuda_source_asks_for_an_architecture(failing_nvcc, name):
    with pytest.raises(ranvier.GpuArchDetectionError, match="compute_capability"):
        ranvier.load_cpp_inline(name, CUDA)


def test_options_reach_nvcc(failing_nvcc, monkeypatch):
    monkeypatch.setenv("RANVIER_ALLOW_UNSUPPORTED_COMPILER", "1")
    words = failed_cuda_build(optimization_level=1, use_fast_math=True).command.split()
    assert {"-O1", "--use_fast_math", "-allow-unsupported-compiler"} <= set(words)
    assert "shell command" in str(failed_cuda_build(ValueError, extra_cuda_cflags=["-DA=$(id)"]))
    assert "optimization_level" in str(failed_cuda_build(ValueError, optimization_level=4))


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("error: #error -- unsupported GNU version!", ranvier.HostCompilerIncompatibleError),
        ("fatal error: cuda_runtime.h: No such file or directory", ranvier.HeaderNotFoundError),
    ],
)
def test_nvccs_complaints_get_their_own_class(failing_nvcc, message, error):
    failing_nvcc(message)
    assert type(failed_cuda_build(error)) is error


def test_a_compiler_that_hangs_is_killed_with_its_children(name, tmp_path, monkeypatch):
    compiler = fake_compiler(tmp_path / "cxx", f'sleep 300 & echo $! > "{tmp_path}/child"; wait')
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("RANVIER_COMPILE_TIMEOUT", "1")
    with pytest.raises(ranvier.CompilationError, match=r"timed out.*RANVIER_COMPILE_TIMEOUT"):
        ranvier.load_cpp_inline(name, constant(1))
    command_line = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/cmdline")
    for _ in range(1000):
        try:
            if not command_line.read_text():
                break
        except OSError:
            break
        time.sleep(0.01)
    else:
        pytest.fail("The compiler's child is still running.")
    monkeypatch.setenv("RANVIER_COMPILE_TIMEOUT", "soon")
    with pytest.raises(ranvier.KernelToolchainError, match="'soon'"):
        ranvier.load_cpp_inline(name, constant(1))


def test_diagnostics_report_what_is_there_and_what_is_not(cache, name, monkeypatch, capsys):
    ranvier.load_cpp_inline(name, constant(1))
    monkeypatch.setenv("RANVIER_NVCC_PATH", "/absent/nvcc")
    ranvier.print_diagnostics()
    report = capsys.readouterr().out
    for part in ("jaxlib: ", "C++ compiler: /", "nvcc: none", f"{cache} (1 entries", f"{name}.get"):
        assert part in report

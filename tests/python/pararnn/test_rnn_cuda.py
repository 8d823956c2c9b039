"""The CUDA kernels: compiled and lowered here, and run where there is a GPU."""

import jax
import numpy as np
import pytest
from rnn_cases import (
    GRU,
    LENGTHS,
    LSTM,
    STRUCTURES,
    cell_case,
    check_cell,
    check_reduction,
    check_structure,
    run_cell,
    structure_case,
    with_gradients,
)

from ranvier import pararnn
from ranvier._runtime import backends, cuda
from ranvier.pararnn import _engine, _passes, _tables

needs_nvrtc = pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")


def scan(size):
    return "linear_scan", [2, 5000, 3, size, False]


def cell(gates, given=None):
    step = _passes.Step(tuple(_tables.FUNCTIONS.values())[gates])
    run = _passes.Run("", step, pararnn.NewtonConfig(), in_shards=False)
    return "cell_pass", run.fields([np.zeros((1, 1, 1)), None, np.zeros((1, 1, 1, 3, 1))], given)


def assert_compiles(work, is_double, architecture, cache, monkeypatch):
    monkeypatch.setenv("RANVIER_CACHE_DIR", str(cache))
    _engine.prepare_cuda(work[0], [is_double, *work[1]], architecture)
    (image,) = (path.read_bytes() for path in cache.glob("*/*.cubin"))
    assert image.startswith(b"\x7fELF") and b"ranvier_recurrence" in image


@needs_nvrtc
@pytest.mark.parametrize(("work", "architecture"), [(scan(2), 80), (cell(np.s_[6:9]), 90)])
def test_a_kernel_compiles(work, architecture, tmp_path, monkeypatch):
    assert_compiles(work, False, architecture, tmp_path, monkeypatch)


@pytest.mark.slow
@needs_nvrtc
@pytest.mark.parametrize(
    ("work", "is_double", "architecture"),
    [
        *((scan(1), False, 90), (scan(4), True, 90), (scan(5), True, 80), (scan(5), False, 90)),
        *((cell(np.s_[:4]), False, 80), (cell(np.s_[4:8], [False, True]), True, 90)),
        *((cell(np.s_[9:]), True, 80), (cell(np.s_[9:], [True]), False, 80)),
    ],
)
def test_every_kernel_compiles(work, is_double, architecture, tmp_path, monkeypatch):
    assert_compiles(work, is_double, architecture, tmp_path, monkeypatch)


def test_programs_lower_to_the_kernels(monkeypatch):
    monkeypatch.setattr(backends, "runs_natively", lambda *_: True)

    def lowered(function, *args):
        return function.trace(*args).lower(lowering_platforms=("cuda",)).as_text()

    config = pararnn.NewtonConfig(on_failure="nan")  # A callback lowers only with the device there.
    text = lowered(with_gradients(run_cell), *cell_case(LSTM, "fused", 3, newton_config=config))
    assert text.count("@ranvier_cuda_cell_pass") == 2
    for steps in (5, 2**16):  # The handler takes a result for scratch, needed or not.
        x = np.zeros((1, steps, 1), "f")
        text = lowered(jax.jit(pararnn.parallel_reduce_diag), x, x)
        assert ":2 = stablehlo.custom_call @ranvier_cuda_linear_scan" in text


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::ranvier.PerformanceWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestOnAGpu:
    @pytest.fixture(autouse=True)
    def on_the_gpu(self, dtype):
        if reason := cuda.unavailable_reason():
            pytest.skip(reason)
        with (
            jax.default_device(jax.devices("cuda")[0]),
            jax.default_matmul_precision("highest"),
            jax.enable_x64(dtype == "float64"),
        ):
            yield

    @pytest.mark.parametrize(
        ("steps", "blocks", "size"),
        [
            (1, 1, 1),
            (40_000, 1, 1),
            (129, 5000, 1),
            (5000, 9, 2),
            (600, 2, 4),
            (600, 1, 5),
            (35, 1, 32),
            (9, 1, 300),
        ],
    )
    def test_reductions(self, steps, blocks, size, dtype):
        check_reduction(steps, blocks, size, dtype)

    @pytest.mark.parametrize("name", STRUCTURES)
    def test_structures(self, name, dtype):
        check_structure(name, 1000, dtype)

    @pytest.mark.parametrize("steps", LENGTHS)
    @pytest.mark.parametrize("kind", [GRU, LSTM])
    def test_fused_cells(self, kind, steps, dtype):
        check_cell(kind, "fused", steps, dtype, sizes=(4, 70))

    @pytest.mark.parametrize("name", pararnn.NONLINEARITIES)
    def test_nonlinearities(self, name, dtype):
        check_cell(LSTM, "fused", 3, dtype, nonlin_c=name)

    def test_failure_is_reported(self, dtype):
        if jax.device_count() > 1:
            pytest.skip("with several GPUs, failure gives NaN and a warning")
        config = pararnn.NewtonConfig(1)
        step, (_, x, w) = structure_case("diagonal", 100, dtype)
        with pytest.raises(pararnn.ConvergenceError):
            pararnn.parallel_rnn(step, x, w, newton_config=config)
        with pytest.raises(jax.errors.JaxRuntimeError, match="did not converge"):
            case = cell_case(GRU, "fused", 100, dtype, newton_config=config)
            jax.block_until_ready(jax.jit(run_cell)(*case))

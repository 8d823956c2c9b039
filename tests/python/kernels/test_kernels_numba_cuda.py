"""Numba's CUDA kernels: in the simulator, compiled without a GPU, and on one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier
from ranvier._kernels.languages.launch import Launch

X = np.ones(5, np.float32)


@pytest.fixture
def cases():
    pytest.importorskip("numba_cuda")
    import numba_cuda_cases

    return numba_cuda_cases


def for_gpu(function, *ins):
    return jax.jit(function).trace(*ins).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("dims", "grid", "block"),
    [
        (1000, (4, 1, 1), (256, 1, 1)),
        (5, (1, 1, 1), (5, 1, 1)),
        ((33, 3), (3, 1, 1), (16, 3, 1)),
        ((8, 9, 9), (1, 2, 3), (8, 8, 4)),
        (0, (0, 1, 1), (1, 1, 1)),
    ],
)
def test_launch_dims_are_covered(dims, grid, block):
    assert Launch.covering(dims, 256, 0, "probe") == (grid, block, 0)


@pytest.mark.slow
def test_in_the_simulator(cases):
    env = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1", "JAX_PLATFORMS": "cpu"}
    script = Path(cases.__file__)
    run = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert run.stdout == f"{len(cases.CHECKS)} passed\n", run.stderr


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*compiled with debug")
def test_on_a_gpu(cases):
    assert jax.default_backend() == "gpu"
    for check in cases.CHECKS:
        check()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::ranvier.PerformanceWarning")
def test_plain_kernel_lowers_to_a_native_launch(cases):
    function = ranvier.numba_cuda_kernel(cases.transpose, cases.MATRIX.T, launch_dims=(17, 3))
    text = for_gpu(function, cases.MATRIX)
    assert "@ranvier_device_kernel" in text and "callback" not in text
    assert "launch = dense<[2, 1, 1, 16, 3, 1, 0]>" in text
    assert "dense<[0, 0, 51, 4, -1, 17, 3, 12, 4, 0, 0, 51, 4, -1, 3, 17, 68, 4]>" in text


@pytest.mark.slow
@pytest.mark.parametrize(("field", "value"), [(0, 24), (1, 2), (2, 3), (3, 4), (4, 48), (5, 16)])
def test_each_parameter_is_where_the_compiled_kernel_reads_it(cases, field, value):
    from ranvier._kernels.languages import numba_ptx

    @cases.cuda.jit
    def probe(x, out):
        out[0] = (x.size, x.shape[0], x.shape[1], x.shape[2], x.strides[0], x.strides[1])[field]

    arrays = [np.empty((2, 3, 4), np.float32), np.empty(1, np.int64)]
    code = numba_ptx.device_code(probe, "probe", arrays)
    read = re.findall(r"ld\.param\S*\s+\S+, \[\w+_param_(\d+)\]", code.text)
    parameters = numba_ptx.parameters_of(arrays)
    assert sorted(parameters[int(index)] for index in read) == [numba_ptx.ADDRESS, value]


@pytest.mark.slow
def test_kernel_that_needs_numbas_launcher_says_so(cases):
    external = cases.cuda.declare_device("elsewhere", "float32(float32)")

    @cases.cuda.jit
    def linked(x, out):
        out[0] = external(x[0])

    with pytest.warns(ranvier.PerformanceWarning, match=r"'linked'.*from Python.*with elsewhere"):
        text = for_gpu(ranvier.numba_cuda_kernel(linked, X, grid=1, block=1), X)
    assert "callback" in text


@pytest.mark.slow
def test_missing_compiler_falls_back(cases, monkeypatch):
    monkeypatch.setattr("numba.cuda.cudadrv.nvvm.is_available", lambda: False)
    op = ranvier.XLACustomKernel("without_nvvm")
    op.def_numba_cuda_kernel(lambda outs: ranvier.numba_cuda_kernel(cases.add, outs, launch_dims=5))
    op.def_kernel("jax", "gpu", lambda outs: jnp.add)
    with pytest.warns(ranvier.PerformanceWarning, match="needs NVVM"):
        assert "stablehlo.add" in for_gpu(lambda x: op(x, x, outs=x), X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "ins", "error", "message"),
    [
        ({}, [X, X], ValueError, "either `grid` and `block`"),
        ({"grid": 1}, [X, X], ValueError, "either `grid` and `block`"),
        ({"block": 1, "launch_dims": 1}, [X, X], ValueError, "either `grid` and `block`"),
        ({"grid": 1, "block": 1, "vmap_method": "sequential"}, [], ValueError, "goes with"),
        ({"launch_dims": (1, 1, 1, 1)}, [], ValueError, "one to three"),
        ({"launch_dims": 1, "shared_mem": -1}, [], ValueError, "shared_mem must be"),
        ({"launch_dims": 1}, [X, 1.0], ValueError, "input 1 is 0-d"),
        ({"launch_dims": 1}, [X, X.astype(jnp.bfloat16)], ValueError, "bfloat16"),
        ({"launch_dims": 1}, [X], ranvier.KernelCompilationError, "'add'.*cannot be compiled"),
    ],
)
def test_misuse_is_refused(cases, options, ins, error, message):
    with pytest.raises(error, match=message):
        for_gpu(ranvier.numba_cuda_kernel(cases.add, X, **options), *ins)


@pytest.mark.slow
def test_wrong_kinds_of_function_are_refused(cases):
    with pytest.raises(TypeError, match=r"@cuda\.jit"):
        ranvier.numba_cuda_kernel(print, X, launch_dims=1)
    with pytest.raises(TypeError, match="must be callable"):
        ranvier.numba_cuda_callable(3, X)
    with pytest.raises(ValueError, match="0-d"):
        ranvier.numba_cuda_callable(print, X)(1.0)

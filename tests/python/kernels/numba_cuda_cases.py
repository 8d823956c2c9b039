"""Numba CUDA checks that hold both on a GPU and, run as a script, under Numba's simulator."""

import jax
import numpy as np
import pytest
from numba import cuda, float32

import ranvier

X = np.arange(70, dtype=np.float32)
MATRIX = np.arange(17 * 3, dtype=np.int32).reshape(17, 3)


@cuda.jit
def add(x, y, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i] + y[i]


@cuda.jit
def transpose(x, out):
    i, j = cuda.grid(2)
    if i < x.shape[0] and j < x.shape[1]:
        out[j, i] = x[i, j]


@cuda.jit
def reverse(x, out):
    staged = cuda.shared.array(0, float32)
    i = cuda.threadIdx.x
    staged[i] = x[i]
    cuda.syncthreads()
    out[i] = staged[x.size - 1 - i]


def check_launch_dims():
    function = ranvier.numba_cuda_kernel(add, X, launch_dims=70, threads_per_block=32)
    np.testing.assert_array_equal(jax.jit(function)(X, 2 * X), 3 * X)
    result = ranvier.numba_cuda_kernel(transpose, {"t": MATRIX.T}, launch_dims=(17, 3))(MATRIX)
    np.testing.assert_array_equal(result["t"], MATRIX.T)
    assert ranvier.numba_cuda_kernel(add, X[:0], launch_dims=0)(X[:0], X[:0]).shape == (0,)


def check_shared_memory_and_vmap():
    rows = X[:24].reshape(3, 8)
    for shape in ({"grid": 1, "block": 8}, {"launch_dims": 8, "vmap_method": "broadcast_all"}):
        function = ranvier.numba_cuda_kernel(reverse, rows[0], shared_mem=32, **shape)
        np.testing.assert_array_equal(jax.vmap(function)(rows), rows[:, ::-1])


def check_callable_and_aliasing():
    def add_twice(x, y, out, stream):
        add[3, 32, stream](out, y, out)
        add[3, 32, stream](out, y, out)

    function = ranvier.numba_cuda_callable(add_twice, X, input_output_aliases={0: 0})
    np.testing.assert_array_equal(function(X, X + 1), 3 * X + 2)


def check_callable_keeps_bfloat16():
    def copy(x, out, stream):
        assert x.dtype == out.dtype == jax.numpy.bfloat16
        out.view(np.uint16).copy_to_device(x.view(np.uint16), stream=stream)

    x = X.astype(jax.numpy.bfloat16)
    np.testing.assert_array_equal(ranvier.numba_cuda_callable(copy, x)(x), x)


def check_exceptions_reach_python():
    def failing(x, out, stream):
        raise KeyError("lost")

    with pytest.raises(Exception, match=r"'failing' \(.*numba_cuda_cases.py:\d+\) raised KeyError"):
        ranvier.numba_cuda_callable(failing, X)(X).block_until_ready()

    @cuda.jit(debug=True, opt=False)
    def asserting(x, out):
        assert x[0] > 0

    with pytest.raises(Exception, match=r"'asserting'.* raised AssertionError"):
        ranvier.numba_cuda_kernel(asserting, X, grid=1, block=1)(X).block_until_ready()


CHECKS = [function for name, function in list(globals().items()) if name.startswith("check_")]

if __name__ == "__main__":
    for check in CHECKS:
        check()
    print(len(CHECKS), "passed")

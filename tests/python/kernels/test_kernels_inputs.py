"""No kernel changes an input, and one that only reads gets no copy."""

import re

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest

import ranvier
from ranvier._kernels.languages import numba_reads, taichi_reads

X = np.array([1, 2, 4, 8], np.float32)
VECTOR = numba.float32[::1]
slow = pytest.mark.slow


@numba.njit
def square(x):
    return x.reshape(2, 2)


@numba.njit
def assign(target, source, scale=1):
    target[0] = scale * source[0]


@numba.njit
def total(x):
    return x.sum()


@numba.extending.intrinsic
def as_pointer(typing, address):
    def emit(context, builder, signature, args):
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float32)(address), emit


def kernel_of(body):
    namespace = dict(globals())
    exec("def kernel(x, y, out):\n    " + body.replace("\n", "\n    "), namespace)
    return namespace["kernel"]


def unproven(body):
    kernel = numba.njit(kernel_of(body))
    return numba_reads.unproven_inputs(kernel, [VECTOR] * 3, 2, numba_reads.infer_on_cpu)


@pytest.mark.parametrize(
    "body",
    [
        "y[0] = x[0]",
        "y += x",
        "y.flat[0] = 9",
        "y.reshape(2, 2).T[0][0] = 9",
        "square(y)[0, 0] = 9",
        "assign(source=x, target=y)",
        "for i in numba.prange(4): y[i] = 9",
        "for element in np.nditer(y): element[()] = 9",
        "for i, row in enumerate(square(y)): row[i] = 9",
        "np.ascontiguousarray(y)[0] = 9",
        "(y if x[0] else out)[0] = 9",
        "[y][0][0] = 9",
        "as_pointer(y.ctypes.data)[0] = 9",
        "np.add(x, x, y)",
        "y.fill(0)",
        pytest.param("y.sort()", marks=slow),
        pytest.param("np.random.shuffle(y)", marks=slow),
        pytest.param("np.clip(x, 0, 1, out=y)", marks=slow),
        pytest.param("x.clip(0, 1, y)", marks=slow),
        pytest.param("np.lib.stride_tricks.as_strided(y, (1,), (4,))[0] = 9", marks=slow),
        "def put(a): a[0] = 9\nput(y)",
    ],
)
def test_every_way_to_write_is_unproven(body):
    assert unproven(body) == {1}


def test_an_array_that_reaches_python_is_unproven():
    assert 1 in unproven("with numba.objmode(): y.fill(0)")


@pytest.mark.parametrize(
    "body",
    [
        "out[:] = x\nout += y",
        "v = x[0]\nv += y.flat[1]\nout[len(y) - x.shape[0]] = v",
        "for a, b in zip(x, y[1:]): out[0] += max(a, b)",
        "assign(out, x, 2)\nout[1] = total(y) + square(y)[0, 0]",
        "for i in numba.prange(x.size): out[i] = x[i] * y[i]",
        "z = np.exp(x) - y\nz[0] = 1\nnp.add(z, y, out)",
        "x = x.copy()\nx[0] = y[0]",
    ],
)
def test_ordinary_reads_are_proven(body):
    assert unproven(body) == set()


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("square(y)[0, 0] = 9", {"signature_or_function": "void(f4[::1], f4[::1], f4[::1])"}),
        pytest.param("for i in numba.prange(4): y.flat[i] = 9", {"parallel": True}, marks=slow),
    ],
)
def test_a_write_goes_to_a_copy_of_that_input(body, options):
    kernel = numba.jit(**options)(kernel_of(f"{body}\nout[0] = x[0] + y[0]"))
    x = jnp.array(X)
    with pytest.warns(ranvier.PerformanceWarning, match=r"inputs \[1\], so it gets copies"):
        assert ranvier.numba_kernel(kernel, X[:1])(x, x) == 10
    np.testing.assert_array_equal(x, X)


@pytest.mark.filterwarnings("error")
def test_a_stated_signature_that_only_reads_gets_no_copy():
    kernel = numba.njit("void(f4[:], f4[:], f4[:])")(kernel_of("out[0] = x[0] + y[1]"))
    program = jax.jit(ranvier.numba_kernel(kernel, X[:1])).lower(X, X)
    assert "output_operand_alias<" not in program.as_text()
    assert program.compile()(X, X) == 3


@pytest.mark.parametrize(
    ("parameters", "copied"),
    [
        ("const float*, float*, float*", ["1"]),
        ("const float* __restrict__, const void*, float*", []),
    ],
)
@pytest.mark.filterwarnings("ignore::ranvier.PerformanceWarning")
def test_cuda_source_gets_copies_where_its_pointers_are_not_const(parameters, copied):
    op = ranvier.XLACustomOp(gpu_kernel=f"__global__ void probe({parameters}) {{}}", outs=[X])
    assert copied_on_gpu(lambda x, y: op(x, y, grid=1, block=1)) == copied


def copied_on_gpu(function):
    text = jax.jit(function).trace(X, X).lower(lowering_platforms=("cuda",)).as_text()
    return re.findall(r"operand_index = (\d+)", text)


@slow
@pytest.mark.filterwarnings("ignore::ranvier.PerformanceWarning")
def test_numba_cuda_gets_copies_of_what_it_may_write():
    pytest.importorskip("numba_cuda")
    from numba import cuda

    @cuda.jit
    def kernel(x, y, out):
        i = cuda.grid(1)
        cuda.atomic.add(out, 0, x[i] * len(x))
        cuda.atomic.add(y, 0, 1)

    assert copied_on_gpu(ranvier.numba_cuda_kernel(kernel, X, launch_dims=4)) == ["1"]
    assert copied_on_gpu(ranvier.numba_cuda_callable(print, X)) == ["0", "1"]


@slow
def test_cupy_gets_copies_where_its_pointers_are_not_const():
    cupy = pytest.importorskip("cupy")
    kernel = cupy.RawKernel('extern "C" __global__ void k(const float*, float*, float*) {}', "k")
    op = ranvier.XLACustomOp(gpu_kernel=kernel, outs=[X])
    assert copied_on_gpu(lambda x, y: op(x, y, grid=1, block=1)) == ["1"]


def test_reads_in_taichis_language_are_told_from_the_rest():
    def source(read, stored, added, atomic, passed, renamed, out, ti, helper):
        for i in range(read[0], read.shape[0]):
            if read[i]:
                out[read[i], 0] += 2 * read[i]
                ti.atomic_add(atomic[i], read[i])
        stored[0], added[0][1] = 1, 1
        helper(passed[0])
        alias = ti.static(renamed)
        alias[0] = 1

    assert taichi_reads.unproven_inputs(source, 6) == {1, 2, 3, 4, 5}


@slow
def test_taichi_writes_to_a_copy():
    ti = pytest.importorskip("taichi")
    array = ti.types.ndarray()

    @ti.kernel
    def kernel(x: array, y: array, out: array):
        y[0] = 9
        out[0] = x[0] + y[0]

    x = jnp.array(X)
    with pytest.warns(ranvier.PerformanceWarning, match=r"inputs \[1\]"):
        assert ranvier.XLACustomOp(kernel, outs=[X[:1]])(x, x)[0] == 10
    np.testing.assert_array_equal(x, X)

"""BrainPy's XLACustomOp: kernels, rules, and CUDA source as far as it goes without a GPU."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest
from jax.interpreters import ad, mlir

import ranvier
from ranvier import XLACustomOp

X = np.array([1, 2, 4], np.float32)
LAUNCH = {"grid": (2, 3), "block": (32,), "shared_mem": 16}

SCALE = """
// __global__ void decoy(int* x);
static const char* text = "__global__ void other()";
__global__ void __launch_bounds__(64)
scale(const float* __restrict__ x, const float* by, float* y) {
  if (threadIdx.x < 3) y[threadIdx.x] = x[threadIdx.x] * *by;
}
"""


@numba.njit
def scale(x, by, out):
    for i in range(x.size):
        out[i] = x[i] * by[()]


def like_first(x, *_, **kwargs):
    return [jax.ShapeDtypeStruct(x.shape, x.dtype)]


def for_gpu(op, *ins, **kwargs):
    traced = jax.jit(lambda *xs: op(*xs, outs=[X], **kwargs)).trace(*ins)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def test_converts_inputs_ignores_keywords_and_returns_a_list():
    op = XLACustomOp(scale, outs=like_first)
    for result in (op([1.0, 2.0, 4.0], 3.0, grid=(1,)), op(X, 3.0, outs=X)):
        assert isinstance(result, list)
        np.testing.assert_array_equal(result, [[3, 6, 12]])
    assert op.name != XLACustomOp().name
    np.testing.assert_array_equal(jax.vmap(op, (None, 0))(X, X)[0], np.outer(X, X))


def test_rules_from_methods_and_from_the_constructor():
    def transpose(cotangents, x, by, *, outs):
        if ad.is_undefined_primal(x):
            return op(cotangents[0], by)[0], None
        return None, jnp.vdot(cotangents[0], x)

    op = XLACustomOp(scale, outs=like_first, transpose_translation=transpose)
    op.defjvp(
        lambda dx, x, by, *, outs: op(dx, by, outs=outs),
        lambda dby, x, by, *, outs: op(x, dby, outs=outs),
    )
    by_x, by_scale = jax.jit(jax.grad(lambda x, by: op(x, by)[0] @ X, (0, 1)))(X, 3.0)
    assert (by_x.tolist(), by_scale) == ([3, 6, 12], 21)

    given = XLACustomOp(
        jvp_translation=lambda primals, tangents, **_: (primals, [5 * tangents[0]]),
        batching_translation=lambda args, axes, **_: ([-args[0]], axes),
        outs=like_first,
    )
    assert jax.jvp(given, (X[0],), (X[1],))[1] == [10]
    np.testing.assert_array_equal(jax.vmap(given)(X), [-X])


def test_abstract_eval_decides_the_outputs():
    op = XLACustomOp(scale)
    op.def_abstract_eval(lambda x, by, **_: [jax.core.ShapedArray(x.shape, x.dtype)])
    np.testing.assert_array_equal(op(X, 2.0, outs=[X[:1]]), [2 * X])


@pytest.mark.parametrize("rule", [lambda x, by: [x], lambda x, by, *, outs: x, like_first])
def test_abstract_eval_stands_in_for_outs(rule):
    op = XLACustomOp(scale)
    op.def_abstract_eval(rule)
    op.defjvp(lambda dx, x, by, **params: op(dx, by, **params), None)
    np.testing.assert_array_equal(jax.jit(jax.jacfwd(op))(X, 2.0)[0], 2 * np.eye(3))


def test_each_lowering_replaces_the_last():
    op = XLACustomOp(scale, outs=like_first)
    assert op(X, 2.0, shift=1)[0][2] == 8
    op.def_mlir_lowering("cpu", mlir.lower_fun(lambda x, by, **_: [x - by]))
    assert op(X, 2.0, shift=1)[0][2] == 2
    op.def_xla_translation("cpu", lambda x, by, *, shift, outs: [x + by + shift])
    assert op(X, 2.0, shift=1)[0][2] == 7
    op.def_xla_translation("cpu", lambda c, *ins, **_: c.get_shape(ins[0]))
    with pytest.raises(ranvier.KernelCompilationError, match="written for XlaBuilder"):
        op(X, 2.0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: XLACustomOp(print), "cpu_kernel must be"),
        (lambda: XLACustomOp(gpu_kernel=scale), "gpu_kernel must be"),
        (lambda: XLACustomOp(scale)(X, 2.0), "pass `outs`"),
        (lambda: XLACustomOp(gpu_kernel="int x;"), r"found \[\]"),
        (lambda: XLACustomOp(gpu_kernel=SCALE + "__global__ void b() {}"), r"\['scale', 'b'\]"),
        (lambda: for_gpu(XLACustomOp(None, SCALE), X, 2.0, grid=(1,)), "`grid` and `block`"),
        (lambda: for_gpu(XLACustomOp(None, SCALE), X, 2.0, grid=(), block=1), "one to three"),
        (lambda: for_gpu(XLACustomOp(None, SCALE), X, 2.0, grid=1, block=(64, 32)), "1024 threads"),
        (lambda: for_gpu(XLACustomOp(None, SCALE), X, 2.0, grid=(1, 65536), block=1), "limit"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_cuda_source_lowers_to_a_native_launch_of_the_named_kernel():
    op = XLACustomOp(scale, SCALE + "__global__ void other() {}", name="scale")
    text = for_gpu(op, X, 2.0, **LAUNCH)
    assert "@ranvier_device_kernel" in text and 'symbol = "_Z5scalePKfS0_Pf"' in text
    assert "launch = dense<[2, 3, 1, 32, 1, 1, 16]>" in text
    assert "parameters = dense<-1> : tensor<3xi64>" in text


@pytest.mark.parametrize(
    ("parameters", "ins", "fits"),
    [
        ("const int*, float*", [X], False),
        ("const double*, float*", [X], False),
        ("float, float*", [X[0]], False),
        ("float*, float*", [X, X], False),
        ("const bool*, const unsigned*, const void*, float4*", [X > 1, np.int32(1), X], True),
    ],
)
def test_cuda_parameters_must_fit_the_arrays(parameters, ins, fits):
    op = XLACustomOp(gpu_kernel=f'extern "C" __global__ void probe({parameters}) {{}}')
    if fits:
        assert 'symbol = "probe"' in for_gpu(op, *ins, **LAUNCH)
    else:
        with pytest.raises(TypeError, match=r"'probe' must take one pointer.*float32"):
            for_gpu(op, *ins, **LAUNCH)


def test_cuda_compiler_errors_point_at_the_users_line():
    op = XLACustomOp(gpu_kernel="__global__ void broken(float* y) {\n  y[0] = missing;\n}")
    with pytest.raises(ranvier.CompilationError, match=r'kernel\.cu\(2\).*"missing"'):
        for_gpu(op, **LAUNCH)


@pytest.mark.gpu
def test_cuda_source_runs_and_an_edit_takes_effect():
    x = jax.device_put(X, jax.devices("gpu")[0])
    for source, expected in ((SCALE, 2 * X), (SCALE.replace("* *by", "+ *by"), 2 + X)):
        op = XLACustomOp(gpu_kernel=source, outs=like_first)
        np.testing.assert_array_equal(op(x, 2.0, grid=(1,), block=(32,)), [expected])

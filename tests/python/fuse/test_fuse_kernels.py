"""Users' kernels as stages of a fused loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, check, check_run, fused_scan
from fuse_training import native_loops
from fused_plans import costs
from jax import lax

import ranvier as rv

SOURCE = """
#include <ranvier/kernel.h>
#include <stdexcept>
using ranvier::kernel::Tensor;

// @BE leak
void leak(const Tensor x, const Tensor old, Tensor fired, Tensor v, float by) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (x.data_ptr<float>()[i] < 0) throw std::runtime_error("a negative drive");
    float& own = v.data_ptr<float>()[i];
    own = own * by + x.data_ptr<float>()[i] * static_cast<float>(x.size(0));
    fired.data_ptr<bool>()[i] = own > 9;
  }
}
"""
XS = jnp.arange(48.0).reshape(6, 2, 4) % 5
OUTS = jax.ShapeDtypeStruct((2, 4), bool), jax.ShapeDtypeStruct((2, 4), np.float32)


@pytest.fixture(scope="module")
def module():
    return rv.load_cpp_inline("in_loops", SOURCE)


def stepping(kernel):
    def step(v, x):
        fired, v = kernel(x, v)
        return jnp.where(fired, 0, v), fired.sum()

    return step


def test_a_cpp_kernel_changes_the_state_in_place(module):
    def kernel(*args):
        return module.leak(*args, outs=OUTS, by=0.5, input_output_aliases={1: 1})

    check(stepping(kernel), XS[0], XS)
    check(lambda v, x: (kernel(x, v)[1] - v, v), XS[0], XS)
    check_run(lambda scan: jax.vmap(lambda v: scan(stepping(kernel), v, XS))(XS[:3]))
    assert costs(stepping(kernel), XS[0], XS)["copies"] == 0
    assert "call of the kernel leak" in rv.explain(stepping(kernel), XS[0], XS)
    with pytest.raises(Exception, match="a negative drive"):
        jax.block_until_ready(fused_scan(stepping(kernel), XS[0], XS.at[4, 1, 1].set(-1)))


def test_a_cpp_kernel_by_the_name_of_its_target(module):
    call = jax.ffi.ffi_call("in_loops.leak", OUTS, input_output_aliases={1: 1})
    check(stepping(lambda *args: call(*args, by=np.float32(0.25))), XS[0], XS)
    foreign = jax.ffi.ffi_call("unknown", OUTS)
    with pytest.raises(rv.UnsupportedOperationError, match="'unknown', which is no CPU kernel"):
        fused_scan(stepping(foreign), XS[0], XS)


def test_a_numba_kernel_and_its_gradient():
    numba = pytest.importorskip("numba")

    @numba.njit
    def doubled(x, y):
        for i in range(x.size):
            y[i] = 2 * x[x.size - 1 - i]

    operation = rv.XLACustomKernel("doubled_in_loops")
    operation.def_numba_kernel(lambda outs, **_: rv.numba_kernel(doubled, outs))
    operation.def_jvp_rule2(lambda tangent, x, outs, **_: operation(tangent, outs=outs))
    operation.def_transpose_rule(lambda given, x, outs, **_: operation(*given, outs=outs))

    def loss(scan, gain):
        def step(v, x):
            return operation(v * gain, outs=[v])[0] + x, None

        return (scan(step, XS[0, 0], XS[:, 1])[0] * jnp.arange(4)).sum()

    with native_loops() as plans:
        ours = jax.value_and_grad(loss, 1)(fused_scan, 0.5)
    assert len(plans) == 2
    assert_same(ours, jax.value_and_grad(loss, 1)(lax.scan, 0.5))

"""Derivative and batching rules, against the same functions written in plain JAX."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import ad

import ranvier

W = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
X = np.array([1, -2, 4], np.float32)


def product_operation():
    """`w @ x`, with rules that apply the operation again."""
    op = ranvier.XLACustomKernel("product")

    def kernel(w, x):
        zeros = jnp.zeros(len(w))
        return jax.lax.fori_loop(0, len(x), lambda i, total: total + w[:, i] * x[i], zeros)

    op.def_kernel("plain", "cpu", lambda **_: kernel)

    def product(w, x):
        return op(w, x, outs=jax.ShapeDtypeStruct(w.shape[:1], w.dtype))

    def transpose(cotangents, w, x, **params):
        if ad.is_undefined_primal(x):
            return None, product(w.T, cotangents[0])
        return jnp.outer(cotangents[0], x), None

    op.def_jvp_rule2(lambda dw, w, x, **_: [product(dw, x)], lambda dx, w, x, **_: [product(w, dx)])
    op.def_transpose_rule(transpose)
    return op, product


def loss_of(product):
    return lambda w, x: (product(w, x) ** 2).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.grad(f, (0, 1)),
        lambda f: jax.jacfwd(f, (0, 1)),
        lambda f: jax.hessian(f, 1),
        lambda f: jax.grad(jax.checkpoint(f)),
    ],
    ids=["grad", "jacfwd", "hessian", "checkpoint"],
)
def test_derivatives_match_plain_jax(transform):
    ours = jax.jit(transform(loss_of(product_operation()[1])))(W, X)
    jax.tree.map(np.testing.assert_array_equal, ours, jax.jit(transform(loss_of(jnp.dot)))(W, X))


def test_integer_outputs_and_inputs_without_rules_have_zero_tangents():
    op = ranvier.XLACustomKernel("pair")
    op.def_kernel("plain", "cpu", lambda **_: lambda x, y: [2 * x, jnp.argmax(y)])
    ranvier.defjvp(op, lambda dx, x, y, **_: (2 * dx, None), None)
    outs = [X, jax.ShapeDtypeStruct((), jnp.int32)]
    by_x, by_y = jax.jit(jax.grad(lambda x, y: op(x, y, outs=outs)[0].sum(), (0, 1)))(X, X)
    np.testing.assert_array_equal([by_x, by_y], [[2, 2, 2], [0, 0, 0]])


def test_new_rules_given_to_the_primitive_reach_a_jitted_gradient():
    op, product = product_operation()
    gradient = jax.jit(jax.grad(loss_of(product)))
    assert gradient(W, X).any()
    ranvier.defjvp(op.primitive, None, None)
    assert not gradient(W, X).any()


def test_rules_serve_a_primitive_with_one_result():
    assert ranvier._runtime.jax_private.Primitive is Primitive
    square = Primitive("square")
    square.def_impl(np.square)
    square.def_abstract_eval(lambda x: x)
    ranvier.defjvp(square, lambda dx, x: 2 * x * dx)
    assert jax.grad(square.bind)(3.0) == 6
    result, axis = ranvier.general_batching_rule(square, [X], [None])
    assert axis is None and list(result) == [1, 4, 16]


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ([lambda dw, w, x, **_: [dw @ x]], ValueError, "2 inputs but 1 JVP rules"),
        ([None] * 3, ValueError, "2 inputs but 3 JVP rules"),
        ([lambda dw, w, x, **_: dw @ x, None], TypeError, "tuple or list"),
        ([lambda dw, w, x, **_: [], None], ValueError, "0 tangents for 1 outputs"),
        ([lambda dw, w, x, **_: [dw.sum()], None], ValueError, r"shape \(\) for an output"),
    ],
)
def test_incomplete_jvp_rules_are_refused(rules, error, message):
    op, product = product_operation()
    op.def_jvp_rule2(*rules)
    with pytest.raises(error, match=message):
        jax.eval_shape(jax.grad(loss_of(product)), W, X)


def test_missing_and_short_rules_name_the_remedy():
    op = ranvier.XLACustomKernel("bare")
    gradient = jax.grad(lambda x: op(x, x, outs=x).sum())
    with pytest.raises(NotImplementedError, match="def_jvp_rule2"):
        jax.eval_shape(gradient, X)
    op.def_jvp_rule2(lambda dx, x, y, outs: op(dx, y, outs=outs), None)
    with pytest.raises(NotImplementedError, match="def_transpose_rule"):
        jax.eval_shape(gradient, X)
    op.def_transpose_rule(lambda cotangents, x, y, outs: cotangents)
    with pytest.raises(ValueError, match="list of 2 cotangents"):
        jax.eval_shape(gradient, X)


@pytest.mark.parametrize("axes", [(0, 0), (None, 1), (2, None)])
@pytest.mark.parametrize("size", [0, 4])
def test_vmap_equals_a_loop(axes, size):
    rng = np.random.default_rng(0)
    ws, xs = (rng.integers(-5, 5, (size, *a.shape)).astype(np.float32) for a in (W, X))
    w = W if axes[0] is None else np.moveaxis(ws, 0, axes[0])
    x = X if axes[1] is None else np.moveaxis(xs, 0, axes[1])
    loop = [(W if w is W else ws[i]) @ (X if x is X else xs[i]) for i in range(size)]
    result = jax.jit(jax.vmap(product_operation()[1], axes))(w, x)
    np.testing.assert_array_equal(result, np.reshape(loop, (size, 2)))


def test_batching_rule_is_replaced_and_restored_after_use():
    op, product = product_operation()
    batched = jax.jit(jax.vmap(product, (None, 0)))
    np.testing.assert_array_equal(batched(W, X[None]), [W @ X])
    op.def_batching_rule(lambda args, axes, **_: ([-args[1] @ args[0].T], [0]))
    np.testing.assert_array_equal(batched(W, X[None]), [-W @ X])
    op.register_general_batching()
    np.testing.assert_array_equal(batched(W, X[None]), [W @ X])


def check_sharded_gradients():
    """Shared weights, and a batch of vectors spread over four devices."""
    mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
    xs = np.arange(24, dtype=np.float32).reshape(8, 3)
    specs = {"in_specs": (jax.P(), jax.P("batch")), "out_specs": jax.P("batch")}
    batched = jax.vmap(product_operation()[1], (None, 0))
    expected = [2 * (xs @ W.T).T @ xs, 2 * xs @ W.T @ W]
    for check_vma in (True, False):
        sharded = jax.shard_map(batched, mesh=mesh, check_vma=check_vma, **specs)
        for ours, theirs in zip(
            jax.jit(jax.grad(loss_of(sharded), (0, 1)))(W, xs), expected, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs)
    eager = jax.shard_map(lambda w, x: product_operation()[1](w, x), mesh=mesh, **specs)
    np.testing.assert_array_equal(eager(W, xs[:4].ravel()), (xs[:4] @ W.T).ravel())


def test_gradients_inside_shard_map_equal_those_on_one_device():
    code = "import test_kernels_rules as t; t.check_sharded_gradients(); print('equal')"
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=env, capture_output=True
    )
    assert run.stdout == b"equal\n", run.stderr.decode()


def test_a_call_keeps_its_types_after_a_64_bit_context_has_ended():
    op = ranvier.XLACustomKernel("triple")
    op.def_kernel("plain", "cpu", lambda **_: lambda x: 3 * x)
    op.def_jvp_rule2(lambda dx, x, **params: op(dx, **params))
    op.def_transpose_rule(lambda cotangents, x, **params: op(*cotangents, **params))

    @jax.jit
    def excess(x):
        with jax.enable_x64():
            wide = x.astype(np.float64) + 2.0**-40
            return ((op(wide, outs=wide) - 3) * 2.0**40).astype(np.float32)

    assert jax.vmap(excess)(jnp.ones(2)).tolist() == [3, 3]
    assert jax.grad(excess)(1.0) == 3 * 2.0**40

"""`ranvier.fuse` fuses the loops of any function."""

import functools
import itertools
import warnings

import jax
import jax.numpy as jnp
import pytest
from fuse_training import arguments, assert_close, native_loops, network
from jax import lax

import ranvier as rv

STAGES = {
    "fuse": rv.fuse,
    "jit": jax.jit,
    "grad": lambda f: jax.grad(lambda *args: jnp.sum(f(*args))),
    "vmap": lambda f: lambda p, *rest: jax.vmap(lambda tau: f(p | {"tau": tau}, *rest))(
        jnp.stack([p["tau"], p["tau"] + 1])
    ),
}
ORDERS = list(itertools.permutations(STAGES))


@pytest.mark.parametrize(
    "order",
    [pytest.param(x, marks=pytest.mark.slow if k % 13 else []) for k, x in enumerate(ORDERS)],
    ids="-".join,
)
def test_any_order_of_transformations(order):
    def compose(names):
        loss = network(lax.scan, jnp.matmul)
        return functools.reduce(lambda f, name: STAGES[name](f), names, loss)

    with jax.enable_x64():
        args = arguments((4,), 5)
        with native_loops() as plans:
            ours = compose(order)(*args)
        assert_close(ours, compose([name for name in order if name != "fuse"])(*args))
    assert len(plans) == 2
    assert plans[1]["skipping_products"] == 2


def test_loops_in_other_calls_and_arguments_that_are_no_arrays():
    @jax.jit
    def inner(x):
        return lax.fori_loop(0, 3, lambda k, c: c * 2 + k, x)

    def function(x, how, *, table):
        x = lax.cond(x[0] > 0, inner, how, x)
        return jnp.searchsorted(table, x), "text"

    args = jnp.arange(1.0, 4), jnp.negative
    expected = function(*args, table=jnp.arange(40.0))
    with native_loops() as plans:
        ours = rv.fuse(function)(*args, table=jnp.arange(40.0))
        assert len(plans) == 1
        inner(jnp.ones(7))
        assert len(plans) == 1
    assert (ours[0].tolist(), ours[1]) == (expected[0].tolist(), "text")


def test_a_loop_that_cannot_be_fused_runs_as_it_is_and_says_why_once():
    def loss(x):
        first, _ = lax.scan(lambda c, _: (jnp.i0(c * x / 4), None), x, length=2)
        return lax.scan(lambda c, _: (c * x, None), first, length=2)[0].sum()

    x = jnp.array([2.0, -1, 0.5])
    with warnings.catch_warnings(record=True, action="always") as said:
        ours = rv.fuse(jax.grad(loss))(x), jax.grad(rv.fuse(loss))(x)
    assert_close(ours, (jax.grad(loss)(x),) * 2)
    assert len(said) == 1
    assert "`jnp.i0`" in str(said[0].message)
    assert "test_fuse_everywhere.py" in str(said[0].message)


def test_only_a_function_can_be_fused():
    with pytest.raises(TypeError, match=r"fuse\(f\)\(x\)"):
        rv.fuse(jnp.ones(3))

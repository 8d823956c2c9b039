"""Neither padding nor the number of devices shows in a result."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sharding_support import assert_close, gathered, mesh_of, on_four_devices

import ranvier as rv
from ranvier import sharding, simulation

pytestmark = pytest.mark.slow

N = 75
RANDOM = np.random.default_rng(0)
V = RANDOM.normal(size=N).astype("f")
M = RANDOM.normal(size=(N, N)).astype("f") / 8


def cut(tree):
    return sharding.partition(tree, sharding.Partition((0, 0, 5, 69, N), mesh_of(4)))


def matrix():
    return rv.CSR.fromdense(np.where(M > 0.1, M, 0))


@on_four_devices
def test_padding_that_is_not_finite_stays_out_of_gradients_in_any_call():
    """Padding gets no input, so a quotient by the input has no value there."""

    def carried(gain, W, m):
        total = jnp.ones(N) @ W
        return jax.lax.scan(lambda h, _: (gain[:2, :2] @ h / total, None), m[:2], None, 3)[0]

    def values(gain, W, m):
        return jax.checkpoint(jnp.matmul)(gain, m / (jnp.ones(N) @ W))

    def events(gain, W, m):
        return jax.checkpoint(lambda x, m: rv.BinaryArray(x) @ m)(gain[0], m / (jnp.ones(N) @ W))

    whole = matrix(), M
    for use in (carried, values, events):
        got = jax.grad(lambda x, use=use: sharding.on_shards(use, x, *cut(whole)).gather().sum())(M)
        want = jax.jit(jax.grad(lambda x, use=use: use(x, *whole).sum()))(M)
        assert np.isfinite(want).all()
        assert_close(got, want)


@on_four_devices
def test_weights_of_padding_reach_no_neuron():
    def step(_, W, arrived, x):
        y = x @ W
        return W.with_data(jnp.where(W.data == 0, jnp.inf, W.data)), y > 0, y

    for fuse in (False, True):
        start = cut(matrix()), sharding.silence(N, 2)
        _, ys = sharding.scan(step, (), start, M[:4], fuse=fuse)
        assert_close(ys.gather(), M[:4] @ matrix().todense())


@on_four_devices
def test_a_psum_of_the_size_counts_each_neuron_once():
    def mean(v):
        return jax.lax.psum(v.sum(), "x") / jax.lax.psum(v.size, "x")

    assert_close(sharding.on_shards(mean, cut(V)), V.mean())


@on_four_devices
def test_a_product_gathers_the_vector_and_not_the_matrix():
    with warnings.catch_warnings(record=True, action="always") as said:
        got = sharding.on_shards(lambda v, m: v @ m, *cut((V, M)))
    assert_close(got.gather(), V @ M)
    assert [f"shape ({N},)" in str(warning.message) for warning in said] == [True]


@on_four_devices
def test_a_run_may_have_as_many_steps_as_neurons():
    v, xs = cut((V, M[0]))
    with warnings.catch_warnings(action="ignore"):
        start = v, sharding.silence(N, 4)
        _, ys = sharding.scan(lambda _, v, arrived, x: (v, v > 0, x), (), start, xs, fuse=False)
    assert_close(gathered(ys), M[0])


@on_four_devices
def test_a_bad_value_in_the_condition_of_a_loop_raises():
    def goes_on(rate):
        return simulation.poisson(1, simulation.Clock.at(0), N, rate, at_most=3).sum() < 1

    with pytest.raises(jax.errors.JaxRuntimeError, match="mean is -"):
        sharding.on_shards(lambda v: jax.lax.while_loop(goes_on, jnp.abs, v).sum(), cut(V)).item()

"""Recurrences with their sequences on several devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sharding_support import assert_close, collectives, mesh_of, on_four_devices

from ranvier import pararnn

slow = pytest.mark.slow
X = np.random.default_rng(0).normal(size=(4, 9, 2)).astype(np.float32)


def model(name):
    """A function of parameters and sequences, and its parameters."""
    if name == "closure":

        def run(w, x):
            return pararnn.parallel_rnn(lambda h, x: jnp.tanh(w * h[::-1] + x), x, state_dim=2)

        return run, np.float32([0.5, -0.3])
    cell = pararnn.LSTMCIFGDiagMH(2, 2, mode=name, a_init="zero", w_init="zero", b_init="zero")
    values = jax.tree.map(lambda a: np.resize(X / 3, a.shape), cell)
    return pararnn.LSTMCIFGDiagMH.__call__, values


def gradients(run):
    return jax.jit(jax.value_and_grad(lambda *args: (run(*args) ** 2).sum(), (0, 1)))


@pytest.mark.parametrize(
    "name", ["fused", *(pytest.param(n, marks=slow) for n in ("parallel", "sequential", "closure"))]
)
@on_four_devices
def test_gradients_through_shard_map_equal_those_of_one_device(name):
    run, params = model(name)
    rows = jax.P("x")
    sharded = jax.shard_map(run, mesh=mesh_of(4), in_specs=(jax.P(), rows), out_specs=rows)
    assert_close(gradients(sharded)(params, X), gradients(run)(params, X))


@slow
@pytest.mark.parametrize("axes", ["Auto", "Explicit"])
@pytest.mark.parametrize("name", ["fused", "closure"])
@on_four_devices
def test_a_sharded_batch_is_not_gathered(name, axes):
    run, params = model(name)
    with jax.set_mesh(mesh_of(4, axes)):
        x = jax.device_put(X, jax.P("x"))
        compiled = gradients(run).lower(params, x).compile()
    assert_close(compiled(params, x), gradients(run)(params, X))
    gathered = [types for kind, types in collectives(compiled) if kind != "all-reduce"]
    assert all(types == ["f32[4]"] for types in gathered)  # Whether each sequence converged.


@slow
@on_four_devices
def test_a_shard_that_fails_gives_nan_and_leaves_none_waiting():
    def run(x):
        config = pararnn.NewtonConfig(1)
        y = pararnn.parallel_rnn(lambda h, x: jnp.sin(h + x), x, state_dim=2, newton_config=config)
        return y, jax.lax.psum(y.sum(), "x")

    x = X * np.float32([0, 0, 1, 0])[:, None, None]
    specs = {"in_specs": jax.P("x"), "out_specs": (jax.P("x"), jax.P())}
    y, total = jax.jit(jax.shard_map(run, mesh=mesh_of(4), **specs))(x)
    assert np.isnan(y).all((1, 2)).tolist() == [False, False, True, False] and np.isnan(total)

"""Users' rules for one synapse give the same on any number of devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sharding_support import (
    assert_close,
    assert_equal,
    collectives,
    gathered,
    mesh_of,
    on_four_devices,
    unsharded,
)

import ranvier as rv
from ranvier import sharding
from ranvier import simulation as sim

N = 23
RANDOM = np.random.default_rng(0)
PRE, POST = RANDOM.integers(N, size=200), (N * RANDOM.random(200) ** 2).astype(int)
WEIGHTS, DRIVE = RANDOM.uniform(0.1, 0.5, 200), RANDOM.random((12, N), np.float32)


def depress(edge, pre, post, rate):
    """It is not finite on padding, which holds zeros."""
    w, x = edge
    return (w, x * rate + 0.01 * pre / w), x * w * (2 - post)


def potentiate(edge, pre, post, rate):
    return edge[0] + 0.01 * rate * pre * post / edge[0], edge[1]


def step(rate, state, arrived, drive):
    W, v = state
    values = {"pre_vals": 1.0 + arrived, "post_vals": v, "params": rate}
    edge, current = W.deliver_on_pre(
        depress, arrived, edge_state=(W.data, W.columns["x"]), **values
    )
    v = 0.5 * v + current + drive
    w, x = W.apply_on_post(potentiate, v > 1.5, edge_state=edge, **values)
    return (W.with_data(w).with_columns(x=x), jnp.where(v > 1.5, 0, v)), v > 1.5, v


def network(is_indexed):
    W = rv.CSR.from_edges(PRE, POST, WEIGHTS, shape=(N, N), columns={"x": 1.0})
    return W.build_weight_indices() if is_indexed else W, jnp.zeros(N)


@pytest.mark.parametrize("is_indexed", [False, True])
@on_four_devices
def test_a_plastic_network_and_its_gradient(is_indexed):
    def whole(rate):
        return unsharded(
            step, rate, network(is_indexed), jnp.zeros((2, N), bool), DRIVE, rv.fused_scan
        )

    def cut(rate):
        start = sharding.partition(network(is_indexed), 3), sharding.silence(N, delay=2)
        (state, _), voltages = sharding.scan(step, rate, start, DRIVE)
        return state, voltages

    ((W, _), v), ((expected, _), expected_v) = gathered(cut(0.75)), whole(0.75)
    assert_equal(v, expected_v)
    assert_equal(
        (W.todense(), W.with_data(W.columns["x"]).todense()),
        (expected.todense(), expected.with_data(expected.columns["x"]).todense()),
    )
    assert_close(
        jax.grad(lambda rate: sharding.on_shards(jnp.sum, cut(rate)[1]))(0.75),
        jax.grad(lambda rate: whole(rate)[1].sum())(0.75),
    )


@on_four_devices
def test_delays_a_dense_matrix_and_a_gradient_within_the_step():
    def run(synapses, queue, dense, v):
        def deliver(pre_vals, rate):
            options = {"pre_vals": pre_vals, "post_vals": v, "params": rate}
            _, new = queue.deliver_on_pre(
                lambda w, i, j, r: (w, r * i * j / w), DRIVE[0] > 0.4, synapses, **options
            )
            learned = rv.Dense(dense).apply_on_post(
                lambda w, i, j, r: w + r * i / j, v > 0.4, **options
            )
            return new.ring.sum() + learned.sum(), (new.ring, learned)

        return jax.grad(deliver, (0, 1), has_aux=True)(DRIVE[1], 0.5)

    synapses = sim.DelayedMatrix.from_edges(PRE, POST, WEIGHTS, 1 + PRE % 3, shape=(N, N))
    args = synapses, sim.Queue.empty(N, 3), jnp.ones((N, N)), jnp.asarray(DRIVE[2])
    assert_close(gathered(sharding.on_shards(run, *sharding.partition(args, 4))), run(*args))


@pytest.mark.parametrize("scan", [jax.lax.scan, rv.fused_scan])
@on_four_devices
def test_trials_stay_on_their_devices(scan):
    W = network(True)[0]

    def trial(spikes):
        rule = functools.partial(W.deliver_on_pre, lambda w, *_: (w / 2, w))
        return scan(lambda w, x: rule(x, edge_state=w), W.data, spikes)

    spikes, mesh = np.random.default_rng(0).random((8, 3, N)) < 0.3, mesh_of(4)
    cut = jax.device_put(spikes, jax.NamedSharding(mesh, jax.P("x")))
    run, expected = jax.jit(jax.vmap(trial)), jax.vmap(trial)(spikes)
    assert not collectives(run.lower(cut).compile())
    assert_close(run(cut), expected)


@on_four_devices
def test_inside_shard_map_with_a_parameter_that_varies():
    W = network(True)[0]

    def total(w, rate):
        def rule(w, *_):
            return jnp.where(w > 0.3, w * rate[0], w), jnp.sin(w) * rate[0]

        return W.deliver_on_pre(rule, DRIVE[0] > 0.5, edge_state=w)[1][None]

    mapped = jax.shard_map(
        total, mesh=mesh_of(4), in_specs=(jax.P(), jax.P("x")), out_specs=jax.P("x")
    )
    plain = jax.vmap(lambda w, rate: total(w, rate[None])[0], (None, 0))
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda *args, f=f: (f(*args) ** 2).sum(), (0, 1)))(
            W.data, jnp.arange(4.0)
        )
        for f in (mapped, plain)
    )
    assert_close(ours, theirs)

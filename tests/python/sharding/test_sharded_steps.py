"""Steps that mix or number neurons, against the same step unsharded."""

import contextlib
import functools
import importlib.util
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sharding_support import (
    assert_close,
    assert_equal,
    collectives,
    gathered,
    on_four_devices,
    unsharded,
)

import ranvier as rv
from ranvier import sharding, simulation

N = 75
RANDOM = np.random.default_rng(0)
V = RANDOM.normal(size=N).astype("f")
U = RANDOM.normal(size=N).astype("f")
M = RANDOM.normal(size=(N, N)).astype("f") / 8
CLOCK = simulation.Clock.at(3)
# Uneven, with an empty device; one device; and devices in another order.
BOUNDS = (0, 0, 5, 69, N), (0, N), (0, 32, 64, N)


def partitions():
    for bounds in BOUNDS:
        devices = np.array(jax.devices()[: len(bounds) - 1][::-1])
        yield sharding.Partition(bounds, jax.sharding.Mesh(devices, ("x",)))


def uneven():
    return next(partitions())


def matrix():
    return rv.CSR.fromdense(np.where(np.abs(M) > 0.15, M, 0))


@jax.custom_vjp
def centred_backwards(v, gain):
    return gain * jnp.tanh(v)


centred_backwards.defvjp(
    lambda v, gain: (centred_backwards(v, gain), v), lambda v, g: (g - g.mean(), g @ v)
)

REDUCING = {
    "mean": lambda v: (v - v.mean(), v.sum() / v.size, len(v), v.shape[0]),
    "extremes": lambda v: (jnp.abs(v).min(), (-jnp.abs(v)).max(), v.argmax(), (v * 0).argmin()),
    "logic": lambda v: ((v > 9).any(), (v > -9).all(), jnp.count_nonzero(v > 0), (v > 0).max()),
    "first spike": lambda v: ((v > 1).argmax(), jnp.where(v > 1, np.nan, v).argmin()),
    "integers": lambda v: [f((v * 9).astype(int)) for f in (jnp.min, jnp.argmax, jnp.sum)],
    "moments": lambda v: (v.var(), v.std(ddof=1), jnp.linalg.norm(v), (1 + v / 9).prod()),
    "softmax": lambda v: (jax.nn.softmax(v), jax.nn.logsumexp(v), jax.nn.standardize(v)),
    "dots": lambda v: (v @ U, M @ v, v @ M[:, :3], jnp.stack([v, -v]) @ M, jnp.vdot(v, v)),
    "events": lambda v: (rv.BinaryArray(v > 0) @ M[:, :3], M[:3] @ rv.BitPackedBinary(v > 0)),
    "axes": lambda v: [jnp.outer(U[:3], v).T.sum(axis) for axis in (None, 0, 1)],
    "merged": lambda v: jnp.stack([v, v * v], 1).ravel().max(),
    "groups": lambda v: jax.ops.segment_sum(v, np.arange(N) % 3, 3),
    "numbers": lambda v: v * jnp.arange(v.size) + jnp.linspace(0, 1, N) + U,
    "table": lambda v: jnp.asarray(U)[(v > 0).astype(int)],
    "noise": lambda v: v + simulation.normal(1, CLOCK, v.size) * simulation.poisson(1, CLOCK, N, 3),
    "random": lambda v: v + jax.random.normal(jax.random.key(0), v.shape),
    "keys": lambda v: jax.vmap(lambda i: jax.random.uniform(jax.random.key(i)))(
        (v * 9).astype(int)
    ),
    "record": lambda v: simulation.record(v > 0),
    "cond": lambda v: jax.lax.cond(v.sum() > 0, jnp.ones_like, lambda v: v / v.max(), v),
    "while": lambda v: jax.lax.while_loop(lambda x: x.sum() < 500, lambda x: x + v * v, U),
    "scan": lambda v: jax.lax.scan(lambda x, k: (x - k * x.mean() + v, x.min()), U, U[:3]),
    "fused": lambda v: rv.fused_scan(lambda x, k: (x - k * x.mean() + v, x.min()), U, U[:3]),
    "checkpoint": jax.checkpoint(lambda v: v / jnp.abs(v).sum()),
    "grad": jax.grad(lambda v: centred_backwards(v, v.mean()).var()),
}
GATHERING = {
    "roll": lambda v: jnp.roll(v, 1),
    "flip": lambda v: v[::-1] + v,
    "cumsum": jnp.cumsum,
    "sort": lambda v: (jnp.sort(v), jnp.median(v), jax.lax.top_k(v, 3)[1]),
    "parts": lambda v: (v[3], v[:60].mean(), v[np.array([70, 2])], v.reshape(3, 25).sum(1)),
    "set": lambda v: v.at[3].set(7).at[60:].add(1),
    "pairs": lambda v: (v[:, None] * v).sum(0),
    "convolve": lambda v: jnp.convolve(v, U[:3], "same"),
    "record": lambda v: simulation.record(v > 0, [70, 2]),
    "rbg": lambda v: jax.vmap(lambda i: jax.random.bits(jax.random.key(i, impl="rbg")))(
        1 * (v > 0)
    ),
    "map": lambda v: jax.lax.map(jnp.sin, v),
    "callback": lambda v: jax.pure_callback(np.cumsum, jax.ShapeDtypeStruct((N,), "f"), v),
}


def together(functions):
    return lambda v: {name: function(v) for name, function in functions.items()}


@pytest.mark.parametrize("which", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2))])
@on_four_devices
def test_reductions_and_numbers_are_those_of_the_whole_and_gather_nothing(which):
    neurons = list(partitions())[which]
    got = sharding.on_shards(together(REDUCING), sharding.partition(V, neurons))
    for name, want in jax.jit(together(REDUCING))(V).items():
        assert_close({name: gathered(got[name])}, {name: want})


@on_four_devices
def test_all_else_is_right_and_says_where_it_gathers():
    with warnings.catch_warnings(record=True, action="always") as said:
        got = sharding.on_shards(together(GATHERING), sharding.partition(V, uneven()))
    assert_close(gathered(got), jax.jit(together(GATHERING))(V))
    assert isinstance(got["roll"], sharding.ShardedArray)
    line = GATHERING["roll"].__code__.co_firstlineno
    assert said[0].category is rv.PerformanceWarning and f"{__file__}:{line}," in str(
        said[0].message
    )


def inhibited(W, state, arrived, drive):
    v, total, clock = state
    v = 0.9 * v + drive + rv.BinaryArray(arrived) @ W - 0.3 * v.sum() / v.size
    v += 0.1 * simulation.normal(1, clock, len(v))
    spikes = v > 1
    return (jnp.where(spikes, 0, v), total + spikes.sum(), clock.tick()), spikes, (v, v.max())


def watched(W, state, arrived, drive):
    v = 0.9 * state[0] + drive + rv.BinaryArray(arrived) @ W
    return (jnp.where(v > 1, 0, v), *state[1:]), v > 1, (v.mean(), (v > 1).sum(), v.std(), drive)


@pytest.mark.parametrize(
    ("which", "fuse"),
    [(0, True), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(1, True), (2, False)])],
)
@pytest.mark.parametrize("name", ["inhibited", pytest.param("watched", marks=pytest.mark.slow)])
@on_four_devices
def test_a_run_with_reductions_is_the_unsharded_one(name, which, fuse):
    step, drive = globals()[name], np.full(41, 0.4, "f")
    whole = matrix(), (V, 0, CLOCK)
    W, state = sharding.partition(whole, list(partitions())[which])
    (state, _), ys = sharding.scan(step, W, (state, sharding.silence(N, 4)), drive, fuse=fuse)
    loop = rv.fused_scan if fuse else jax.lax.scan
    want = unsharded(step, *whole, np.zeros((4, N), bool), drive, loop)
    assert want[0][1] > 20 or want[1][1].sum() > 20
    (assert_equal if fuse and name == "inhibited" else assert_close)(gathered((state, ys)), want)


@on_four_devices
def test_the_devices_meet_no_more_than_a_step_needs():
    W, state = sharding.partition((matrix(), (V, jnp.zeros(N))), uneven())

    def found(step):
        run = functools.partial(sharding.scan, step, fuse=True, length=8)
        return jax.jit(run).lower(W, (state, sharding.silence(N, 4)))

    def noisy(W, state, arrived, _):
        v = state[0] + simulation.normal(1, CLOCK, N) + jnp.arange(N) * U
        assert W.update_on_post(arrived * 0.1, rv.BitPackedBinary(v > 0)).shape == (N, N)
        return (v, state[1]), v > 0, jnp.zeros_like(v)

    assert [name for name, _ in collectives(found(noisy).compile())] == ["all-gather"]
    counting = found(lambda W, s, arrived, _: (s, s[0] > 0, (s[0] > 0).sum())).compile()
    assert ("all-reduce", ["s32[4]"]) in collectives(counting)  # Once for four steps.


@jax.custom_jvp
def surrogate(v):
    return (v > 1).astype(v.dtype)


surrogate.defjvp(lambda p, t: (surrogate(*p), t[0] / (1 + jnp.abs(p[0] - p[0].mean()))))


def trainable(params, v, arrived, x):
    """Padding gets no input, so the root has no finite slope there, nor the quotient a value."""
    W, gain, table = params
    total = (arrived + 1) @ W.with_data(W.data * W.data / jnp.abs(W.data))
    v = jnp.sqrt(gain * total) + gain / total + centred_backwards(v, gain) * table + x
    v = v - 0.5 * v.mean() - 0.1 * jnp.minimum(v, 1).max()
    return v - surrogate(v), surrogate(v), v @ v


@pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=pytest.mark.slow)])
@on_four_devices
def test_gradients_of_trials_take_nothing_from_padding(fuse):
    W, flying, xs = matrix(), sharding.silence(N, 2, np.float32), M[:6].reshape(2, 3, N)
    sharded = sharding.partition(W, uneven())

    def whole(data, gain, table, xs):
        return unsharded(trainable, (W.with_data(data), gain, table), V, flying, xs)[1]

    def cut(data, gain, table, xs):
        v, xs = sharding.partition((V, xs), sharded.partition)
        params = sharded.with_data(data), gain, table
        return sharding.scan(trainable, params, (v, flying), xs, fuse=fuse)[1]

    def gradients(run, data):
        loss = lambda *args: jax.vmap(run, (None, None, None, 0))(*args).sum()  # noqa: E731
        return jax.jit(jax.grad(loss, (0, 1, 2, 3)))(data, 0.7, U / 4, xs)

    # The surrogate's derivative has a mean of its own, which no fused loop can take.
    says = pytest.warns(rv.PerformanceWarning, match="derivative of a fused loop runs lax.scan")
    with says if fuse else contextlib.nullcontext():
        got, want = gradients(cut, sharded.data), gradients(whole, W.data)
    assert_close(jnp.abs(got[0]).sum(), jnp.abs(want[0]).sum())
    assert_close((sharded.with_data(got[0]).gather().data, *got[1:]), want)


@on_four_devices
def test_weights_reduce_as_the_whole_and_have_no_order():
    whole = matrix()
    W = sharding.partition(whole, uneven())

    def scaled(W):
        return W.with_data(W.data / jnp.abs(W.data).mean() + 1), W.data.size, (W.data**2).min()

    got = sharding.on_shards(scaled, W)
    assert_close(gathered(got), scaled(whole))
    assert_close(got[0].data.sum(), scaled(whole)[0].data.sum())
    for use in (jnp.argmax, jnp.cumsum, lambda x: x[0], lambda x: (x * jnp.arange(x.size)).sum()):
        with pytest.raises(rv.UnsupportedOperationError, match=r"order .* at .*test_sharded_steps"):
            sharding.on_shards(lambda W, use=use: use(W.data), W)


@pytest.mark.slow
@on_four_devices
def test_a_step_may_differentiate_its_own_products():
    generated = rv.JITCNormalR((0.1, 1.0, 0.5, 3), shape=(N, N), corder=False)
    for whole in (matrix().build_weight_indices(), generated):

        def slopes(W, v):
            loss = lambda x, gain: jnp.sum(jnp.sin(gain * (x @ W)) * v)  # noqa: E731
            return jax.grad(loss, (0, 1))(U, 0.5), jax.vmap(lambda x: x @ W)(M[:2])

        got = sharding.on_shards(slopes, *sharding.partition((whole, V), uneven()))
        assert_close(gathered(got), slopes(whole, V))


@on_four_devices
def test_collectives_of_ones_own_complete_a_reduction_or_are_refused():
    neurons = uneven()

    def total(v, owned):
        return jax.lax.psum(jnp.where(owned, v, 0).sum(), "x")

    v = sharding.partition(V, neurons)
    assert_close(sharding.on_shards(total, v, neurons.owned()), V.sum())
    for use in (lambda v: jax.lax.pmean(v.mean(), "x"), lambda v: v + jax.lax.axis_index("x")):
        with pytest.raises(rv.UnsupportedOperationError, match="sees the whole network"):
            sharding.on_shards(use, v)


@on_four_devices
def test_outputs_are_sharded_if_they_have_the_neurons():
    v = sharding.partition(V, uneven())

    def step(_, state, arrived, x):
        v, counts = state
        return (v, counts + (v > 0)), v > 0, (jnp.ones_like(v), arrived, v.sum())

    start = (v, np.zeros(N, np.int32)), sharding.silence(N)
    ((_, counts), _), ys = sharding.scan(step, (), start, length=N, fuse=False)
    assert [isinstance(y, sharding.ShardedArray) for y in (counts, *ys)] == [0, 1, 0, 0]
    assert_equal(counts, N * (V > 0))
    with pytest.raises(ValueError, match="not in a closure"):
        sharding.on_shards(lambda _: v, v)


@pytest.mark.parametrize("fuse", [False, pytest.param(True, marks=pytest.mark.slow)])
@on_four_devices
def test_a_bad_value_on_one_device_raises_after_the_loop(fuse):
    def step(_, state, arrived, x):
        (rates, queue), (change, delay) = state, x
        counts = simulation.poisson(1, CLOCK, N, rates + change, at_most=3)
        return (rates, queue.add(counts, delay)), counts > 0, counts > 0

    rates = np.where(np.arange(N) == 40, 1, 2).astype("f")
    state = sharding.partition((rates, simulation.Queue.empty(N, 3)), uneven())

    def run(change, delay):
        xs = np.float32([0, change, 0]), np.int32([1, delay, 1])
        return sharding.scan(step, (), (state, sharding.silence(N, 2)), xs, fuse=fuse)[1].gather()

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"mean is -0\.5"):
        run(-1.5, 1).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="delay is 4"):
        run(0, 4).block_until_ready()
    assert_equal(run(0, 3)[1], simulation.poisson(1, CLOCK, N, rates) > 0)


@pytest.mark.slow
@on_four_devices
def test_bad_values_are_found_in_any_call_but_not_in_padding():
    def draw(rate):
        return simulation.poisson(1, CLOCK, N, rate, at_most=3)

    calls = [
        lambda v: jax.lax.cond(v.sum() > 0, draw, jnp.zeros_like, v),
        lambda v: jax.lax.while_loop(lambda x: x.sum() < 1, lambda x: draw(v), 0 * v),
        jax.checkpoint(draw),
    ]
    rates = sharding.partition(np.ones(N, "f"), uneven())
    bad = sharding.partition(np.where(np.arange(N) == 74, 5, 1).astype("f"), uneven())
    padded = sharding.ShardedArray(jnp.where(uneven().owned().slots, rates.slots, -1), uneven())
    for call in calls:
        with pytest.raises(jax.errors.JaxRuntimeError, match="mean is 5"):
            sharding.on_shards(call, bad).gather().block_until_ready()
        assert_equal(sharding.on_shards(call, padded).gather(), draw(1.0))


@on_four_devices
def test_any_value_but_zero_is_a_spike():
    v = sharding.partition(np.resize(np.float32([-1, 0, np.nan, 0.5, -0.0]), N), uneven())
    start = v, sharding.silence(N, 1, np.float32)
    (_, flying), _ = sharding.scan(lambda _, v, *rest: (v, v, None), (), start, None, 1, fuse=False)
    assert_equal(flying[0], np.resize([1, 0, 1, 1, 0], N))


def network():
    delayed = simulation.DelayedMatrix.build(matrix(), 2)
    drawn = rv.JITCNormalR((0.1, 1.0, 0.5, 3), shape=(N, N))
    shared = rv.random.fixed_fan_out((N, N), 3, seed=1, weight=0.1)
    parts = {"W": matrix().build_weight_indices(), "delayed": delayed, "drawn": drawn, "v": V}
    return sharding.partition(parts | {"shared": shared}, uneven())


@on_four_devices
def test_sharded_classes_take_any_leaves_and_name_them():
    tree = network()
    names = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), tree)
    assert (names["W"].data, names["v"].slots) == ("['W'].data", "['v'].slots")
    assert len(set(jax.tree.leaves(names))) == len(jax.tree.leaves(tree))
    for leaf in (object(), None, False, "text"):
        assert "ShardedMatrix" in repr(jax.tree.map(lambda _, leaf=leaf: leaf, tree))


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("orbax"), reason="needs orbax-checkpoint")
@on_four_devices
def test_orbax_saves_and_restores(tmp_path):
    import orbax.checkpoint as orbax

    tree = network()
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", tree)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "run", jax.tree.map(jnp.zeros_like, tree))
    assert_equal(restored, tree)
    assert_equal((U @ restored["W"]).gather(), (U @ tree["W"]).gather())

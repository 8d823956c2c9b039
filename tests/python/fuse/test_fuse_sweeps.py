"""Steps that are large enough for sweeps, several threads and their shortcuts.

Floats are small whole numbers, so that every sum is exact in any order.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, fused_scan, seeds
from jax import lax

import ranvier as rv
from ranvier import simulation


def random_step(seed):
    """Each operation reads some of the arrays so far, and adds one."""
    random = np.random.default_rng(seed)
    n = int(random.choice([2500, 9001, 70_000]))
    narrow = [np.int8, np.int16][seed % 2]
    targets = random.integers(n, size=(n, 3), dtype=np.int32)
    matrices = [
        rv.FixedNumPerPre((weights, targets), shape=(n, n))
        for weights in (jnp.float32(2), jnp.float32(random.integers(-2, 3, targets.shape)))
    ]

    def step(carry, x):
        choose = np.random.default_rng([seed, 1])
        floats, (counter, counts, fired), (ring, queue, t) = list(carry[0]), *carry[1:]
        flags = [fired]

        def one(arrays):
            return arrays[int(len(arrays) * choose.random() ** 0.5)]

        for kind in choose.integers(12, size=14):
            a, b, flag, cut = one(floats), one(floats), one(flags), int(choose.integers(1, n))
            places = jnp.asarray(choose.choice([0, cut, n - 1, n, 2047, 2048], 9)) + t % 2 * (
                cut % 2
            )
            if kind == 0:
                flags.append((a % 7 == 3) & ((jnp.arange(n) + t) % choose.choice([2, 499]) == 0))
            elif kind == 1:
                floats.append(jnp.concatenate([a[:cut] + 1, b[cut:] - a[cut:]]))
            elif kind == 2:
                floats.append(jnp.concatenate([a[cut:], b[:cut] * 2]) + (a if cut % 2 else 0))
            elif kind == 3:
                floats.append((a + 1).at[places].add(x, mode="drop"))
            elif kind == 4:
                floats.append(a + jnp.zeros(n).at[places].max(x, mode="drop"))
            elif kind == 5:
                floats.append(a + jnp.pad(x, (cut % 9, n - 9 - cut % 9)))
            elif kind == 6:
                floats.append(a + rv.BinaryArray(flag) @ matrices[cut % 2])
            elif kind == 7:
                queue, due = queue.pop()
                queue = queue.add(flag, 1 + cut % 3)
                flags.append(due)
            elif kind == 8:  # The row may lie outside.
                floats.append(ring[t % 3] + b)
                ring = ring.at[(t + cut) % 4].set(a, mode="drop")
            elif kind == 9:
                counter = jnp.where(flag, 100, counter * 3 - a.astype(np.int32).astype(narrow))
                floats.append(jnp.where(counter > 0, a, b))
            elif kind == 10:
                window = lax.dynamic_slice(ring.ravel(), [t * cut], [n])
                floats.append(window + a[cut] + jnp.max(b))
            else:
                floats.append(jnp.where(flag, a - b, a + jnp.zeros(n).at[cut].set(x[0])))
        state = [lax.rem(one(floats), 50.0) for _ in range(3)]
        others = counter, counts + one(flags), one(flags)
        return (state, others, (lax.rem(ring, 50.0) if seed % 3 == 0 else ring, queue, t + 1)), one(
            floats
        )[::97]

    floats = [jnp.float32(random.integers(-9, 9, n)) for _ in range(3)]
    others = jnp.ones(n, narrow), jnp.zeros(n, np.int32), jnp.asarray(random.random(n) < 0.002)
    rest = jnp.zeros((3, n)), simulation.Queue.empty(n, 3, bool), jnp.int32(0)
    return step, (floats, others, rest), jnp.float32(random.integers(-5, 5, (5, 9)))


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_a_random_step(seed):
    step, init, xs = random_step(seed)
    assert_same(fused_scan(step, init, xs), lax.scan(step, init, xs))


@pytest.mark.parametrize("held", ["spikes", "input"])
@pytest.mark.parametrize("drive", ["scatter", "padded"])
def test_a_quiet_network_takes_two_sweeps_however_it_is_written(held, drive, n=70_000):
    matrix = rv.random.fixed_fan_out((n, n), 4, seed=0, weight=jnp.full((n, 4), 3.0))

    def step(carry, kicks):
        v, left, counts, queue = carry
        v = jnp.where(left > 0, v, jnp.floor(0.9 * v))
        v = v.at[np.arange(9)].add(kicks) if drive == "scatter" else v + jnp.pad(kicks, (0, n - 9))
        spikes = v > 1
        queue, due = queue.pop()
        if held == "spikes":
            due, sent = rv.BinaryArray(due) @ matrix, spikes
        else:
            sent = rv.BinaryArray(spikes) @ matrix
        left = jnp.where(spikes, 2, jnp.maximum(left - 1, 0))
        return (jnp.where(spikes, 0, v + due), left, counts + spikes, queue.add(sent, 2)), None

    queue = simulation.Queue.empty(n, 2, bool if held == "spikes" else float)
    init, kicks = (
        (jnp.zeros(n), jnp.zeros(n, np.int8), jnp.zeros(n, int), queue),
        jnp.full((30, 9), 2.0),
    )
    each_step = rv.explain(step, init, kicks).partition("Each step")[2].partition("On a GPU")[0]
    assert each_step.count(f"\n  pass over {n}") <= 2 and "\n  scatter" not in each_step
    # Its activity grows from a few events a step to more than marks are used for.
    ours = fused_scan(step, init, kicks)
    assert_same(ours, lax.scan(step, init, kicks))
    assert ours[0][2].sum() > 10_000


@pytest.mark.parametrize("moves", [False, True])
def test_sums_are_added_to_a_row_where_the_push_has_reached(moves, n=70_003):
    random = np.random.default_rng(0)
    targets = random.integers(n, size=(500, 9), dtype=np.int32)
    targets[0, :2] = 0, n - 1
    weights = jnp.float32(random.integers(-3, 4, targets.shape))
    matrix = rv.FixedNumPerPre((weights, targets), shape=(500, n))

    def step(sums, x):
        spikes, start = x
        pushed = rv.BinaryArray(spikes) @ matrix
        if moves:
            row = lax.dynamic_slice(sums, [start], [n], allow_negative_indices=False) + pushed
            return lax.dynamic_update_slice(sums, row, [start], allow_negative_indices=False), None
        return sums.at[7 : n + 7].add(pushed), None

    spikes = random.random((8, 500)) < np.array([0.01, 0, 1, 0.02, 0, 0.5, 0.1, 0.1])[:, None]
    spikes[3, 0], sums = True, jnp.float32(random.integers(9, size=2 * n))
    xs = spikes, np.arange(8, dtype=np.int32) * 11_111
    assert "adding a push in place" in rv.explain(step, sums, xs)
    assert_same(fused_scan(step, sums, xs), lax.scan(step, sums, xs))


def plastic_step(static_targets, plastic_targets, n):
    static = rv.FixedNumPerPre((jnp.float32(2), static_targets), shape=(40, n))
    plastic = rv.FixedNumPerPre((jnp.float32(0), plastic_targets), shape=(40, n))

    def step(carry, spikes):
        v, w = carry
        w, sent = plastic.deliver_on_pre(
            lambda w, _, v, __: (lax.rem(w + v, 7.0), w), spikes[0], edge_state=w, post_vals=v
        )
        w = plastic.apply_on_pre(lambda w, *_: w + 1, spikes[1], edge_state=w)
        v = jnp.floor(jnp.sqrt(v * v + 1)) + sent + rv.BinaryArray(spikes[2]) @ static
        return (lax.rem(v, 50.0), w), None

    return step, (jnp.zeros(n), jnp.ones(plastic_targets.shape))


def test_events_are_counted_while_rules_run(n=60_000):
    random = np.random.default_rng(0)
    step, init = plastic_step(*random.integers(n, size=(2, 40, 300), dtype=np.int32), n)
    spikes = random.random((300, 3, 40)) < random.choice([0, 0.05, 0.2, 0.9], (300, 3, 1))
    assert_same(fused_scan(step, init, spikes), lax.scan(step, init, spikes))


@pytest.mark.parametrize("faulty", [0, 1])
def test_a_bad_index_is_refused_while_rules_run(faulty, n=60_000):
    targets = np.random.default_rng(0).integers(n, size=(2, 40, 300), dtype=np.int32)
    targets[faulty, 39, 5] = n
    spikes = np.zeros((200, 3, 40), bool)
    spikes[:, :, 0] = spikes[-1, :, 39] = True
    with pytest.raises(Exception, match=f"indices.*{n}"):
        run = jax.jit(lambda targets: rv.fused_scan(*plastic_step(*targets, n), spikes))
        jax.block_until_ready(run(targets))


@pytest.mark.parametrize("is_sorted", [True, False])
def test_long_rows_are_counted_by_each_thread_for_its_own_targets(is_sorted, n=60_000):
    random = np.random.default_rng(0)
    targets = random.integers(n, size=(40, 300), dtype=np.int32)
    targets[0], targets[1] = 5, n - 1
    matrix = rv.FixedNumPerPre(
        (jnp.float32(0.5), np.sort(targets) if is_sorted else targets), shape=(40, n)
    )

    def step(v, spikes):
        return jnp.floor(jnp.sqrt(v * v + 1)) + rv.BinaryArray(spikes) @ matrix, None

    spikes = random.random((200, 40)) < 0.3
    assert_same(fused_scan(step, jnp.zeros(n), spikes), lax.scan(step, jnp.zeros(n), spikes))


@pytest.mark.parametrize("is_sorted", [True, False])
def test_threads_share_a_delayed_push_and_add_in_the_order_of_the_rows(is_sorted, n=30_000):
    random = np.random.default_rng(0)
    targets, weights = (
        random.integers(50, size=(90, 1500)) * 600,
        random.random((90, 1500), np.float32),
    )
    delays, spikes = random.integers(1, 9, targets.shape), random.random(90) < 0.8
    delays = np.sort(delays) if is_sorted else delays
    matrix = rv.FixedNumPerPre((weights, targets), shape=(90, n))
    send = jax.jit(simulation.Queue.empty(n, 8).pop()[0].send)
    expected = np.zeros((8, n), np.float32)
    np.add.at(expected, ((1 + delays[spikes]) % 8, targets[spikes]), weights[spikes])
    np.testing.assert_array_equal(
        send(spikes, simulation.DelayedMatrix.build(matrix, delays)).ring, expected
    )

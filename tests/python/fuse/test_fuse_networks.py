"""Products of every kind, plasticity, rings and recording inside a fused loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, check, fused_scan
from fused_plans import costs
from jax import lax

import ranvier as rv
from ranvier.models._networks import coba

N = 70
RANDOM = np.random.default_rng(0)
# Eighths, whose sums are exact in any order.
DENSE = (RANDOM.integers(-8, 9, (N, N)) * (RANDOM.random((N, N)) < 0.2) / 8).astype(np.float32)
SPIKES = jnp.asarray(RANDOM.random((6, N)) < 0.2)
TARGETS = RANDOM.integers(N, size=(N, 19), dtype=np.int32)


def matrices():
    stored = [kind.fromdense(DENSE) for kind in (rv.CSR, rv.CSC, rv.COO)]
    csr = stored[0]
    return [
        *stored,
        rv.CSR((jnp.float32(0.5), csr.indices, csr.indptr), shape=(N, N)),
        rv.FixedNumPerPre((DENSE[:, :19], TARGETS), shape=(N, N)),
        rv.FixedNumPerPost((jnp.float16(0.5), TARGETS), shape=(N, N)),
        rv.Dense(DENSE),
        rv.JITCScalarR((0.25, 0.2, 1), shape=(N, N)),
    ]


def test_every_format_in_both_directions():
    everything = matrices()

    def step(_, x):
        forms = [rv.BinaryArray(x), rv.BitPackedBinary(x), x.astype(np.float32)]
        products = [(form @ m, m @ form) for m in everything for form in forms]
        products.append([rv.BinaryArray(jnp.stack([x, ~x])) @ m for m in everything])
        return None, jax.tree.map(lambda y: y.astype(np.float32) + 1, products)

    check(step, None, SPIKES)


def test_plasticity_updates_the_carried_weights_in_place():
    csr = rv.CSR.fromdense(DENSE)

    def step(carry, x):
        w, dense, trace = carry
        current = rv.BinaryArray(x) @ csr.with_data(w)
        trace = trace / 2 + x
        w = rv.update_csr_on_binary_pre(w, csr.indices, csr.indptr, x, trace, -1, 2, shape=(N, N))
        return (w, rv.update_dense_on_binary_post(dense, trace, x), trace), current

    init = csr.data, jnp.asarray(DENSE), jnp.zeros(N)
    check(step, init, SPIKES)
    assert costs(step, init, SPIKES)["copies"] == 0


@pytest.mark.parametrize(
    "between", ["nothing", "unbounded", "unbounded last", "other bounds", "arithmetic"]
)
def test_bounds_hold_for_weights_that_no_spike_touches(between):
    csr = rv.CSR.fromdense(DENSE).build_weight_indices()

    def step(data, inputs):
        x, upper = inputs
        trace = jnp.arange(N) % 5 - 2.0
        w = csr.with_data(data.at[3].add(9) if between == "arithmetic" else data)
        bounds = {"unbounded": (), "other bounds": (-3, 3)}.get(between, (-1, upper))
        w = w.update_on_post(trace, x, *bounds).update_on_pre(x, trace, -1, upper)
        w = w.update_on_pre(~x, 2 * trace) if between == "unbounded last" else w
        return w.data, w.data

    uppers = jnp.array([2.0, 2, 2, 0, 0, 1, 1, -2, -2])
    check(step, 5 * csr.data, (SPIKES[np.arange(9) % 6], uppers))


def test_a_ring_of_delays_with_recording():
    csr = rv.CSR.fromdense(DENSE)
    delays = RANDOM.integers(1, 4, csr.data.size, dtype=np.int32)

    def step(carry, x):
        ring, history, t = carry
        arrived, old = ring[t % 4], history[(t + 1) % 3]
        ring = ring.at[t % 4].set(0)
        ring = rv.csr_delay_deliver(
            ring, x, csr.data, csr.indices, csr.indptr, delays, t, shape=(N, N)
        )
        fired = (arrived > 0) ^ old
        history = lax.dynamic_update_index_in_dim(history, fired, t % 3, 0)
        return (ring, history, t + 1), (rv.bitpack(fired, 0), arrived[jnp.array([3, 69, 0])])

    init = jnp.zeros((4, N)), jnp.zeros((3, N), bool), 0
    last, _ = check(step, init, SPIKES)
    assert costs(step, init, SPIKES)["copies"] == 0
    halfway, _ = fused_scan(step, init, SPIKES[:2])
    assert_same(fused_scan(step, halfway, SPIKES[2:])[0], last)


@pytest.mark.parametrize("weight", [0.25, np.inf])
def test_counted_events_may_exceed_a_byte(weight):
    rows, cols = 1500, 2100
    targets = np.tile(np.array([0, 2099, 2099, 1030], np.int32), (rows, 1))
    fixed = rv.FixedNumPerPre((jnp.float32(weight), targets), shape=(rows, cols))
    indptr = np.arange(rows + 1, dtype=np.int32) * 4
    csr = rv.CSR((jnp.float32(weight), targets.ravel(), indptr), shape=(rows, cols))

    def step(_, count):
        events = rv.BinaryArray(jnp.arange(rows) >= rows - count)
        return None, (events @ fixed + 1, events @ csr * 2)

    counts = jnp.array([1, 128, 0, 1500, 255, 256, 3])
    check(step, None, counts)
    assert costs(step, None, counts)["counted_pushes"] == 2


@pytest.mark.parametrize("bad", [N, -1, 10**9])
def test_a_bad_traced_index_is_an_error_that_can_be_caught(bad):
    @jax.jit
    def run(targets):
        matrix = rv.FixedNumPerPre((jnp.float32(1), targets), shape=(N, N))
        return fused_scan(lambda c, x: (c + rv.BinaryArray(x) @ matrix, None), jnp.zeros(N), SPIKES)

    row = int(SPIKES[3].argmax())
    with pytest.raises(Exception, match=rf"indices\[{row * 19 + 17}\].* {bad}"):
        jax.block_until_ready(run(jnp.asarray(TARGETS).at[row, 17].set(bad)))
    assert run(TARGETS)[0].sum() == 19 * SPIKES.sum()


def test_a_network_large_enough_for_threads():
    size = 200_003
    targets = RANDOM.integers(size, size=(size - 1000, 3), dtype=np.int32)
    matrix = rv.FixedNumPerPre((jnp.float32(0.5), targets), shape=(size - 1000, size))

    def step(carry, _):
        v, spikes = carry
        v = v / 2 + rv.BinaryArray(spikes[1000:]) @ matrix
        return (v, v > 1), v.max()

    check(step, (jnp.zeros(size), jnp.arange(size) % 3 == 0), length=5)


@pytest.mark.parametrize("size", [5003, pytest.param(200_003, marks=pytest.mark.slow)])
def test_counted_events_come_from_the_right_step(size):
    """Events are listed as they are written: in this step, in the last, or by no pass at all."""
    targets = RANDOM.integers(size, size=(size - 77, 2), dtype=np.int32)
    matrix = rv.FixedNumPerPre((jnp.float32(0.5), targets), shape=(size - 77, size))

    def step(carry, x):
        v, last, older, early, edited = carry
        sources = [v > 1, last, older, early, edited, x]
        pushes = [rv.BinaryArray(s[70:-7]) @ matrix for s in sources]
        v = sum(pushes) % 2
        return (v, v == 0.5, last, jnp.roll(x, 1), edited.at[:99].set(v[:99] > 0)), pushes[0] + v

    flags = jnp.asarray(RANDOM.random((9, size)) < 0.03)
    init = jnp.zeros(size), *flags[:4]
    check(step, init, flags[4:])
    assert costs(step, init, flags[4:])["counted_pushes"] >= 5


def test_a_network_that_takes_and_leaves_its_threads():
    """Too small for threads to be sure to pay. Counts overflow now and then, in either share."""
    size = 9001
    targets = RANDOM.integers(size, size=(size, 4), dtype=np.int32)
    targets[:, 0] = np.where(np.arange(size) % 2, 7, 8000)
    matrix = rv.FixedNumPerPre((jnp.float32(1), targets), shape=(size, size))

    def step(carry, limit):
        v, spikes = carry
        v = (v * 3 + (rv.BinaryArray(spikes) @ matrix).astype(np.int32) + 1) % 1009
        for shift in range(3):
            v ^= (v >> shift) & 1
        return (v, v < limit), None

    init = jnp.arange(size), jnp.zeros(size, bool)
    check(step, init, jnp.asarray(RANDOM.integers(80, size=1500), np.int32))


def test_flags_among_floats_at_every_place_in_a_strip():
    def step(carry, x):
        v, flag, history, t = carry
        v = jnp.where(flag ^ history[(t + 1) % 3], v + x, -v)
        return (v, v > 0, history.at[t].set(v > 1), t + 1), v[3:] < 0  # Later `t` lie outside.

    xs = jnp.asarray(RANDOM.integers(-3, 4, (5, 53)), np.float32)
    check(step, (xs[0], xs[1] > 0, xs[2:] > 0, 0), xs)


def test_coba():
    synapses, state = coba.build(4000, 0)

    def step(state, _):
        state = coba.step(synapses, state)
        return state, state.spikes

    _, spikes = fused_scan(step, state, length=5000)
    np.testing.assert_array_equal(spikes[:100], lax.scan(step, state, length=100)[1])
    assert 17 < spikes[1000:].mean() * 1e4 < 27
    assert costs(step, state)["passes"] == 1

"""The generated CUDA source agrees with `lax.scan` under the emulator, in any order of threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_cuda_cases import (
    CASES,
    assert_nan_only_where_read,
    casts_to_halves,
    eighths,
    expected_halves,
    looped,
    random_step,
    with_a_bad_index,
)
from fuse_emulator import MODES, SANITIZED, check_emulated, loop_of, run_emulated
from fuse_support import seeds
from test_fuse_networks import SPIKES, TARGETS, N

import ranvier as rv
from ranvier.models._networks import coba

ONE, SEVERAL, DEVICE = MODES
# Each case runs in every mode in the slow tests.
QUICK = {
    "two_populations": [ONE, SEVERAL, DEVICE],
    "more_buffers_than_parameters": [],
    "half_per_post": [],
    "csr": [ONE],
    "coo": [DEVICE],
    "csc": [],
    "per_pre": [],
    "listed_events_and_cut_rows": [],
    "shared_csr": [],
    "bounded_plasticity": [],
    "trials_through_dense_tiles": [],
    "trials_in_groups": [DEVICE],
    "a_rule_with_vectors_and_random_numbers": [],
    "rules_on_trials_of_a_dense_matrix": [],
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(
            name, mode, marks=[] if mode in QUICK.get(name, [SEVERAL]) else pytest.mark.slow
        )
        for name in CASES
        for mode in MODES
    ],
)
def test_case(name, mode):
    check_emulated(*CASES[name](), modes=[mode])


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_random_step_as_libraries_write_them(seed):
    case = random_step(6000 + seed, (3,) if seed % 5 == 4 else (), operations=10, beyond="gpu")
    check_emulated(*case, modes=[list(MODES)[seed % 3]])


@pytest.mark.parametrize("seed", seeds(3, 45))
def test_random_step(seed):
    batch = (3,) if seed % 5 == 4 else ()
    check_emulated(*random_step(seed, batch), modes=[list(MODES)[seed % 3]])


def test_64_bit_types():
    def step(carry, x):
        v, t = carry
        matrix = rv.FixedNumPerPre((v[:, None] * jnp.ones(19), TARGETS), shape=(N, N))
        shared = rv.FixedNumPerPre((jnp.float64(2**-30), TARGETS), shape=(N, N))
        v = v + rv.BinaryArray(x) @ matrix + rv.BinaryArray(x) @ shared
        return (v, t + 1), (v.max(), t % 10)

    with jax.enable_x64():
        check_emulated(*looped(step, (jnp.ones(N), jnp.int64(2**40)), SPIKES), modes=[SEVERAL])


def test_casts_to_16_bit_floats():
    with jax.enable_x64():
        run, init, xs = casts_to_halves()
        results, *_ = run_emulated(*loop_of(run, init, xs), MODES[ONE])
    for ours, theirs in zip(results, jax.tree.leaves(expected_halves(xs)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def learning(weights, targets, events, uppers):
    def step(weights, x):
        matrix = rv.FixedNumPerPre((weights, targets), shape=(N, N))
        weights = matrix.update_on_pre(x[0], jnp.ones(N), -1, x[1]).data
        return weights, weights

    return jax.lax.scan(step, weights, (events, uppers))


def test_later_steps_clip_only_what_changes():
    """A weight of a silent row is spoilt behind the loop's back, so that only a pass finds it."""

    def spoil(source):
        start = "for_each_step(launch, [&](const Step step) {"
        poke = "if (step.count == 1 && G::thread() == 0) buffer<float, 0>(launch)[0] = 99;"
        return source.replace(start, f"{start} grid.barrier(); {poke} grid.barrier();")

    events, uppers = SPIKES[:5].at[:, 0].set(False), jnp.array([2.0, 2, 2, 3, 3])
    fused, operands = loop_of(learning, 5 * eighths(0, N, 19), TARGETS, events, uppers)
    expected = np.array(fused.as_scan(*operands)[1])
    expected[1:, 0, 0] = [99, 99, 3, 3]
    for _, history in run_emulated(fused, operands, MODES[DEVICE], edit=spoil):
        np.testing.assert_array_equal(history, expected)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
def test_clipping_does_not_hide_a_bad_traced_index(dtype):
    events = jnp.ones((3, N), bool).at[:2, 5].set(False)
    targets = jnp.asarray(TARGETS).at[5, 2].set(N)
    fused, operands = loop_of(learning, jnp.ones((N, 19), dtype), targets, events, jnp.ones(3))
    for _, history in run_emulated(fused, operands, MODES[SEVERAL]):
        assert (history[:2] == 1).all()
        assert np.isnan(history[2]).all()


def test_no_steps():
    check_emulated(
        *looped(lambda c, x: (c[::-1] + x, c), jnp.arange(9), jnp.arange(0)), modes=[ONE]
    )


@pytest.mark.parametrize(
    ("name", "mode"),
    [("two_populations", ONE), ("two_populations", SEVERAL), ("sliding_windows", SEVERAL)],
)
def test_a_missing_barrier_shows(name, mode):
    def without_a_barrier(source):
        before, rest = source.split("for_each_step")
        return f"{before}for_each_step{rest.replace('grid.barrier();', ';', 1)}"

    with pytest.raises(AssertionError, match="Mismatched elements"):
        check_emulated(*CASES[name](), modes=[mode], edit=without_a_barrier)


@pytest.mark.parametrize(
    ("bad", "weights", "fan_out", "mode"),
    [
        (10**9, "shared", 19, SEVERAL),
        (-1, "own", 300, ONE),
        pytest.param(70, "shared", 300, DEVICE, marks=pytest.mark.slow),
        pytest.param(-(2**31), "own", 19, SEVERAL, marks=pytest.mark.slow),
    ],
)
def test_a_bad_traced_index_gives_nan_and_stays_inside(bad, weights, fan_out, mode):
    fused, operands = loop_of(*with_a_bad_index(bad, weights, fan_out))
    for (sums,) in run_emulated(fused, operands, MODES[mode], SANITIZED):
        assert_nan_only_where_read(sums, fan_out)


@pytest.mark.parametrize("bad", [0, pytest.param(10**9, marks=pytest.mark.slow)])
def test_a_bad_traced_delay_gives_nan_from_the_step_that_reads_it(bad):
    indptr = np.arange(N + 1, dtype=np.int32) * 19
    matrix = rv.CSR((jnp.float32(1), TARGETS.ravel(), indptr), shape=(N, N))

    def run(delays, events):
        def step(ring, x):
            ring = matrix.delay_deliver(ring, x, delays, 0)
            return ring, ring

        return jax.lax.scan(step, jnp.zeros((4, N)), events)

    delays = jnp.full(matrix.nse, 3).at[5 * 19 + 2].set(bad)
    fused, operands = loop_of(run, delays, jnp.ones((2, N), bool).at[0, 5].set(False))
    for _, rings in run_emulated(fused, operands, MODES[SEVERAL]):
        assert rings[0, 3].sum() == (N - 1) * 19
        assert np.isnan(rings[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "long_rows_with_delays",
        "reductions",
        "scatters_in_order",
        "trials_in_groups",
        "matrix_products",
    ],
)
def test_under_sanitizers(name):
    check_emulated(*CASES[name](), modes=[SEVERAL], flags=SANITIZED)


@pytest.mark.parametrize("mode", [SEVERAL, pytest.param(ONE, marks=pytest.mark.slow)])
def test_coba_has_the_bits_of_the_cpu_however_it_is_scheduled_or_cut(mode):
    synapses, state = coba.build(500, 0)
    run, *_ = looped(lambda s, _: (coba.step(synapses, s), s.spikes), state, length=400)
    middle, _ = run(state, None, rv.fused_scan)
    expected = jax.tree.leaves(run(middle, None, rv.fused_scan))
    assert expected[-1].sum() > 100
    for results in run_emulated(*loop_of(run, middle, None), MODES[mode]):
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_a_rule_that_meets_a_bad_index_gives_nan():
    def run(targets):
        matrix = rv.FixedNumPerPre((jnp.ones((4, 3)), targets), shape=(4, 4))

        def step(w, spikes):
            return matrix.deliver_on_pre(lambda w, *_: (w + 1, w), spikes, edge_state=w)

        return jax.lax.scan(step, matrix.data, jnp.eye(4, dtype=bool)[:2])

    fused, operands = loop_of(run, jnp.zeros((4, 3), np.int32).at[1, 2].set(4))
    for state, sums in run_emulated(fused, operands, MODES[SEVERAL]):
        assert np.isnan(state).all() and np.isnan(sums[1]).all()
        assert sums[0].tolist() == [3, 0, 0, 0]


@pytest.mark.slow
def test_the_gradient_of_a_rule():
    matrix = rv.FixedNumPerPre((eighths(0, 20, 3), TARGETS[:20, :3] % 20), shape=(20, 20))

    def gradients(w, x):
        def total(w, spikes, pre, rate):
            options = {"edge_state": w, "pre_vals": pre, "params": rate}
            new, sums = matrix.deliver_on_pre(lambda w, i, _, r: (w * r, w * i), spikes, **options)
            return new.sum() + (sums * x).sum()

        return w, jax.grad(total, range(4))(w, (x > 0).astype(float), x, 0.5)

    check_emulated(*looped(gradients, matrix.data, eighths(1, 2, 20)))

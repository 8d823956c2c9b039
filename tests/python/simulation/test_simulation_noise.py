"""Poisson counts and normal draws, against SciPy's quantiles of the same random words."""

import hashlib

import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats
from simulation_support import LOOPS, assert_equal

from ranvier import simulation as sim
from ranvier.simulation import _draws

SEED, START, SIZE, STEPS = 2**40 + 7, 2**32 - 2, 20_000, 10
MEANS = np.array([0, 1e-3, 0.2, 2.32, 10, 10.001, 50, 1e6], np.float32).repeat(SIZE // 8)


def words(step, stream):
    """As the manual defines them."""
    key = threefry_2x32(np.array([SEED % 2**32, SEED >> 32], "u4"), np.array([stream, 0], "u4"))
    counters = np.stack([np.full(SIZE, step % 2**32), np.arange(SIZE)]).astype("u4")
    return np.asarray(threefry_2x32(key ^ np.array([0, step >> 32], "u4"), counters), np.int64)


def normal_quantile(word):
    return stats.norm.isf((word % 2**31 + 0.5) / 2**32) * np.where(word >> 31, -1, 1)


def draw(scan, means=2.32):
    bound = float(np.max(means))

    @jax.jit
    def loop(means):
        def step(clock, _):
            counts = sim.poisson(SEED, clock, SIZE, means, stream=5, at_most=bound)
            return clock.tick(), (counts, sim.normal(SEED, clock, SIZE, stream=5))

        return scan(step, sim.Clock.at(START), length=STEPS)[1]

    return jax.tree.map(np.asarray, loop(means))


@pytest.fixture(scope="module")
def drawn():
    return draw(LOOPS["fused"])


def test_both_loops_draw_the_same_bits_for_ever(drawn):
    assert_equal(draw(LOOPS["scan"]), drawn)
    assert hashlib.sha256(np.stack(drawn).tobytes()).hexdigest()[:16] == "cde1453addb8f796"


@pytest.mark.slow
def test_any_traced_rate_in_both_loops_and_modes():
    counts = draw(LOOPS["fused"], MEANS)
    assert_equal(
        counts[0][0], np.asarray(sim.poisson(SEED, sim.Clock.at(START), SIZE, MEANS, stream=5))
    )
    with jax.enable_x64():
        for scan in LOOPS.values():
            assert_equal(draw(scan, MEANS), counts)


@pytest.mark.gpu
@pytest.mark.parametrize("loop", LOOPS)
def test_a_gpu_draws_what_the_cpu_does(loop):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = draw(LOOPS["scan"], MEANS)
    assert_equal(draw(LOOPS[loop], MEANS), expected)


def test_draws_are_quantiles_of_the_documented_words(drawn):
    for step in (0, 2):
        first, second = words(START + step, 5)
        np.testing.assert_allclose(drawn[1][step], normal_quantile(second), atol=1e-5)
        assert (drawn[0][step] != stats.poisson.isf((first | 1) / 2**32, 2.32)).sum() <= 1


def test_counts_are_not_capped_and_are_independent(drawn):
    counts, error = drawn[0], 5 / np.sqrt(drawn[0].size)
    assert abs(counts.mean() - 2.32) < error * 2.32**0.5
    assert abs(counts.var() - 2.32) < error * (2.32 + 2 * 2.32**2) ** 0.5
    others = [np.roll(counts, lag, axis) for lag, axis in [(1, 0), (1, 1), (32, 1)]] + [drawn[1]]
    for other in others:
        assert abs(np.corrcoef(counts.ravel(), other.ravel())[0, 1]) < error


def test_the_tails_of_the_normal():
    word = np.concatenate([2 ** np.arange(31), 2**31 - 2 ** np.arange(31), [0, 2**31, 2**32 - 1]])
    draws = jax.jit(lambda word: _draws.Draws().normal(word))(word.astype("u4"))
    np.testing.assert_allclose(draws, normal_quantile(word), atol=1e-5)


def test_every_rate_has_its_distribution():
    counts = np.asarray(sim.poisson(SEED, sim.Clock.at(START), SIZE, MEANS, stream=5))
    word = words(START, 5)[0]
    level = np.where(MEANS > 10, stats.norm.sf(normal_quantile(word)), (word | 1) / 2**32)
    slack = np.where(MEANS > 10, 5e-5, 1e-6)
    assert (stats.poisson.sf(counts, MEANS.astype(float)) <= level + slack).all()
    assert (stats.poisson.sf(counts - 1, MEANS.astype(float)) >= level - slack).all()
    assert hashlib.sha256(counts.tobytes()).hexdigest()[:16] == "e11de551a9418bed"


def test_a_part_of_the_neurons_draws_its_own_numbers(drawn):
    @jax.jit
    def part(seed, clock, ids, stream, mean):
        counts = sim.poisson(seed, clock, ids, mean, stream=stream, at_most=2.5)
        return counts, sim.normal(seed, clock, ids, stream=stream)

    ids, means = np.array([19_999, 3, 77]), np.full(3, 2.32)
    key = np.array([SEED >> 32, SEED % 2**32], "u4")
    counts, draws = part(key, sim.Clock.at(START + 4), ids, 5, means)
    np.testing.assert_array_equal(counts, drawn[0][4, ids])
    np.testing.assert_array_equal(draws, drawn[1][4, ids])
    assert (part(key, sim.Clock.at(START + 4), ids, 6, means)[1] != draws).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mean": -1}, "mean is -1"),
        ({"mean": [1, np.nan, 1]}, r"mean\[1\] is nan"),
        ({"mean": 1e300}, "mean is inf"),
        ({"mean": 3, "at_most": 2}, "mean is 3"),
        ({"mean": np.ones(4)}, r"mean has shape \(4,\)"),
        ({"mean": "1"}, "mean has type"),
        ({"neurons": [0, -1]}, r"neurons\[1\] is -1"),
        ({"stream": 2**32}, "is 4294967296"),
        ({"clock": 5}, "expected a Clock"),
        ({"seed": 0.5}, "seed is 0.5"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        sim.poisson(**{"seed": 0, "clock": sim.Clock.at(), "neurons": 3, "mean": 1} | changes)


def test_a_traced_count_is_not_taken_for_one_neuron():
    with pytest.raises(ValueError, match="Make the count static"):
        jax.jit(lambda count: sim.normal(0, sim.Clock.at(), count))(5)


def test_populations_with_known_means_get_the_counts_of_traced_ones():
    means = np.repeat(np.float32([2.3, 0, 0.1, 40]), [3000, 1, 2500, 3000])

    def draw(means):
        return sim.poisson(7, sim.Clock.at(3), len(means), means)

    np.testing.assert_array_equal(draw(means), jax.jit(draw)(means))

"""`by_distance`, against every pair and the manual's definition of its draws."""

import numpy as np
import pytest

import ranvier as rv
from ranvier._matrices.generated import spatial


def mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def uniform(seed, i, j):
    return (mix((mix(seed) + (i * 2**32 + j + 1) * 0x9E3779B97F4A7C15) % 2**64) >> 11) / 2**53


def falling(distance):
    return np.exp(-distance / 0.3)


@pytest.mark.parametrize("period", [None, 1.0, (1.0, 2.0)])
@pytest.mark.parametrize("at_once", [50, 1 << 22])
def test_against_every_pair(period, at_once, monkeypatch):
    monkeypatch.setattr(spatial, "_PAIRS_AT_ONCE", at_once)
    random = np.random.default_rng(0)
    pre, post = random.random((40, 2)) - 0.5, random.random((50, 2)) - 0.5
    options = {"weight": lambda d: 1 + d, "delay": lambda d: 1 + (d * 10).astype(int)}
    W = rv.random.by_distance(
        pre, post, falling, radius=0.4, seed=7, period=period, self_connections=False, **options
    )
    gaps = np.abs(pre[:, None] - post)
    distances = np.hypot(*(gaps if period is None else np.minimum(gaps, period - gaps)).T).T
    draws = np.array([[uniform(7, i, j) for j in range(50)] for i in range(40)])
    is_synapse = (draws < falling(distances)) & (distances <= 0.4) & ~np.eye(40, 50, dtype=bool)
    np.testing.assert_array_equal(W.indices, is_synapse.nonzero()[1])
    np.testing.assert_allclose(W.todense(), np.where(is_synapse, 1 + distances, 0), rtol=1e-6)
    np.testing.assert_array_equal(W.columns["delay"], options["delay"](distances[is_synapse]))


def test_degrees_are_binomial_on_both_sides():
    line = np.zeros(600)
    dense = np.asarray(rv.random.by_distance(line, line, 0.3, radius=0, seed=0).todense())
    assert abs(dense.mean() - 0.3) < 0.003
    np.testing.assert_allclose([dense.sum(axis).var() for axis in (0, 1)], 126, rtol=0.2)


@pytest.mark.parametrize("sides", [(0, 3), (3, 0)])
def test_an_empty_side(sides):
    W = rv.random.by_distance(*map(np.zeros, sides), 1, radius=1, seed=0, delay=1)
    assert (W.shape, W.nse) == (sides, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": np.ones((3, 2))}, "2 coordinates, and post 1"),
        ({"post": [0, np.nan]}, r"post\[1\] is"),
        ({"prob": lambda d: 2 - d}, "prob is 2.0 at the distance 0.0"),
        ({"radius": -1}, "radius is -1"),
        ({"period": 0}, "period is 0"),
        ({"delay": [1, 2]}, "'delay' has shape"),
    ],
)
def test_refusals(changes, message):
    usual = {"pre": [0, 1], "post": [0, 1], "prob": 1, "radius": 5, "seed": 0}
    with pytest.raises(ValueError, match=message):
        rv.random.by_distance(**usual | changes)

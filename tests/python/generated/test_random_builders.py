"""ranvier.random: its rules, its distributions and its refusals."""

import collections
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import ranvier
from ranvier import JITCScalarR, random
from ranvier._matrices.generated.engine import build_rows

FIVE_SIGMA = 2 * stats.norm.sf(5)


def counts(matrix):
    """How often each pair is stored."""
    dense, indices = np.zeros(matrix.shape, int), np.asarray(matrix.indices)
    lengths = np.diff(matrix.indptr) if indices.ndim == 1 else [indices.shape[1]] * len(indices)
    rows = np.repeat(np.arange(len(lengths)), np.asarray(lengths, int))
    np.add.at(
        dense.T if type(matrix) is ranvier.FixedNumPerPost else dense, (rows, indices.ravel()), 1
    )
    return dense


@pytest.mark.parametrize("shape", [(40, 40), (30, 70), (70, 30)])
@pytest.mark.parametrize("self_connections", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_counts_are_exact(shape, self_connections, repeats):
    options = {"seed": 3, "self_connections": self_connections, "repeats": repeats}
    for build, cls, axis, count in [
        (random.fixed_fan_out, ranvier.FixedNumPerPre, 1, 29),
        (random.fixed_fan_in, ranvier.FixedNumPerPost, 0, 29),
        (random.fixed_total, ranvier.CSR, None, 1560),
    ]:
        matrix = build(shape, count, **options)
        dense = counts(matrix)
        assert type(matrix) is cls and np.all(dense.sum(axis) == count)
        assert (dense.max() > 1) == repeats and dense.diagonal().any() == self_connections


def test_by_probability_stores_the_generated_matrix():
    expected = JITCScalarR((1.0, 0.3, -7), shape=(50, 1300)).tocsr()
    dense = counts(expected)
    np.testing.assert_array_equal(counts(random.by_probability((50, 1300), 0.3, seed=-7)), dense)
    np.fill_diagonal(dense, 0)
    matrix = random.by_probability((50, 1300), 0.3, seed=-7, self_connections=False)
    np.testing.assert_array_equal(counts(matrix), dense)


def test_each_function_passes_on_its_rule_and_its_whole_seed():
    for rule, build in enumerate(
        [random.fixed_fan_out, random.fixed_fan_in, random.fixed_total], 1
    ):
        expected = build_rows(rule, 9, 8, 0, 5, 2**63 + 1, True, False).indices
        np.testing.assert_array_equal(np.ravel(build((9, 8), 5, seed=2**63 + 1).indices), expected)


@pytest.mark.parametrize("count", [2, 4])
def test_every_subset_is_equally_likely(count):
    rows = np.asarray(random.fixed_fan_out((6000, 6), count, seed=1).indices)
    seen = collections.Counter(map(tuple, rows.tolist()))
    assert seen.keys() == set(itertools.combinations(range(6), count))
    assert stats.chisquare(list(seen.values())).pvalue > FIVE_SIGMA


@pytest.mark.parametrize("repeats", [False, True])
def test_sparse_rows_are_uniform(repeats):
    indices = np.ravel(random.fixed_fan_out((20000, 3000), 10, seed=1, repeats=repeats).indices)
    assert stats.chisquare(np.bincount(indices, minlength=3000)).pvalue > FIVE_SIGMA
    wide = np.ravel(random.fixed_fan_in((3 * 2**29, 2000), 10, seed=1, repeats=repeats).indices)
    assert stats.chisquare(np.bincount(wide % 3)).pvalue > FIVE_SIGMA


@pytest.mark.parametrize(("count", "repeats"), [(30000, False), (90000, False), (90000, True)])
def test_a_total_is_shared_fairly(count, repeats):
    rows, cols = 6000, 20
    degrees = np.diff(random.fixed_total((rows, cols), count, seed=1, repeats=repeats).indptr)
    law = stats.binom(count, 1 / rows) if repeats else stats.hypergeom(rows * cols, cols, count)
    assert abs(degrees.var() / law.var() - 1) < 5 * np.sqrt(2.1 / rows)


def test_a_row_without_its_own_column_gets_a_smaller_share():
    total = 90000
    matrix = random.fixed_total((3, 2), total, seed=1, self_connections=False, repeats=True)
    assert (
        stats.chisquare(np.diff(matrix.indptr), np.array([1, 1, 2]) * total / 4).pvalue > FIVE_SIGMA
    )


def test_weights():
    shared = random.fixed_total((5, 6), 7, seed=jax.random.key(0), weight=2)
    np.testing.assert_array_equal(np.ones(5) @ shared, 2 * counts(shared).sum(0))
    each = random.fixed_fan_in((5, 6), 2, seed=0, weight=np.ones)
    assert each.data.shape == (6, 2) and each.data.dtype == np.float32


def test_empty_and_enormous_shapes():
    assert random.fixed_fan_out((0, 0), 3, seed=0).indices.shape == (0, 3)
    assert random.fixed_fan_in((4, 5), 0, seed=0).nse == 0
    assert random.by_probability((4, 0), 0.5, seed=0).nse == 0
    assert random.fixed_total((1000, 2**31 - 1), 50, seed=0).nse == 50


@pytest.mark.parametrize(
    ("build", "shape", "amount", "options", "error", "message"),
    [
        (random.fixed_fan_out, (5, 5), 5, {"self_connections": False}, ValueError, "5 of 4"),
        (random.fixed_fan_in, (3, 9), 4, {}, ValueError, "4 of 3 partners"),
        (random.fixed_fan_out, (3, 0), 1, {"repeats": True}, ValueError, "1 of 0"),
        (random.fixed_total, (3, 3), 7, {"self_connections": False}, ValueError, "7 of 6 pairs"),
        (random.fixed_total, (3, 3), -1, {}, ValueError, "count is -1"),
        (random.fixed_fan_out, (3, 3), 2**64 + 1, {}, ValueError, "count is"),
        (random.fixed_fan_out, (3, 3), 2.0, {}, TypeError, "integer"),
        (random.fixed_fan_out, (2**30, 2**30), 2**29, {}, MemoryError, "generated matrix"),
        (random.fixed_total, (2**20, 2**20), 2**31, {}, OverflowError, "64-bit"),
        (random.by_probability, (2**31, 3), 0.5, {}, ValueError, "each side"),
        (random.by_probability, (3, 3), np.nan, {}, ValueError, "probability"),
        (random.by_probability, (3, 3), 1, {"weight": np.ones(2)}, ValueError, "one weight"),
    ],
)
def test_refusals(build, shape, amount, options, error, message):
    with pytest.raises(error, match=message):
        build(shape, amount, seed=0, **options)


def test_a_traced_seed_is_refused():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda seed: random.fixed_total((3, 3), 2, seed=seed))(1)

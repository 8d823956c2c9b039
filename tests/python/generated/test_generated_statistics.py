"""The distribution of generated matrices. Bounds are five standard deviations."""

import numpy as np
import pytest
from scipy import sparse, stats

from ranvier._matrices.generated.engine import export_rows

FIVE_SIGMA = 2 * stats.norm.sf(5)
WIDEST = 2**31 - 1


def drawn(rows, cols, prob, seed=1, kind=0):
    generator = [seed % 2**32, seed >> 32, np.float32(prob).view(np.uint32)]
    indptr, indices, draws = export_rows(generator, rows, cols, kind)
    data = draws if kind else np.ones(len(indices), np.int8)
    return sparse.csr_array((data, indices, indptr), (rows, cols))


def assert_binomial(count, trials, prob):
    assert np.all(np.abs(count - trials * prob) <= 5 * np.sqrt(trials * prob * (1 - prob)))


@pytest.mark.parametrize(
    ("rows", "cols", "prob"),
    [
        *((2000, 2000, p) for p in (0, 1e-3, 0.3, 0.49999997, 0.5, 0.7, 0.9, 0.99, 0.99999, 1)),
        (10**6, 1, 0.3),
        (10**6, 300, 1e-4),
        (3, WIDEST, 2e-4),
        (10**4, WIDEST, 1e-7),
        (10**6, WIDEST, 1e-11),
        (2 * 10**6, WIDEST, 2e-14),
        (10**5, WIDEST, 1e-20),
        (10**5, WIDEST, 1e-45),
    ],
)
def test_density(rows, cols, prob):
    assert_binomial(drawn(rows, cols, prob).nnz, rows * cols, float(np.float32(prob)))


@pytest.mark.parametrize(("rows", "cols", "prob"), [(2000, 20000, 0.1), (20000, 10**6, 1e-4)])
def test_degrees_are_binomial_on_both_axes(rows, cols, prob):
    matrix = drawn(rows, cols, prob)
    in_degrees = np.bincount(matrix.indices, minlength=cols)
    for degrees, trials in ((np.diff(matrix.indptr), cols), (in_degrees, rows)):
        law = stats.binom(trials, prob)
        spread = np.sqrt((2 + law.stats("k")) / len(degrees))
        assert abs(degrees.var() / law.var() - 1) < 5 * spread


@pytest.mark.parametrize("prob", [0.1, 0.5, 0.9])
def test_no_correlation_at_any_lag_or_between_seeds(prob):
    def spectrum(seed):
        centred = (drawn(128, 4200, prob, seed).toarray() - prob) / np.sqrt(prob * (1 - prob))
        return np.fft.rfft2(centred) / centred.size**0.25

    first = spectrum(0)
    for seed in (0, 1, 2**32):
        scores = np.fft.irfft2(first * spectrum(seed).conj()).ravel()[1 if seed == 0 else 0 :]
        assert np.abs(scores).max() < stats.norm.isf(FIVE_SIGMA / 2 / len(scores))


def test_gaps_are_geometric():
    gaps = np.diff(drawn(1, 10**7, 0.2).indices)
    expected = len(gaps) * np.append(stats.geom.pmf(np.arange(1, 40), 0.2), stats.geom.sf(39, 0.2))
    assert stats.chisquare(np.bincount(np.minimum(gaps, 40))[1:], expected).pvalue > FIVE_SIGMA


@pytest.mark.parametrize("prob", [1e-6, 1e-10])
def test_every_column_bit_is_fair_in_a_very_sparse_matrix(prob):
    columns = drawn(int(1e-4 / prob), WIDEST, prob).indices
    assert_binomial(np.array([(columns >> bit & 1).sum() for bit in range(31)]), len(columns), 0.5)


@pytest.mark.parametrize(("kind", "law"), [(2, stats.uniform), (3, stats.norm)])
def test_weights_follow_their_law_and_nothing_else(kind, law):
    matrix = drawn(500, 10000, 0.1, kind=kind)
    draws = matrix.data.astype(float)
    assert stats.kstest(draws, law.cdf, method="asymp").pvalue > FIVE_SIGMA
    assert_binomial((draws > law.isf(1e-3)).sum(), len(draws), 1e-3)
    for other in (draws[:-1], np.diff(matrix.indices) % 10000):
        assert abs(np.corrcoef(draws[1:], other)[0, 1]) < 5 / np.sqrt(len(draws))
    np.testing.assert_array_equal(matrix.indices, drawn(500, 10000, 0.1).indices)


def test_the_shape_only_crops():
    large, small = drawn(50, 3000, 0.3, kind=3), drawn(33, 1100, 0.3, kind=3)
    np.testing.assert_array_equal(large.toarray()[:33, :1100], small.toarray())

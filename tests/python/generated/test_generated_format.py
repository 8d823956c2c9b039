"""Users store seeds, so these digests and the definition in docs/generated.md never change."""

import hashlib
import itertools

import jax
import numpy as np
import pytest

from ranvier._matrices.generated.engine import build_rows, export_rows
from ranvier._product import plain_generated as plain
from ranvier._product import plain_random

SHARED, UNIFORM, NORMAL = 0, 2, 3
WIDEST = 2**31 - 1
SEED = 0x9E3779B97F4A7C15


def generator(prob):
    return np.array([SEED % 2**32, SEED >> 32, np.float32(prob).view(np.uint32)], np.uint32)


def digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


MATRICES = {
    (3, 1100, 1.0): "c823ba11d5143d02",
    (9, 3000, 0.99): "d5039c6f2e36b507",
    (9, 3000, 0.5): "61111c77e49521aa",
    (500, 4000, 0.02): "46e3c2eff2bcf94c",
    (40, 5000, 0.3): "4882149e808ab9ab",
    (5000, 300, 0.003): "b9225d15d2932040",
    (30, 10**7, 1e-4): "c5777fda6cb90628",
    (300, WIDEST, 1e-8): "c0eadb494df47c7b",
    (10**6, WIDEST, 2e-14): "2ebbdefb3eee3669",
}


@pytest.mark.parametrize(("rows", "cols", "prob"), list(MATRICES))
def test_golden_matrices(rows, cols, prob):
    uniform = export_rows(generator(prob), rows, cols, UNIFORM)
    normal = export_rows(generator(prob), rows, cols, NORMAL)
    assert len(normal.indices) > 20
    assert digest(*uniform, *normal) == MATRICES[rows, cols, prob]


# The rule, the shape, the probability and the count.
REQUESTS = {
    (0, 300, 200, 0.2, 0): "bdaaa37ab05dde0f",
    (1, 300, 200, 0, 20): "ae5d925989fcc107",
    (1, 300, 200, 0, 170): "cedc700220c821e4",
    (1, 30, 90000, 0, 600): "7fbfeae9c49900b8",
    (2, 300, 200, 0, 20): "86457cf9b4d6d275",
    (3, 300, 200, 0, 5000): "836a733d3856a3ea",
    (3, 300, 200, 0, 50000): "929ba27aefea7268",
}


@pytest.mark.parametrize("fields", REQUESTS)
def test_golden_builders(fields):
    options = itertools.product([True, False], [False, True] if fields[0] else [False])
    built = [build_rows(*fields, SEED, *option) for option in options]
    assert digest(*itertools.chain(*built)) == REQUESTS[fields]


# The manual's definition, in Python's unbounded integers.


def words(*counter):
    for block in itertools.count():
        x, low, high = (block, *counter), SEED % 2**32, SEED >> 32
        for _ in range(10):
            a, b = divmod(x[0] * 0xD2511F53, 2**32), divmod(x[2] * 0xCD9E8D57, 2**32)
            x = b[0] ^ x[1] ^ low, b[1], a[0] ^ x[3] ^ high, a[1]
            low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
        yield from x


def curve(word, terms_of):
    zeros, total = 32 - word.bit_length(), 0
    for term in terms_of(zeros).tolist()[::-1]:
        total = term - (total * ((word << zeros + 1) % 2**32) >> 32)
    return zeros, total


def lg(word):
    zeros, total = curve(word, lambda _: plain_random._LOG_TERMS)
    return (zeros << 27) + (total >> 4)


def normal(word):
    size = curve((2 * word + 1) % 2**32, plain_random._NORMAL_TERMS.__getitem__)[1] >> 8 | 1
    return (-size if word >> 31 else size) / 2**21


def gap_function(prob):
    bits = int(np.float32(prob).view(np.uint32))
    e, m = 127 - (bits >> 23), (bits << 8 | 1 << 31) % 2**32
    if e == 0:
        return e, lambda *_: 0
    series = 0
    for n in range(28, 0, -1):
        series = 1549082005 // n + (series * (m >> e - 1) >> 32)
    rate, point = (lg(2**32 - m), 27) if e == 1 else (series * m >> 32, 29 + e)
    zeros = 32 - rate.bit_length()
    scale, point = (2**63 - 1) // (rate << zeros), point + zeros
    cell = max(point - 44, 0)
    fine = min(cell, 31)

    def gap(w0, w1, w2):
        cells = lg(w0 | 1) * scale >> 90 + cell - point
        return (cells << cell) + (w2 >> 32 - (cell - fine) << 31) + (w1 >> 32 - fine)

    return e, gap


def defined_row(row, cols, prob):
    e, gap = gap_function(prob)
    width = 2 ** min(8 + e, 31)
    for chunk, begin in enumerate(range(0, cols, width)):
        column = begin - 1
        for *gap_words, word in zip(*(words(chunk, row, s) for s in range(4)), strict=True):
            column += 1 + gap(*gap_words)
            if column >= min(begin + width, cols):
                break
            yield column, (word >> 8) / 2**24, normal(word)


@pytest.mark.parametrize(("rows", "cols", "prob"), list(MATRICES)[::2])
def test_matrices_follow_the_manual(rows, cols, prob):
    indptr, indices, uniform = export_rows(generator(prob), rows, cols, UNIFORM)
    draws = export_rows(generator(prob), rows, cols, NORMAL).draws
    row = int(np.flatnonzero(np.diff(indptr))[-1])
    span = slice(indptr[row], indptr[row + 1])
    native = zip(indices[span], uniform[span], draws[span], strict=True)
    assert list(native) == list(defined_row(row, cols, prob))


@pytest.mark.parametrize("count", [0, 1, 7, 150, 190])
@pytest.mark.parametrize("cols", [200, 40000])
def test_fixed_fan_out_follows_the_manual(cols, count):
    row, choices, chosen = 2, cols - 1, set()
    complement = count > choices // 2
    products = (divmod(word * choices, 2**32) for word in words(0, row, 17))
    values = (high for high, low in products if low >= 2**32 % choices)
    while len(chosen) < (choices - count if complement else count):
        chosen.add(next(values))
    expected = sorted(set(range(choices)) - chosen if complement else chosen)
    built = build_rows(1, 3, cols, 0, count, SEED, False, False)
    assert built.indices[row * count :].tolist() == [j + (j >= row) for j in expected]


@pytest.mark.parametrize(
    ("kind", "cols", "probs"),
    [
        (NORMAL, 1300, [0, 1e-30, 0.004, 0.3, 0.5, 0.9, 1]),
        (UNIFORM, 400000, [1e-5, 1e-4, 2e-4]),
        pytest.param(SHARED, 33, [-0.0, 0.1, 0.999], marks=pytest.mark.slow),
    ],
)
def test_plain_jax_gives_the_native_bits(kind, cols, probs):
    for prob in probs:
        built = export_rows(generator(prob), 5, cols, kind)
        pattern, draws = map(np.asarray, plain.dense_draws(generator(prob), 5, cols, kind))
        np.testing.assert_array_equal(pattern.sum(axis=1), np.diff(built.indptr))
        np.testing.assert_array_equal(np.nonzero(pattern)[1], built.indices)
        np.testing.assert_array_equal(draws[pattern], 0 if kind == SHARED else built.draws)
        assert not draws[~pattern].any()
    for bad in (-0.1, 1.5, np.nan):
        assert np.isnan(plain.dense_draws(generator(bad), 5, cols, kind)[1]).all()


def test_plain_jax_takes_the_defined_steps_where_no_dense_matrix_fits():
    random = np.random.default_rng(0)
    samples = random.integers(2**32, size=(3, 60)) >> random.integers(33, size=(3, 60))
    samples[0] = 2**32 - 1 - samples[0]
    steps = jax.jit(lambda bits, words: plain._steps(plain._law(bits), words))
    for prob in [*np.geomspace(2.0**-76, 1e-4, 60), 1 - 2.0**-24]:
        gap = gap_function(prob)[1]
        expected = [min(gap(*triple), WIDEST) + 1 for triple in samples.T.tolist()]
        assert steps(generator(prob)[2], samples.astype(np.uint32)).tolist() == expected

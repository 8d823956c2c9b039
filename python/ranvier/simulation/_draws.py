"""From a random word to a normal draw or a Poisson count, with the same bits under any compiler.

Users store seeds, so no result here may ever change. There are only integer operations, and float32
sums, products and comparisons. Each product passes through an integer operation, so that no
compiler can merge it into an FMA or regroup it.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

F32, U32 = np.float32, np.uint32

# Means up to this are inverted term by term.
SMALL_MEAN = 10.0
_LEAST_TERM = 2.0**-34

# Least-squares fits, lowest power first: -log(1 - y) / y for y up to 1/2; and w / (t r) in
# r = (t + 1)**-0.5, where w is the normal quantile of a two-sided tail of exp(-t), for t up to 23.
# fmt: off
_LOG = (
    0.99999964, 0.50005156, 0.33160388, 0.2739802, 0.033374123, 0.78737354, -1.0704203, 1.1717057,
)
_QUANTILE = (
    1.4170904, -0.09987363, -0.82898307, 2.3028207, -3.6563537,
    3.9716392, -2.7923558, 1.1440027, -0.20467362,
)
# fmt: on

_bits = functools.partial(lax.bitcast_convert_type, new_dtype=U32)
_float = functools.partial(lax.bitcast_convert_type, new_dtype=F32)


class Draws:
    """The algorithms. They share one traced mask, which a fused loop keeps in one register."""

    def __init__(self) -> None:
        self._mask = lax.bitwise_not(U32(1))

    def _times(self, a: Any, b: Any) -> jax.Array:
        return _float(lax.bitwise_and(_bits(lax.mul(a, b)), self._mask))

    def _polynomial(self, coefficients: Sequence[float], x: jax.Array) -> jax.Array:
        """By Estrin's scheme, whose chain of dependent operations is short."""
        terms: list[Any] = [F32(c) for c in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            odd_one = terms[-1:] if len(terms) % 2 else []
            terms = [*(lax.add(self._times(x, high), low) for low, high in pairs), *odd_one]
            x = self._times(x, x)
        return terms[0]

    def _rsqrt(self, x: jax.Array) -> jax.Array:
        """By Newton's method, from a guess that halves the exponent."""
        root, half = _float(U32(0x5F375A86) - (_bits(x) >> U32(1))), self._times(x, F32(0.5))
        for _ in range(3):
            root = self._times(root, F32(1.5) - self._times(self._times(half, root), root))
        return root

    def normal(self, word: jax.Array) -> jax.Array:
        """The top bit is the sign, and the others are the tail's probability."""
        times = self._times
        tail = _bits(((word << U32(1)) | U32(1)).astype(F32))
        octaves = (np.int32(158) - (tail >> U32(23)).astype(np.int32)).astype(F32)
        y = F32(1) - _float(tail & U32(0x007FFFFF) | U32(0x3F000000))
        t = times(octaves, F32(math.log(2))) + times(y, self._polynomial(_LOG, y))
        r = self._rsqrt(t + F32(1))
        size = times(times(t, r), self._polynomial(_QUANTILE, r))
        return _float(_bits(size) ^ word & U32(1 << 31))

    def small_count(self, word: jax.Array, mean: jax.Array, most: float) -> jax.Array:
        """The number of k >= 1 for which P(count >= k) is above the word, as a share of 2**32.

        Negligible terms are dropped, so the bound `most` on the mean changes no count.
        """
        least, zero = lax.abs(F32(_LEAST_TERM)), lax.full_like(mean, 0)
        series = [lax.select(mean > least, mean, zero)]
        for k in range(2, _term_count(most) + 1):
            term = self._times(series[-1], self._times(mean, F32(1 / k)))
            series.append(lax.select(lax.gt(term, least), term, zero))
        tails = list(itertools.accumulate(reversed(series), lax.add))
        unit = self._times(tails[-1] + F32(1), F32(2.0**-32))
        level = self._times((word | U32(1)).astype(F32), unit)
        above = [lax.convert_element_type(lax.lt(level, tail), np.int32) for tail in tails]
        sums = (functools.reduce(lax.add, above[k::4]) for k in range(min(4, len(above))))
        return functools.reduce(lax.add, sums).astype(F32)

    def large_count(self, word: jax.Array, mean: jax.Array) -> jax.Array:
        """By the Cornish-Fisher expansion of the quantile, in powers of mean**-0.5."""
        times, polynomial = self._times, self._polynomial
        w, r = self.normal(word), self._rsqrt(mean)
        square = times(w, w)
        rest = times(r, polynomial((-8 / 405, 7 / 810, 1 / 270), square))
        rest = times(r, rest + times(w, polynomial((-1 / 36, -1 / 72), square)))
        change = times(w, times(mean, r)) + (polynomial((1 / 3, 1 / 6), square) + rest)
        whole = lax.floor(mean)
        count = whole + lax.floor((mean - whole) + change)
        return lax.select(count > 0, count, lax.full_like(count, 0))


def _term_count(mean: float) -> int:
    """How many terms of the series of exp(mean) may matter, after the first."""
    count, term = 1, mean
    while (term := term * mean / (count + 1)) > 0.99 * _LEAST_TERM:
        count += 1
    return count


def as_changing(mean: jax.Array, word: jax.Array) -> jax.Array:
    """`mean`, seeming to depend on `word`. Else a loop would store each term for each neuron."""
    return _float(_bits(mean) | word & U32(0))

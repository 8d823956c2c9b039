"""What the operators must give, in NumPy and float64, from their definitions in the manual.

Nothing here calls the engine or JAX.
"""

import math
import statistics
from typing import Any

import numpy as np

from ranvier._product.plain_random import _LOG_TERMS

_LOW = np.uint64(2**32 - 1)


class WrongResultError(Exception):
    """A result is not what its reference says."""


def error_of(got: Any, expected: Any, tolerance: float, name: str = "the result") -> float:
    """The largest difference over the largest expected value. Raises above `tolerance`."""
    got, expected = np.asarray(got).astype(np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape:
        raise WrongResultError(f"{name} has the shape {got.shape}; expected {expected.shape}")
    differences, size = np.abs(got - expected), np.abs(expected).max()
    wrong = ~(differences <= tolerance * size)  # NaN is wrong too.
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongResultError(
            f"{name} differs in {wrong.sum():,} of {wrong.size:,} places: at {list(first)} it is "
            f"{got[first]:.7g}, and should be {expected[first]:.7g}"
        )
    return float(differences.max() / size) if size else 0.0


def _random_words(seed: int, count: int, chunk: int, rows: np.ndarray, stream: int) -> np.ndarray:
    """`word(k, chunk, row, stream)` of docs/generated.md, by row and k. `count` is 4 n."""
    counter = np.broadcast_arrays(np.arange(count // 4), chunk, rows[:, None], stream)
    a, b, c, d = (part.astype(np.uint64) for part in counter)
    for turn in range(10):
        low_key = np.uint64((seed + turn * 0x9E3779B9) % 2**32)
        high_key = np.uint64((seed // 2**32 + turn * 0xBB67AE85) % 2**32)
        first: Any = a * np.uint64(0xD2511F53)
        second: Any = c * np.uint64(0xCD9E8D57)
        a, b = (second >> 32) ^ b ^ low_key, second & _LOW
        c, d = (first >> 32) ^ d ^ high_key, first & _LOW
    return np.stack([a, b, c, d], -1).reshape(len(rows), count)


def _minus_log2(words: np.ndarray) -> np.ndarray:
    """`lg` of docs/generated.md."""
    zeros = (32 - np.frexp(words.astype(np.float64))[1]).astype(np.uint64)
    fraction, curve = words << (zeros + 1) & _LOW, np.zeros_like(words)
    for term in _LOG_TERMS[::-1]:
        curve = np.uint64(term) - (fraction * curve >> 32)
    return (zeros << 27) + (curve >> 4)


def _gaps(words: np.ndarray, probability: float) -> np.ndarray:
    fraction, power = math.frexp(np.float32(probability))
    mantissa, exponent, series = int(fraction * 2**32), 1 - power, 0
    for n in range(28, 0, -1):
        series = 1549082005 // n + (series * (mantissa >> exponent - 1) >> 32)
    rate = series * mantissa >> 32
    zeros = 32 - rate.bit_length()
    scale = np.uint64((2**63 - 1) // (rate << zeros))
    return (_minus_log2(words | 1) * scale >> 61 - exponent - zeros).astype(np.int64)


def generated_entries(
    seed: int, probability: float, rows: np.ndarray, cols: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of some rows of a generated matrix: their rows, columns and random words."""
    if not 0.001 <= probability < 0.5:
        raise ValueError(
            f"The reference covers probabilities from 0.001 to 0.5, not {probability}."
        )
    width = 2 ** (9 - math.frexp(np.float32(probability))[1])
    count = 1024  # A chunk has at most 512 entries on average, give or take 23.
    found = []
    for chunk, first in enumerate(range(0, cols, width)):
        gaps = _gaps(_random_words(seed, count, chunk, rows, 0), probability)
        places = first + np.cumsum(gaps + 1, axis=1) - 1
        inside = places < min(first + width, cols)
        words = _random_words(seed, count, chunk, rows, 3)
        found.append((rows[inside.nonzero()[0]], places[inside], words[inside]))
    sources, targets, words = map(np.concatenate, zip(*found, strict=True))
    return sources, targets, words


def uniform_draws(words: np.ndarray) -> np.ndarray:
    return (words >> 8) / 2**24


def normal_draws(words: np.ndarray) -> np.ndarray:
    """The exact quantiles, which the format's own are within 1e-5 of."""
    tails = ((2 * words + 1) & _LOW) / 2**33
    sizes = -np.vectorize(statistics.NormalDist().inv_cdf, otypes=[float])(tails)
    return np.where(words >= 2**31, -sizes, sizes)


def follow_coba(targets: np.ndarray, start: Any, spikes: np.ndarray) -> np.ndarray:
    """The last voltages of a COBA network that starts so. Raises unless it fires these `spikes`.

    The network is chaotic, so two right simulations soon differ. This one therefore judges each
    step's spikes by its own voltages, and then goes on with the given ones.
    """
    v, ge, gi, refractory = (np.asarray(x, np.float64) for x in start[:4])
    arrived, neurons = np.asarray(start[4]), len(v)
    for step, fired in enumerate(spikes):
        sources = np.flatnonzero(arrived)
        excites = sources < neurons * 4 // 5
        excited = np.bincount(targets[sources[excites]].ravel(), minlength=neurons)
        inhibited = np.bincount(targets[sources[~excites]].ravel(), minlength=neurons)
        ge, gi = ge * math.exp(-0.02) + 0.6 * excited, gi * math.exp(-0.01) + 6.7 * inhibited
        v = np.where(refractory > 0, v, v + 0.005 * (-40 - v - ge * v + gi * (-80 - v)))
        # Within 0.001 mV of the threshold, rounding to float32 may decide.
        if (wrong := (fired != (v >= -50)) & (np.abs(v + 50) > 1e-3)).any():
            neuron = wrong.argmax()
            raise WrongResultError(
                f"in step {step}, neuron {neuron} {'fires' if fired[neuron] else 'is silent'} at "
                f"{v[neuron]:.3f} mV, and the threshold is -50"
            )
        v, refractory, arrived = np.where(fired, -60, v), np.where(fired, 50, refractory - 1), fired
    return v


def verify_coba(matrices: tuple[Any, Any], first: Any, last: Any, spikes: Any) -> float:
    """Raises unless what `coba.record` gave follows the definition. Gives the voltages' error."""
    targets = np.concatenate([matrix.indices for matrix in matrices])
    v = follow_coba(targets, first, np.asarray(spikes))
    return error_of(last.v, v, 1e-5, "the last voltage")

"""Generated matrices in plain JAX, bit for bit those of include/ranvier/core/generated.h.

This serves the `jax_raw` backend and platforms without native kernels. It needs no 64-bit type,
and memory for the whole dense matrix.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ranvier._product.plain_random import (
    U32,
    minus_log2,
    mul_high,
    normal_draw,
    philox,
    uniform_draw,
)
from ranvier._product.spec import WeightKind

_DRAWS = {WeightKind.UNIFORM: uniform_draw, WeightKind.NORMAL: normal_draw}
_ONE = 0x3F800000  # The bits of the float32 1.
_LEAST_PROBABILITY = (127 - 76) << 23
_LONGEST_GAP = 0x7FFFFFFF
_BLOCKS = 8  # Drawn for each row in one pass.


class _Law(NamedTuple):
    scale: jax.Array
    shift: jax.Array
    fine_bits: jax.Array
    extra_bits: jax.Array
    chunk_bits: jax.Array


def _reciprocal(divisor: jax.Array) -> jax.Array:
    """(2**63 - 1) // divisor, by long division. The divisor's top bit is set."""

    def step(rest: jax.Array, bit: jax.Array) -> tuple[jax.Array, jax.Array]:
        doubled = (rest << 1) | 1
        fits = (rest >> 31 != 0) | (doubled >= divisor)
        return jnp.where(fits, doubled - divisor, doubled), fits.astype(U32) << bit

    bits = jnp.arange(32, dtype=U32)
    return lax.scan(step, (divisor & 0) | 0x7FFFFFFF, bits, reverse=True)[1].sum(dtype=U32)


def _law(bits: jax.Array) -> _Law:
    exponent, mantissa = 127 - (bits >> 23), (bits << 8) | U32(1 << 31)
    p = jnp.where(exponent > 32, 0, mantissa >> ((exponent - 1) & 31))
    terms = 1549082005 // jnp.arange(28, 0, -1, dtype=U32)
    series = lax.scan(lambda total, term: (term + mul_high(total, p), None), p & 0, terms)[0]
    rate = jnp.where(exponent > 1, mul_high(series, mantissa), minus_log2(-mantissa))
    zeros = lax.clz(rate)
    point = jnp.where(exponent > 1, 29 + exponent, 27) + zeros
    cell_bits = jnp.maximum(point, 44) - 44
    fine_bits = jnp.minimum(cell_bits, 31)
    return _Law(
        scale=jnp.where(exponent == 0, 0, _reciprocal(rate << zeros)),
        shift=58 + cell_bits - point,
        fine_bits=fine_bits,
        extra_bits=cell_bits - fine_bits,
        chunk_bits=jnp.minimum(8 + exponent, 31),
    )


def _top_bits(word: jax.Array, count: jax.Array) -> jax.Array:
    return jnp.where(count == 0, 0, word >> ((32 - count) & 31))


def _steps(law: _Law, words: jax.Array) -> jax.Array:
    cells = mul_high(minus_log2(words[0] | 1), law.scale) >> law.shift
    start = jnp.minimum(cells, U32(1 << 31) >> law.fine_bits) << law.fine_bits
    gaps = jnp.minimum(start | _top_bits(words[1], law.fine_bits), _LONGEST_GAP)
    return jnp.where(_top_bits(words[2], law.extra_bits) == 0, gaps, _LONGEST_GAP) + 1


def _words(seed: jax.Array, first_row: jax.Array, chunk: jax.Array, block: jax.Array) -> jax.Array:
    """The next words of each row, with the axes (stream, row, entry)."""
    row = first_row + jnp.arange(len(chunk), dtype=U32)
    counter = jnp.broadcast_arrays(
        (block[:, None] + jnp.arange(_BLOCKS, dtype=U32)[None])[None],
        chunk[None, :, None],
        row[None, :, None],
        jnp.arange(4, dtype=U32)[:, None, None],
    )
    return jnp.moveaxis(philox(seed, jnp.stack(counter)), 0, -1).reshape(4, len(row), -1)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def dense_draws(
    generator: jax.Array, rows: int, cols: int, kind: WeightKind
) -> tuple[jax.Array, jax.Array]:
    """The bool pattern and the float32 draws of a generated matrix, both `(rows, cols)`.

    `generator` is three uint32: the seed's low and high word, and the float32 probability. A
    shard's has two more, its first row and column. Draws are 0 where there is no entry, and for a
    shared weight. Plain JAX cannot raise, so a probability outside [0, 1] gives a full pattern and
    draws of NaN.
    """
    if rows == 0 or cols == 0:
        return jnp.zeros((rows, cols), bool), jnp.zeros((rows, cols), jnp.float32)
    bits = generator[2]
    law = _law(jnp.clip(bits, _LEAST_PROBABILITY, _ONE))
    has_entries = (bits >= _LEAST_PROBABILITY) & (bits <= _ONE)
    first_row, first_col = generator[3:] if len(generator) == 5 else (bits & 0, bits & 0)
    last = jnp.minimum(first_col + cols, _LONGEST_GAP)
    chunks = jnp.where(has_entries, ((last - 1) >> law.chunk_bits) + 1, 0)

    def advance(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        chunk, block, column, pattern, draws = state
        words = _words(generator[:2], first_row, chunk, block)
        begin = chunk << law.chunk_bits
        end = jnp.where(chunk < chunks, jnp.minimum(begin + (1 << law.chunk_bits), last), 0)
        column = jnp.where(block == 0, begin - 1, column)
        columns = column[:, None] + jnp.cumsum(_steps(law, words), axis=1, dtype=U32)
        inside = jnp.cumsum(columns >= end[:, None], axis=1) == 0
        own = jnp.where(inside & (columns >= first_col), columns - first_col, cols)
        places = jnp.arange(rows)[:, None], own.astype(jnp.int32)
        pattern = pattern.at[places].set(True, mode="drop")
        if kind in _DRAWS:
            draws = draws.at[places].set(_DRAWS[kind](words[3]), mode="drop")
        goes_on = inside[:, -1]
        chunk = jnp.where(goes_on, chunk, jnp.minimum(chunk + 1, chunks))
        return chunk, jnp.where(goes_on, block + _BLOCKS, 0), columns[:, -1], pattern, draws

    is_bad = (bits > _ONE) & (bits != U32(1 << 31))
    start = jnp.broadcast_to(bits & 0, (rows,))
    pattern = jnp.broadcast_to(is_bad, (rows, cols))
    draws = jnp.where(pattern, jnp.float32(jnp.nan), 0)
    first: tuple[jax.Array, ...] = (
        start + (first_col >> law.chunk_bits),
        start,
        start,
        pattern,
        draws,
    )
    *_, pattern, draws = lax.while_loop(lambda state: jnp.any(state[0] < chunks), advance, first)
    return pattern, draws

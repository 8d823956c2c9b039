"""Products in plain JAX, for any platform. Time and memory follow the synapses, not the spikes.

Compiled JAX cannot raise, so bad structure makes the whole result NaN, as on a GPU.
"""

import functools

import jax
import jax.numpy as jnp

from ranvier._product.spec import Arrays, Format, Primitive, Reading, Spec, WeightKind
from ranvier._runtime.arguments import Array


def is_event(x: Array) -> Array:
    """As the engine's `is_event`. Floats are judged by their bits: XLA flushes subnormals."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x if x.dtype == bool else x != 0
    return jax.lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}") << 1 != 0


def clip(values: Array, bounds: Array) -> Array:
    return jnp.minimum(jnp.maximum(values, bounds[..., :1]), bounds[..., 1:])


def rows_of_entries(indptr: Array, entries: int) -> Array:
    """The row of each entry of a compressed matrix."""
    starts = jnp.zeros(entries, jnp.int32).at[indptr[1:-1]].add(1, mode="drop")
    return jnp.cumsum(starts, dtype=jnp.int32)


def _within(array: Array, limit: int) -> Array:
    below = True if limit > jnp.iinfo(array.dtype).max else array < limit
    return jnp.all((array >= 0) & below)


def _read(spec: Spec, array: Array, reading: Reading, neurons: int) -> Array:
    """What each element counts as, (neurons, batch)."""
    array = array if spec.batch_last else array.T
    if reading == Reading.BITS:
        index = jnp.arange(neurons, dtype=jnp.uint32)
        array = (array[index // 32] >> (index % 32)[:, None]) & 1
    elif reading == Reading.BATCH_BITS:
        index = jnp.arange(spec.batch, dtype=jnp.uint32)
        array = (array[:, index // 32] >> (index % 32)) & 1
    elif reading == Reading.EVENTS:
        array = is_event(array)
    return array.astype(spec.sum_dtype)


def _entries(spec: Spec, arrays: Arrays) -> tuple[Array, Array, Array]:
    """Each entry's row and column, and whether the structure is sound."""
    if spec.format in (Format.DENSE, Format.GENERATED):
        row, col = jnp.indices((spec.rows, spec.cols)).reshape(2, spec.rows * spec.cols)
        return row, col, jnp.array(True)
    col = arrays["indices"]
    block = spec.cols // spec.slots
    sound = _within(col, block)
    if spec.format == Format.COMPRESSED:
        indptr = arrays["indptr"].astype(int)
        row = rows_of_entries(indptr, spec.entries)
        sound &= (indptr[0] == 0) & (indptr[-1] == spec.entries) & jnp.all(jnp.diff(indptr) >= 0)
    elif spec.format == Format.FIXED:
        row = jnp.repeat(jnp.arange(spec.rows), spec.entries // max(spec.rows, 1))
    else:
        row = arrays["row_indices"]
        sound &= _within(row, spec.rows)
    if "delays" in arrays:
        delays, (shortest, longest) = arrays["delays"], spec.delay_range
        sound &= _within(delays, longest + 1) & jnp.all(delays >= shortest)
        slot = arrays["step"].astype(int) % spec.slots + delays.astype(int)
        col = slot % spec.slots * block + col.astype(int)
    if "permutation" in arrays:
        sound &= _within(arrays["permutation"], spec.places or spec.entries)
    return row.astype(int), col.astype(int), sound


def _weights(spec: Spec, arrays: Arrays) -> tuple[Array, Array | bool]:
    """Each entry's weight, and whether the entry exists; both broadcast to (entries, batch)."""
    weights = arrays["weights"].astype(spec.sum_dtype)
    if spec.format == Format.GENERATED:
        from ranvier._product.plain_generated import dense_draws

        exists, draws = dense_draws(arrays["generator"], spec.rows, spec.cols, spec.weight_kind)
        # Under a shared weight the draws are zeros, or NaN for a bad probability.
        scale = 1 if spec.weight_kind == WeightKind.SHARED else weights[1]
        weights = weights[0] + scale * draws.ravel()
        return weights[:, None], exists.reshape(-1, 1) != 0
    if "permutation" in arrays and spec.weight_kind == WeightKind.PER_SYNAPSE:
        weights = weights[arrays["permutation"]]
    return weights[:, None], True


def _listed(spec: Spec, arrays: Arrays) -> tuple[Array, Array]:
    """Which rows the active list lets through, and whether it is sound."""
    ids, count = arrays["active_rows"], arrays["active_count"]
    used = jnp.arange(spec.rows) < count
    listed = jnp.zeros(spec.rows, bool).at[ids].max(used) | (count == 0)
    return listed, _within(count, spec.rows + 1) & _within(jnp.where(used, ids, 0), spec.rows)


def _matrix_product(spec: Spec, arrays: Arrays, x: Array | None, y: Array | None) -> Array:
    matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
    if x is not None and y is not None:
        return matmul(x, y.T).ravel()
    weights = arrays["weights"].astype(spec.sum_dtype).reshape(spec.rows, spec.cols)
    return matmul(weights, y) if y is not None else matmul(x.T, weights).T  # type: ignore[union-attr]


def _sums(spec: Spec, arrays: Arrays) -> tuple[Array, Array | bool]:
    """The sums, (entries,) or (neurons, batch), and whether the structure is sound."""
    x = y = None
    sound: Array | bool = True
    if "by_row" in arrays:
        x = _read(spec, arrays["by_row"], spec.row_reading, spec.rows)
        if "active_rows" in arrays and spec.rows > 0:
            listed, sound = _listed(spec, arrays)
            x = jnp.where(listed[:, None], x, 0)
    if "by_col" in arrays:
        y = _read(spec, arrays["by_col"], spec.col_reading, spec.cols)
    sides = [(x, spec.row_reading), (y, spec.col_reading)]
    if spec.format == Format.DENSE and all(v is None or r == Reading.VALUES for v, r in sides):
        return _matrix_product(spec, arrays, x, y), sound
    row, col, structure_is_sound = _entries(spec, arrays)
    terms, live = _weights(spec, arrays) if "weights" in arrays else (jnp.ones(()), True)
    for (vectors, reading), index in zip(sides, (row, col), strict=True):
        if vectors is not None:
            empty = jnp.zeros((index.size, spec.batch), spec.sum_dtype)
            factors = vectors[index] if len(vectors) else empty
            terms = terms * factors
            live = live if reading == Reading.VALUES else live & (factors != 0)
    terms = jnp.where(live, terms, 0).astype(spec.sum_dtype)
    if spec.primitive == Primitive.PER_SYNAPSE:
        sums = terms.sum(1)
        if "permutation" in arrays:
            sums = jnp.zeros_like(sums).at[arrays["permutation"]].add(sums)
    elif spec.primitive == Primitive.PUSH:
        sums = jax.ops.segment_sum(terms, col, spec.cols)
    else:
        sums = jax.ops.segment_sum(terms, row, spec.rows)
    return sums, sound & structure_is_sound


def _one_group(spec: Spec, arrays: Arrays) -> Array:
    sums, sound = _sums(spec, arrays)
    sums = sums if spec.batch_last else sums.T
    if "initial" in arrays:
        initial = arrays["initial"].astype(spec.sum_dtype)
        sums = jnp.where(sums == 0, initial, initial + sums)  # An untouched -0 keeps its sign.
    result = jnp.where(sound, sums, jnp.nan).astype(spec.dtype)
    return clip(result, arrays["bounds"]) if "bounds" in arrays else result


def product(spec: Spec, arrays: Arrays) -> Array:
    axes = {name: None if len(array) == 1 else 0 for name, array in arrays.items()}
    arrays = {name: array[0] if len(array) == 1 else array for name, array in arrays.items()}
    one_group = functools.partial(_one_group, spec)
    return jax.vmap(one_group, in_axes=(axes,), axis_size=spec.groups)(arrays)

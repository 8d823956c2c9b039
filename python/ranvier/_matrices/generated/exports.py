"""The entries of a generated matrix, as a dense array or as compressed rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from ranvier._matrices.generated import engine
from ranvier._matrices.generated.generator import refuse_bad
from ranvier._product import reorder
from ranvier._product.spec import Connectivity, WeightKind
from ranvier._product.structure import offset_dtype
from ranvier._runtime import backends, cuda, native, trials
from ranvier._runtime.arguments import Array, as_array, is_traced
from ranvier._runtime.primitive import KernelPrimitive

_MAX_DENSE = 2**48  # Beyond any memory, and low enough that XLA's byte counts do not overflow.


def _results(generator: Any, *, shape: tuple[int, int], kind: WeightKind, **_: Any) -> list[Any]:
    dtypes = [np.bool_] if kind == WeightKind.SHARED else [np.bool_, np.float32]
    return [jax.ShapeDtypeStruct((*generator.shape[:-1], *shape), dtype) for dtype in dtypes]


def _trace(
    platform: Any, generator: Array, *, shape: tuple[int, int], kind: WeightKind, backend: Any
) -> Sequence[Array]:
    results = _results(generator, shape=shape, kind=kind)
    if 0 in results[0].shape:
        return [jnp.zeros(result.shape, result.dtype) for result in results]
    if backends.runs_natively(platform, backend):
        if platform == "cuda":
            cuda.prepare_generated_dense(kind, generator.size // 3, *shape)
        call = native.ffi_call(platform, "generated_dense", results)
        return call(generator, weight_kind=np.array([kind], np.int64))
    from ranvier._product.plain_generated import dense_draws

    each = jnp.vectorize(lambda g: dense_draws(g, *shape, kind), signature="(g)->(m,n),(m,n)")
    return each(generator)[: len(results)]


def _batch(args: Sequence[Array], axes: Sequence[int], **params: Any) -> tuple[Any, list[int]]:
    results = _dense_p.bind(jnp.moveaxis(args[0], axes[0], 0), **params)
    return results, [0] * len(results)


# From generators to their patterns and draws (src/xla/generated_call.h).
_dense_p = KernelPrimitive("ranvier_generated_dense")
_dense_p.def_outputs(_results)
batching.primitive_batchers[_dense_p] = _batch
backends.register(_dense_p, _trace)


def weights_of(coefficients: Array, draws: Array | None) -> Array:
    """a + b u, or a alone, in the type in which the kernels compute it."""
    wide = coefficients.astype(jnp.promote_types(coefficients.dtype, np.float32))
    return wide[0] if draws is None else wide[0] + wide[1] * draws.astype(wide.dtype)


@functools.partial(jax.jit, static_argnames=("kind", "flipped", "backend"), inline=True)
def dense(
    conn: Connectivity, coefficients: Array, *, kind: WeightKind, flipped: bool, backend: str | None
) -> Array:
    """The generator's rows as the array's rows, or as its columns if `flipped`."""
    backends.check(backend)
    shape = conn.rows, conn.cols
    if conn.rows * conn.cols > _MAX_DENSE:
        raise MemoryError(f"todense: an array of {shape} cannot fit in memory; try tocsr.")
    draw = functools.partial(_dense_p.bind, shape=shape, kind=kind, backend=backend)
    pattern, *draws = trials.split(draw, [conn.generator], name="todense")
    weights = jnp.where(pattern, weights_of(coefficients, draws[0] if draws else None), 0)
    weights = refuse_bad(conn.generator, weights).astype(coefficients.dtype)
    return weights.T if flipped else weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class JITCStructure:
    """The entries of a generated matrix in CSR order, from `prepare_structure`."""

    indptr: Array
    indices: Array
    draws: Array | None  #: Each entry's u, unless the weight is shared.
    kind: WeightKind = dataclasses.field(metadata={"static": True})
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    @property
    def nnz(self) -> int:
        return self.indices.size


def structure(where: str, conn: Connectivity, kind: WeightKind, flipped: bool) -> JITCStructure:
    if is_traced(conn.generator):
        raise ValueError(
            f"{where}: prob or seed is traced, so the number of entries is unknown. Call "
            "prepare_structure() outside jit and vmap, and pass its result in."
        )
    shape = conn.rows, conn.cols
    offset_dtype(where, int(conn.rows * conn.cols * float(conn.generator.view(np.float32)[2])))
    indptr, indices, draws = engine.export_rows(conn.generator, *shape, kind)
    is_shared = kind == WeightKind.SHARED
    if flipped:
        sources = np.repeat(np.arange(conn.rows, dtype=np.int32), np.diff(indptr))
        indptr, order = reorder.sort_by_key(indices, conn.cols)
        indices, draws, shape = sources[order], draws if is_shared else draws[order], shape[::-1]
    indptr = indptr.astype(offset_dtype(where, indices.size))
    stored = JITCStructure(indptr, indices, None if is_shared else draws, kind, shape)  # type: ignore[arg-type]
    return jax.tree.map(as_array, stored)

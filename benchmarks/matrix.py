"""The benchmarks' matrix and events."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from benchmarks.harness import on_gpu


def sizes() -> tuple[int, int]:
    """The side of the square matrix, and the entries in each row."""
    return (100_000, 1000) if on_gpu() else (20_000, 500)


@functools.cache
def _arrays() -> tuple[jax.Array, jax.Array]:
    side, length = sizes()
    random = np.random.default_rng(0)
    indices = np.sort(random.integers(side, size=(side, length), dtype=np.int32), axis=1)
    return jnp.asarray(random.random((side, length), np.float32)), jnp.asarray(indices)


def csr(library: Any) -> Any:
    side, length = sizes()
    weights, indices = _arrays()
    indptr = jnp.arange(side + 1, dtype=np.int32) * length
    return library.CSR((weights.ravel(), indices.ravel(), indptr), shape=(side, side))


def fixed(library: Any) -> Any:
    side, _ = sizes()
    return library.FixedNumPerPre(_arrays(), shape=(side, side))


@functools.cache
def reference() -> scipy.sparse.csr_array:
    """The matrix in float64, with its entries in the same order."""
    side, length = sizes()
    weights, indices = (np.ravel(array) for array in _arrays())
    arrays = weights.astype(np.float64), indices, np.arange(side + 1, dtype=np.int32) * length
    return scipy.sparse.csr_array(arrays, shape=(side, side))


def pushed(x: np.ndarray, w: scipy.sparse.csr_array) -> np.ndarray:
    """`x @ w` by SciPy, which then skips the zeros of x."""
    product = scipy.sparse.csr_array(np.atleast_2d(x)) @ w
    return product.toarray().reshape(*x.shape[:-1], -1)


def events(activity: float, *shape: int) -> jax.Array:
    """Independent spikes; the first axis is time."""
    return jnp.asarray(np.random.default_rng(1).random(shape, np.float32) < activity)


def values(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(2).standard_normal(shape, np.float32))

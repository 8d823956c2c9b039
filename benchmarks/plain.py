"""The workloads' matrices in plain JAX, which stands in where the peer is not installed."""

import dataclasses
import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["data", "pairs", "cols", "indptr"],
    meta_fields=["shape", "form"],
)
@dataclasses.dataclass(frozen=True)
class Matrix:
    """`form` is "BCOO" or "CSR". On a GPU, the second runs cuSPARSE."""

    data: jax.Array
    pairs: jax.Array
    cols: jax.Array
    indptr: jax.Array
    shape: tuple[int, int]
    form: str

    def _times(self, x: jax.Array, transpose: bool) -> jax.Array:
        if self.form == "BCOO":
            matrix = sparse.BCOO((self.data, self.pairs), shape=self.shape)
            return (x.T @ matrix).T if transpose else matrix @ x
        arrays = self.data, self.cols, self.indptr
        if not transpose and jax.default_backend() == "cpu":
            return sparse.BCSR(arrays, shape=self.shape) @ x  # Only this has a CPU kernel.
        multiply = sparse.csr_matvec if x.ndim == 1 else sparse.csr_matmat
        return multiply(sparse.CSR(arrays, shape=self.shape), x, transpose=transpose)

    def __matmul__(self, x: jax.Array) -> jax.Array:
        return self._times(x, transpose=False)

    def __rmatmul__(self, x: jax.Array) -> jax.Array:
        return self._times(x.T, transpose=True).T

    def with_data(self, data: jax.Array) -> Self:
        return dataclasses.replace(self, data=data)

    def build_weight_indices(self) -> Self:
        return self

    def update_on_pre(self, by_row: jax.Array, by_col: jax.Array, *bounds: Any) -> Self:
        changes = by_row[self.pairs[:, 0]] * by_col[self.cols]
        return self.with_data(jnp.clip(self.data + changes, *bounds))

    update_on_post = update_on_pre


@dataclasses.dataclass(frozen=True)
class Library:
    """The names of Ranvier that the workloads use."""

    form: str

    def BinaryArray(self, x: jax.Array) -> jax.Array:
        return x.astype(np.float32)

    def CSR(self, arrays: tuple[Any, ...], shape: tuple[int, int]) -> Matrix:
        data, cols, indptr = arrays
        rows = np.repeat(np.arange(shape[0], dtype=np.int32), np.diff(indptr))
        return Matrix(data, jnp.stack([rows, cols], 1), cols, indptr, shape, self.form)

    def FixedNumPerPre(self, arrays: tuple[Any, ...], shape: tuple[int, int]) -> Matrix:
        data, cols = arrays
        indptr = jnp.arange(shape[0] + 1, dtype=np.int32) * cols.shape[1]
        return self.CSR((jnp.broadcast_to(data, cols.shape).ravel(), cols.ravel(), indptr), shape)


SPARSE = {f"sparse.{form}": Library(form) for form in ("BCOO", "CSR")}


def for_pushes() -> dict[str, Library]:
    """On a CPU, both forms compute `x @ W` by the same scatter."""
    return SPARSE if jax.default_backend() == "gpu" else {"sparse.BCOO": SPARSE["sparse.BCOO"]}


def steps_for(entries: float, at_most: int) -> int:
    """Plain JAX reads all its `entries` in each step, so it gets only as many as take a moment."""
    budget = 5e9 if jax.default_backend() == "gpu" else 2e7
    return min(math.ceil(budget / entries), at_most)

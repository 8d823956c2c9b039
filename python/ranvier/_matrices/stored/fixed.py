"""Matrices in which every neuron of one side has the same number of connections."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices import slicing
from ranvier._matrices.stored import from_dense, rewiring
from ranvier._matrices.stored.matrix import StoredMatrix, unpack
from ranvier._product import structure
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import Array, is_traced
from ranvier._runtime.pytree import public_pytree


class FixedNumConn(StoredMatrix):
    """Base of FixedNumPerPre and FixedNumPerPost.

    Args:
        data: weights of the shape of `indices`, or one for all. A tuple `(data, indices)` also
            works.
        indices: (neurons, connections of each). They become int32.
        shape: (presynaptic, postsynaptic) neurons.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        precompute_weight_indices: as `build_weight_indices`.
        buffers: extra attributes; see `register_buffer`.
    """

    _adds_densely = False

    def __init__(
        self,
        data: Any,
        indices: Any = None,
        *,
        shape: tuple[int, int],
        backend: str | None = None,
        precompute_weight_indices: bool = False,
        buffers: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(shape=shape, buffers=buffers)
        where = type(self).__name__
        data, indices = unpack(where, ("data", "indices"), data, indices)
        wiring = Wiring(structure.fixed(where, indices, *self._sides()))
        self._store(data, wiring.indexed() if precompute_weight_indices else wiring, backend)

    @property
    def indices(self) -> Array:
        return self._conn.indices

    @property
    def num_pre(self) -> int:
        return self.shape[0]

    @property
    def num_post(self) -> int:
        return self.shape[1]

    @property
    def num_conn(self) -> int:
        return self.indices.shape[1]

    @classmethod
    def fromdense(
        cls, mat: Any, *, num_conn: int | None = None, backend: str | None = None
    ) -> Self:
        """The non-zero elements of `mat`.

        Neurons with fewer than `num_conn` are padded with zero weights at index 0. Without
        `num_conn`, all must have equally many.
        """
        where = f"{cls.__name__}.fromdense"
        dense, mask, unit = from_dense.dense_and_mask(where, mat, cls._flipped)
        xp: Any = jnp if is_traced(mask) else np
        counts = mask.sum(1)
        if xp is np:
            most = int(counts.max(initial=0))
            if (counts != most).any() if num_conn is None else num_conn < most:
                raise ValueError(
                    f"{where}: neurons have from {counts.min()} to {most} connections, and "
                    f"num_conn is {num_conn}. Pass num_conn={most} to pad them, or use CSR."
                )
            num_conn = most if num_conn is None else num_conn
        elif num_conn is None:
            raise ValueError(f"{where}: mat is traced, so num_conn must be given.")
        first = xp.argsort(~mask, axis=1, stable=True)[:, :num_conn]
        is_entry = np.arange(num_conn) < counts[:, None]
        indices = xp.where(is_entry, xp.pad(first, [(0, 0), (0, num_conn - first.shape[1])]), 0)
        data = from_dense.zero_unless(is_entry, dense[np.arange(len(dense))[:, None], indices])
        name = f"{where}: the count of connections"
        data = from_dense.refuse_if_traced(data, name, counts, num_conn, "num_conn")
        shape = dense.shape[::-1] if cls._flipped else dense.shape
        return cls(units.restore(data, unit), indices, shape=shape, backend=backend)

    def rewire(
        self, key: Any, pruned: Any, weight: Any = None, *, self_connections: bool = True
    ) -> tuple[Self, Array]:
        """Moves the synapses that `pruned` marks to other neurons. It works under `jit`.

        Each is drawn uniformly among the neurons that its own has no synapse with, so no pair
        repeats. Where there is none left, the synapse stays as it is. Columns keep their values.

        Args:
            key: a JAX random key.
            pruned: bools of the shape of `indices`.
            weight: of the new synapses: one for all, or an array of that shape. By default 0; a
                shared weight stays.
            self_connections: whether a new synapse may join neuron i to neuron i.

        Returns:
            The matrix, and bools that mark the slots with a new synapse.
        """
        return rewiring.rewire(self, key, pruned, weight, self_connections)

    def _transposed(self) -> Any:
        other = FixedNumPerPre if self._flipped else FixedNumPerPost
        return self._replace(other, shape=self.shape[::-1])


@public_pytree
class FixedNumPerPre(FixedNumConn):
    """Neuron i reaches `indices[i]`, (m, k): `spikes @ W` is event-driven."""

    def slice_rows(self, index: Any) -> "FixedNumPerPre":
        rows = slicing.positions(index, self.shape[0]).ravel()
        if is_traced(self.indices, rows):
            # A row that does not exist gets an index that every kernel refuses.
            indices = (
                self.indices.astype(int)
                .at[rows]
                .get(mode="fill", fill_value=-1, wrap_negative_indices=False)
            )
        else:
            indices = np.asarray(self.indices)[rows]
        conn = structure.fixed("slice_rows", indices, len(rows), self.shape[1])
        with jax.ensure_compile_time_eval():
            columns = jax.tree.map(lambda column: column[rows], self._columns)
        data = self.data if self.data.size == 1 else self.data[rows]
        return self._as(FixedNumPerPre, data, conn, columns)


@public_pytree
class FixedNumPerPost(FixedNumConn):
    """Neuron j is reached by `indices[j]`, (n, k): `W @ spikes` is event-driven."""

    _flipped = True

"""Spikes delivered into a ring of future time steps, with a delay for each synapse."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import as_operand, unwrap
from ranvier._matrices.events.unpacked import WeightedArray
from ranvier._product import reorder, structure
from ranvier._product.delays import check_delays, deliver
from ranvier._product.spec import Operand, Reading
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import (
    Array,
    Backend,
    Shape,
    as_array,
    check_shape,
    check_weights,
    is_traced,
    matrix_shape,
    split_array,
    weight_type,
)
from ranvier._runtime.pytree import public_pytree


def _rule(slots: int) -> str:
    return (
        f"a ring of {slots} slots holds delays from 1 to {slots - 1} steps. Lengthen the ring, or "
        "correct the delay."
    )


def _delays(where: str, delays: Any, entries: int, slots: int) -> Any:
    """One delay per entry. 0 would land in the slot being read, and `slots` on a nearer step."""
    return as_array(check_delays(where, delays, (entries,), slots - 1, _rule(slots)))


def csr_delay_deliver(
    ring: Any,
    events: Any,
    data: Any,
    indices: Any,
    indptr: Any,
    delays: Any,
    t: Any,
    *,
    shape: Shape,
    weighted: bool | None = None,
    backend: Backend = None,
) -> Any:
    """The ring, with this step's spikes added to the slots in which they will arrive.

    Each synapse p of a spiking neuron adds its weight to `ring[(t + delays[p]) % slots,
    indices[p]]`. Inside `scan` the ring is updated in place.

    Args:
        ring: (slots, n), in the unit of the product.
        events: (m,).
        data, indices, indptr, shape: an (m, n) CSR matrix.
        delays: whole steps, from 1 to slots - 1: one per synapse, or one for all. Traced delays
            are checked where a spike reads them, as traced indices are.
        t: the current step, an integer.
        weighted: whether the events' values count; by default, as their wrapper says.
    """
    where = "csr_delay_deliver"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape))
    if weighted is False and isinstance(events, WeightedArray):
        raise ValueError(
            f"{where}: weighted=False would drop the values of a WeightedArray. Leave it out, or "
            "pass a BinaryArray."
        )
    x = Operand(unwrap(events), Reading.NONZERO) if weighted else as_operand(events, Reading.EVENTS)
    plain, _ = split_array(ring)
    check_shape(where, "ring", plain, (None, conn.cols))
    slots = len(plain)
    if slots == 0:
        raise ValueError(f"{where}: the ring has no slots; it needs the longest delay plus one.")
    step = structure.integers(where, "t", t)
    check_shape(where, "t", step, (), (1,))
    step = step.reshape(()) if is_traced(step) else as_array(int(np.asarray(step).item()) % slots)
    delays = _delays(where, delays, conn.entries, slots)
    return deliver(
        where, conn, data, x, ring, delays=delays, step=step, longest=slots - 1, backend=backend
    )


def _arranged(data: Any, order: Any) -> Any:
    values = unwrap(data)
    check_weights("CSRDelayLayout", "data", values, order.shape)
    return values.reshape(1) if values.size == 1 else values[order]


@public_pytree
@dataclasses.dataclass(eq=False)
class CSRDelayLayout:
    """A CSR matrix whose rows are sorted by delay, so that their writes to the ring lie together.

    Make one with `build` or `CSR.delay_layout`. `data`, `indices` and `delays` are in the sorted
    order; `perm[k]` is the original number of entry k, and `delay_ptr[i, d]` the first entry of row
    i with a delay of at least d.
    """

    data: Any
    indices: Array
    indptr: Array
    delays: Array
    delay_ptr: Array
    perm: Array
    shape: Shape = dataclasses.field(kw_only=True)

    @classmethod
    def build(
        cls, data: Any, indices: Any, indptr: Any, delays: Any, *, n_slots: int, shape: Shape
    ) -> Self:
        """Sorts a CSR matrix for a ring of `n_slots` slots."""
        where = "CSRDelayLayout.build"
        conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape))
        cells, _ = matrix_shape(
            f"{where}: rows x n_slots", (conn.rows * operator.index(n_slots), 0)
        )
        delays = _delays(where, delays, conn.entries, n_slots)
        if is_traced(delays):
            fits = (delays >= 1) & (delays <= min(n_slots - 1, jnp.iinfo(delays.dtype).max))
            # No kernel accepts a delay of 0.
            delays = jnp.where(
                traced.require(f"{where}: delays", delays, fits, _rule(n_slots)), delays, 0
            )
        rows, cols = reorder.coordinates(conn)
        if is_traced(delays, rows):
            delays, cols = jnp.asarray(delays), jnp.asarray(cols)
        else:
            delays = np.asarray(delays)
        starts, perm = reorder.sort_by_key(rows * n_slots + delays.astype(np.int32), cells)
        arrays = (
            cols[perm],
            conn.indptr,
            delays[perm],
            starts[:-1].reshape(conn.rows, n_slots),
            perm,
        )
        return cls(_arranged(data, perm), *map(as_array, arrays), shape=(conn.rows, conn.cols))

    @property
    def n_slots(self) -> int:
        return self.delay_ptr.shape[1]

    @property
    def nse(self) -> int:
        return self.indices.size

    def with_data(self, data: Any) -> Self:
        """The layout with other weights, given in the original order."""
        return dataclasses.replace(self, data=_arranged(data, self.perm))

    def astype(self, dtype: Any) -> Self:
        """The layout with its weights converted to a floating-point type."""
        dtype = weight_type("CSRDelayLayout.astype", dtype, floats_only=True)
        return dataclasses.replace(self, data=self.data.astype(dtype))

    def original_data(self) -> Any:
        """The weights in the original order."""
        if self.data.size == 1:
            return self.data
        return units.linear(lambda data: jnp.empty_like(data).at[self.perm].set(data), self.data)

    def deliver(
        self,
        ring: Any,
        events: Any,
        t: Any,
        *,
        weighted: bool | None = None,
        backend: Backend = None,
    ) -> Any:
        """As `csr_delay_deliver`, into a ring of `n_slots` slots."""
        check_shape("CSRDelayLayout.deliver", "ring", unwrap(ring), (self.n_slots, self.shape[1]))
        arrays = (self.data, self.indices, self.indptr, self.delays)
        return csr_delay_deliver(
            ring, events, *arrays, t, shape=self.shape, weighted=weighted, backend=backend
        )

    def _child_names(self) -> tuple[str, ...]:
        return "data", "indices", "indptr", "delays", "delay_ptr", "perm"

    def tree_flatten(self) -> tuple[Sequence[Any], Shape]:
        return tuple(getattr(self, name) for name in self._child_names()), self.shape

    @classmethod
    def tree_unflatten(cls, shape: Shape, children: Sequence[Any]) -> Self:
        return cls(*children, shape=shape)


def csr_delay_deliver_layout(
    ring: Any,
    events: Any,
    layout: CSRDelayLayout,
    t: Any,
    *,
    weighted: bool | None = None,
    backend: Backend = None,
) -> Any:
    """`layout.deliver`, as a function."""
    if not isinstance(layout, CSRDelayLayout):
        raise TypeError(
            f"csr_delay_deliver_layout: layout is a {type(layout).__name__}; expected a "
            "CSRDelayLayout. Make one with CSR.delay_layout."
        )
    return layout.deliver(ring, events, t, weighted=weighted, backend=backend)

"""A stored matrix's structure, with the indexes that let events be followed from either side."""

import dataclasses
import functools
import hashlib
import weakref
from typing import Any

import jax
import numpy as np

from ranvier._product import reorder
from ranvier._product.spec import Connectivity, Format, Operand, Reading
from ranvier._runtime import backends
from ranvier._runtime.arguments import is_traced
from ranvier._runtime.errors import ShapeError

# To read a smaller matrix whole takes about as long as a call.
_LEAST_REPORTED_ENTRIES = 10_000


def _is_compiling() -> bool:
    """Under jit and scan, unlike under grad and vmap, even an operation on no tracer gives one."""
    return is_traced(jax.lax.iota(np.int32, 1))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Wiring:
    """Both indexes are compressed rows that read the weights of `conn`."""

    conn: Connectivity
    forward: Connectivity | None = None  # From its rows. Only coordinates need one.
    reverse: Connectivity | None = None  # From its columns.

    def index(self, from_rows: bool) -> Connectivity | None:
        if from_rows and self.conn.format != Format.COORDINATE:
            return self.conn
        index = self.forward if from_rows else self.reverse
        if index is not None and index.indices is None:  # Offsets into sorted coordinates.
            others = self.conn.indices if from_rows else self.conn.row_indices
            index = dataclasses.replace(index, indices=others)
        if index is not None and index.entries != self.conn.entries:
            raise ShapeError(
                f"A matrix has {self.conn.entries} entries, but its index has {index.entries}. "
                "Its arrays were cut or sharded; build the matrix again."
            )
        return index

    def build(self, from_rows: bool) -> Connectivity:
        """The index of that side. It is built once for each structure that is concrete."""
        if (index := self.index(from_rows)) is not None:
            return index
        built = {} if self.is_traced else _built.setdefault(self.conn, {})
        if from_rows not in built:
            rows, cols = reorder.coordinates(self.conn)
            sizes = (self.conn.rows, self.conn.cols)
            index = (
                reorder.compress(rows, cols, *sizes)
                if from_rows
                else reorder.compress(cols, rows, *sizes[::-1])
            )
            built[from_rows] = reorder.with_places_of(self.conn, index)
        return built[from_rows]

    def indexed(self) -> "Wiring":
        needs_forward = self.conn.format == Format.COORDINATE
        forward = self.forward or (self.build(True) if needs_forward else None)
        return Wiring(self.conn, forward, self.reverse or self.build(False))

    def route(self, on_rows: bool, x: Operand) -> tuple[Connectivity, bool]:
        """The connectivity to use for an operand on that side, and whether it is on its rows.

        Events take an index from their side, if there is one. For a concrete structure in a
        program that is being compiled, a missing one is built; it never joins the pytree. For a
        traced one that would take longer than to read it whole, and a warning says what to do.
        """
        is_concrete = not self.is_traced  # Also checks the shapes.
        if x.reading == Reading.VALUES or self.conn.format in (Format.DENSE, Format.GENERATED):
            return self.conn, on_rows
        index = self.index(on_rows)
        if index is None and is_concrete and _is_compiling():
            index = self.build(on_rows)
        elif index is None and self.conn.entries >= _LEAST_REPORTED_ENTRIES and _is_compiling():
            backends.say_once(
                f"A product or an update reads all {self.conn.entries:,} synapses of a matrix, "
                "silent or not: its indices are traced, and it has no index from the side of the "
                "spikes. Call build_weight_indices() on the matrix before it enters jit or a loop."
            )
        return (self.conn, on_rows) if index is None else (index, True)

    @property
    def is_traced(self) -> bool:
        return is_traced(*self.conn.arrays().values())

    def to_plain(self) -> dict[str, Any]:
        """The wiring as dicts, numbers and arrays: the form in which pickles hold it."""
        parts = {name: getattr(self, name) for name in ("conn", "forward", "reverse")}
        return {name: vars(c) | {"format": c.format.name} for name, c in parts.items() if c}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Wiring":
        parts = {name: c | {"format": Format[c["format"]]} for name, c in plain.items()}
        return cls(**{name: Connectivity(**fields) for name, fields in parts.items()})

    @functools.cached_property
    def digest(self) -> bytes:
        return digest_of(self)


def digest_of(arrays: Any) -> bytes:
    """Of a pytree's structure and contents."""
    leaves, tree = jax.tree.flatten(arrays)
    digest = hashlib.blake2b(repr(tree).encode())
    for leaf in leaves:
        digest.update(repr((leaf.shape, leaf.dtype)).encode())
        digest.update(np.ascontiguousarray(leaf).view(np.uint8).data)
    return digest.digest()


_built: weakref.WeakKeyDictionary[Connectivity, dict[bool, Connectivity]]
_built = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """A concrete wiring and its matrix's columns, as the static part of a pytree."""

    wiring: Wiring
    columns: Any

    @property
    def _contents(self) -> bytes:
        return self.wiring.digest + self.columns._digest

    def __hash__(self) -> int:
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._contents == other._contents

    def __repr__(self) -> str:
        return f"Static({self.wiring.digest[:6].hex()}{self.columns or ''})"

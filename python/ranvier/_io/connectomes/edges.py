"""From batches of named edges to one matrix."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes import extras, numbers, totals
from ranvier._io.connectomes import names as naming
from ranvier._io.connectomes.job import Connectome, Job, check_size
from ranvier._io.errors import Refusal

_LEAST = np.array([0, 0, *(10**zeros for zeros in range(1, 18))])  # By the number of digits.


class Batch(NamedTuple):
    """Names are numbered batch by batch, so that their text is never all in memory."""

    names: Any  # As written.
    ends: np.ndarray  # int32 (2, edges) into `names`.
    weights: numbers.Numbers | None
    places: Sequence[int]  # Each edge's line or row.
    marked: Sequence[int]  # The lines that start like a comment.
    extras: Sequence[Any] = ()  # The cells of the columns that `columns=` names.


def numbered(*columns: Any) -> tuple[Any, np.ndarray]:
    """The distinct values of some arrays, and the number of each element of them in turn."""
    values = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    encoded = pc.dictionary_encode(pa.chunked_array(values)).chunks
    return encoded[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in encoded])


def _as_integers(column: Any) -> Any:
    """Integers are numbered much faster than text. None unless they would be written the same."""
    if column.type == pa.int64():
        return column
    lengths = pc.binary_length(column).to_numpy()
    if lengths.max() > 18 or not pc.all(pc.ascii_is_decimal(column)).as_py():
        return None
    integers = column.cast(pa.int64())
    return integers if (integers.to_numpy() >= _LEAST[lengths]).all() else None


def batch(sides: Sequence[Any], weights: Any, places: Sequence[int], marked: Any = ()) -> Batch:
    """`sides` are the names of pre and of post."""
    integers = [_as_integers(column) for column in sides]
    is_text = any(column is None for column in integers)
    names, ends = numbered(*([side.cast(pa.string()) for side in sides] if is_text else integers))
    return Batch(names, ends.reshape(2, -1), weights, places, marked)


class Edges:
    """All of a file's edges, with `ends` into `names`."""

    def __init__(self, batches: list[Batch], job: Job, unit: str) -> None:
        """Empties `batches`, to free their memory. `unit` is what their places count."""
        if not batches:
            raise Refusal("it has no edges.")
        self._job, self._unit, self._places = job, unit, [each.places for each in batches]
        kind = pa.int64() if all(each.names.type == pa.int64() for each in batches) else pa.string()
        written, into_written = numbered(*(each.names.cast(kind) for each in batches))
        self.names, into_names = numbered(naming.spelled(written.cast(pa.string()), job))
        check_size(neurons=len(self.names))
        renumbered = np.split(into_names[into_written], np.cumsum([len(x.names) for x in batches]))
        self.ends = np.hstack([renumbered[i].take(each.ends) for i, each in enumerate(batches)])
        self.marked = [line for each in batches for line in each.marked]
        parts = [each.weights for each in batches if each.weights is not None]
        cells = list(zip(*(each.extras for each in batches), strict=True))
        batches.clear()
        self.weights = numbers.settle(parts, job) if parts else np.ones(self.ends.shape[1])
        self._cells = cells
        self.is_total = totals.find(self.ends, self.weights, self.names, job)  # By name.

    @functools.cached_property
    def places(self) -> np.ndarray:
        return np.concatenate(self._places)

    def connectome(self) -> Connectome:
        ends, weights, used = self.ends, self.weights, np.arange(len(self.names))
        kept: Any = slice(None)
        if self.is_total.any():
            kept = is_edge = ~self.is_total[ends].any(0)
            ends, weights, used = ends[:, is_edge], weights[is_edge], np.unique(ends[:, is_edge])

        def first_use(name: int) -> str:
            return f"{self._unit} {self.places[(self.ends == used[name]).any(0).argmax()]}"

        naming.check(self.names.take(used), first_use)
        in_order = used[naming.order(self.names.take(used))]
        ranks = np.zeros(len(self.names), np.int32)
        ranks[in_order] = np.arange(len(in_order))
        pre, post = ranks[ends]
        names = self.names.take(in_order).to_pylist()
        return self._job.result(pre, post, weights, names, extras=self._extras(kept))

    def _extras(self, kept: Any) -> dict[str, np.ndarray]:
        def where(at: int) -> str:
            return f"{self._unit} {self.places[kept][at]}"

        found = {}
        for name, parts in zip(self._job.extras, self._cells, strict=True):
            cells = pa.chunked_array([x for part in parts for x in getattr(part, "chunks", [part])])
            own = cells.filter(kept) if self.is_total.any() else cells
            found[name] = extras.settle(name, own, self._job, where)
        return found

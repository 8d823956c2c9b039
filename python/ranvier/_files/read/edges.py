"""From batches of named edges to one matrix."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._files.errors import Refusal, shown
from ranvier._files.read import names as naming
from ranvier._files.read import numbers
from ranvier._files.read.job import Connectome, Job, check_size
from ranvier._files.read.rows import COMMENT_MARKS, in_parallel, trimmed

_NUMBERED_AT_ONCE = 4_000_000  # By one thread.
_LEAST = np.array([0, 0, *(10**zeros for zeros in range(1, 18))])  # By the number of digits.


class Batch(NamedTuple):
    """Text is numbered batch by batch, so that it is never all in memory. Integers can wait."""

    names: Any  # As written.
    ends: (
        np.ndarray | None
    )  # int32 (2, edges) into `names`; None if that is all pre, then all post.
    weights: numbers.Numbers | None
    places: Sequence[int]  # Each edge's line or row.
    marked: np.ndarray | None = None  # The edges whose lines start like a comment.


def _joined(columns: Sequence[Any]) -> Any:
    return pa.chunked_array([c for column in columns for c in getattr(column, "chunks", [column])])


def numbered(*columns: Any) -> tuple[Any, np.ndarray]:
    """The distinct values of some arrays, and the number of each element of them in turn."""
    values = _joined(columns)
    if len(values) > _NUMBERED_AT_ONCE:
        starts = range(0, len(values), _NUMBERED_AT_ONCE)
        parts = list(in_parallel(numbered, (values.slice(i, _NUMBERED_AT_ONCE) for i in starts)))
        distinct, merged = _numbered(_joined([own for own, _ in parts]))
        ids, ends = np.empty(len(values), np.int32), np.cumsum([len(own) for own, _ in parts])
        for start, (_, own_ids), renumber in zip(
            starts, parts, np.split(merged, ends), strict=False
        ):
            renumber.take(own_ids, out=ids[start : start + len(own_ids)], mode="clip")
        return distinct, ids
    return _numbered(values)


def _numbered(values: Any) -> tuple[Any, np.ndarray]:
    encoded = pc.dictionary_encode(values).chunks
    return encoded[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in encoded])


def _as_integers(column: Any) -> Any:
    """Integers are numbered much faster than text. None unless they would be written the same."""
    if column.type == pa.int64():
        return column
    if column.type != pa.string() or not pc.all(pc.ascii_is_decimal(column)).as_py():
        return None
    lengths = pc.binary_length(column).to_numpy()
    if lengths.max() > 18:
        return None
    integers = column.cast(pa.int64())
    return integers if (integers.to_numpy() >= _LEAST[lengths]).all() else None


def batch(pre: Any, post: Any, weights: Any, places: Sequence[int], marked: Any = None) -> Batch:
    integers = [_as_integers(column) for column in (pre, post)]
    if all(column is not None for column in integers):
        return Batch(_joined(integers), None, weights, places, marked)
    names, ends = numbered(pre, post)
    return Batch(names, ends.reshape(2, -1), weights, places, marked)


class Edges:
    """All of a file's edges, with `ends` into `names`."""

    def __init__(self, batches: list[Batch], job: Job, unit: str) -> None:
        """Empties `batches`, to free their memory. `unit` is "line" or "row"."""
        if not batches:
            raise Refusal("it has a header, but no edges.")
        self._job, self._unit, self._places = job, unit, [each.places for each in batches]
        kind = batches[0].names.type
        kind = kind if all(each.names.type == kind for each in batches) else pa.string()
        written, into_written = numbered(*(each.names.cast(kind) for each in batches))
        self.names, into_names = numbered(naming.restored(trimmed(written.cast(pa.string()))))
        check_size(neurons=len(self.names))
        self.ends = np.empty((2, sum(map(len, self._places))), np.int32)
        self._marked = np.zeros(self.ends.shape[1], bool)
        parts = [each.weights for each in batches if each.weights is not None]
        start, name = 0, 0
        while batches:
            each = batches.pop(0)
            here = slice(start, start + len(each.places))
            renumber = into_names[into_written[name : name + len(each.names)]]
            self.ends[:, here] = (
                renumber.reshape(2, -1) if each.ends is None else renumber[each.ends]
            )
            if each.marked is not None:
                self._marked[here] = each.marked
            start, name = here.stop, name + len(each.names)
        self.weights = numbers.settle(parts, job) if parts else np.ones(start)

    def where(self, edge: Any) -> str:
        for places in self._places:
            if edge < len(places):
                break
            edge -= len(places)
        return f"{self._unit} {places[edge]}"

    def _first_use(self, name: int) -> str:
        return self.where((self.ends == name).any(0).argmax())

    def is_alone(self, edge: int, sides: Sequence[int] = (0, 1)) -> bool:
        """Whether no other edge has one of this edge's names."""
        own = self.ends[:, edge]
        return all((self.ends == own[s]).sum() == (own == own[s]).sum() for s in sides)

    def check_no_heading(self, pre: str, post: str) -> None:
        found = [pc.index(self.names, heading).as_py() for heading in (pre, post)]
        if min(found) >= 0 and (again := np.equal(self.ends.T, found).all(1)).any():
            raise Refusal(f"{self.where(again.argmax())} repeats the header. Delete it.")

    def _commented_out(self, first_side: int | None) -> np.ndarray:
        """Of lines such as `#3,a,1`, those that are comments. The other names decide."""
        marked, texts = self._marked, self.names.to_pylist()
        sure = set() if first_side is None else {*self.ends[1 - first_side, marked].tolist()}
        known = {texts[name] for name in sure | {*np.unique(self.ends[:, ~marked]).tolist()}}
        uses_marks = any(name.startswith(COMMENT_MARKS) for name in known)
        initials = self.ends[first_side or 0]
        is_comment = np.zeros(len(texts), bool)
        for name in np.unique(initials[marked]):
            text = texts[name]
            is_edited = text.lstrip("#%/") in known
            if first_side is not None and (text in known or uses_marks != is_edited):
                is_comment[name] = text not in known and is_edited
                continue
            raise Refusal(
                f"{self.where((marked & (initials == name)).argmax())} may be a comment, or an "
                f"edge of {shown(text)}. Put a space after the comment's mark, or the line's first "
                "cell in quotes."
            )
        return marked & is_comment[initials]

    def connectome(self, first_side: int | None = None) -> Connectome:
        """`first_side` is 0 if each line starts with its edge's pre, and 1 if with its post."""
        names, ends, weights = self.names, self.ends, self.weights
        naming.check(names, self._job, self._first_use)
        for side in (0, 1):
            name = names[ends[side, -1]].as_py()
            if re.match(naming.TOTAL, name) and len(weights) > 1 and self.is_alone(-1, [side]):
                raise Refusal(
                    f"{self.where(len(weights) - 1)}: {shown(name)} is a total. Delete it."
                )
        used = np.arange(len(names))
        if self._marked.any() and (skipped := self._commented_out(first_side)).any():
            self._job.doubts.append(
                f"{skipped.sum():,} lines, the first being {self.where(skipped.argmax())}, were "
                "skipped as edges that are commented out. A space after the mark confirms that."
            )
            ends, weights = ends[:, ~skipped], weights[~skipped]
            used = np.unique(ends)
        in_order = used[naming.order(names.take(used))]
        ranks = np.zeros(len(names), np.int32)
        ranks[in_order] = np.arange(len(in_order))
        for side in (0, 1):
            ends[side] = ranks[ends[side]]
        return self._job.result(ends[0], ends[1], weights, names.take(in_order).to_pylist())

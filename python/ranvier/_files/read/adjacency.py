"""Tables with a row for each presynaptic neuron and a column for each postsynaptic one."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._files.errors import Refusal, shown
from ranvier._files.read import columns, edges, names, numbers, rows
from ranvier._files.read.blocks import Block
from ranvier._files.read.job import Connectome, Job
from ranvier._files.read.layout import Layout

MAX_COLUMNS = 100_000
_NOTHING = pa.array(["", "0", "0.0", " ", " 0"])


class _Part(NamedTuple):
    labels: list[str]
    lines: list[int]
    marked: list[int]  # The rows that start like a comment.
    ends: tuple[np.ndarray, np.ndarray]  # Rows within the part, and columns.
    weights: list[numbers.Numbers]


def _check_labels(labels: list[str], lines: list[int], side: str) -> None:
    seen = set()
    for label, line in zip(labels, lines, strict=True):
        if label in seen and label:
            raise Refusal(
                f"line {line}: two {side}s are called {shown(label)}. Merge or rename them."
            )
        seen.add(label)
    if len(labels) > 1 and re.match(names.TOTAL, labels[-1]):
        raise Refusal(f"line {lines[-1]}: the {side} {shown(labels[-1])} is a total. Delete it.")


def read(source: Iterable[Block], found: Layout, job: Job) -> Connectome:
    """The names are the rows' labels in their order, and then the columns' other labels."""
    job.is_a_matrix("adjacency table")
    grid, header = found.grid, found.header
    assert header is not None
    corner, *targets = header.cells[: header.filled]
    if grid.width > MAX_COLUMNS:
        raise Refusal(
            f"it has {grid.width:,} columns; the limit is {MAX_COLUMNS:,}. List the edges."
        )

    def read_block(block: Block) -> _Part | None:
        if (part := rows.split(block, grid, range(grid.width))) is None:
            return None
        (labels, *cells), lines, marked = part
        rows.check_empty(cells[len(targets) :], lines)
        texts: Any = pa.concat_arrays(
            [c for column in cells[: len(targets)] for c in column.chunks]
        )
        places = np.flatnonzero(pc.invert(pc.is_in(texts, _NOTHING)))
        places = places[np.flatnonzero(pc.binary_length(rows.trimmed(texts.take(places))))]
        column, row = np.divmod(places, len(lines))

        def where(at: int) -> str:
            return f"line {lines[row[at]]}, column {shown(targets[column[at]])}"

        weights = [numbers.parse(texts.take(places), job, where)] if places.size else []
        odd = [] if marked is None else np.flatnonzero(marked).tolist()
        return _Part(rows.trimmed(labels).to_pylist(), list(lines), odd, (row, column), weights)

    parts = list(rows.in_parallel(read_block, source))
    sources = [label for part in parts for label in part.labels]
    lines = [line for part in parts for line in part.lines]
    for label, line in ((part.labels[i], part.lines[i]) for part in parts for i in part.marked):
        if label not in targets:
            raise Refusal(
                f"line {line} may be a comment, or the row of {shown(label)}. Put a space after "
                "the comment's mark, or the name in quotes."
            )
    all_lines = lines + [header.line] * len(targets)
    neurons, ids = edges.numbered(names.restored(pa.array(sources + targets)))
    names.check(neurons, job, lambda name: f"line {all_lines[(ids == name).argmax()]}")
    _check_labels(sources, lines, "row")
    _check_labels(targets, all_lines[len(sources) :], "column")
    if targets in (["0", "1"], ["0", "1", "2"]) and len(sources) > len(targets):
        raise Refusal(
            "it may be an adjacency table, or an edge list with numbered rows and columns. For the "
            "second, pass pre='0', post='1'."
        )
    if len(sources) < len(targets) and sources == targets[: len(sources)]:
        job.doubts.append(
            f"it has no row for {shown(targets[len(sources)])} or after. Is it cut short?"
        )
    starts = np.cumsum([0, *(len(part.labels) for part in parts)])
    pre = np.concatenate([ids[start + p.ends[0]] for start, p in zip(starts, parts, strict=False)])
    post = np.concatenate([ids[len(sources) + part.ends[1]] for part in parts])
    weights = numbers.settle([each for part in parts for each in part.weights], job)
    if columns.key(re.split(r"[\\/|]", corner)[0]) in columns.USUAL["post"]:
        job.doubts.append(
            f"its rows were read as postsynaptic, since its corner is {shown(corner)}."
        )
        pre, post = post, pre
    is_edge = weights != 0
    return job.result(pre[is_edge], post[is_edge], weights[is_edge], neurons.to_pylist())

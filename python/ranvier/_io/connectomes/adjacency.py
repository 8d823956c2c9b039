"""Tables with a row and a column for each neuron, with labels or without."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes import edges, labels, names, numbers, rows, totals
from ranvier._io.connectomes.blocks import Block
from ranvier._io.connectomes.job import Connectome, Job
from ranvier._io.connectomes.table_form import TableForm
from ranvier._io.errors import Refusal, shown, unclear

MAX_COLUMNS = 100_000
_ZEROS = pa.array(["0", "0.0", " 0", "0.000000000000000000e+00"])


def _entries(block: Block, found: TableForm, targets: list[str], job: Job) -> Any:
    """The block's first column, as `Rows`; each entry's line and column; and the weights."""
    if (part := rows.split(block, found.grid, range(found.grid.width))) is None:
        return None
    cells, lines = part.columns[found.header is not None :], np.array(part.lines)
    rows.check_empty(cells[len(targets) :], part.lines)
    texts: Any = pa.concat_arrays([c for column in cells[: len(targets)] for c in column.chunks])
    places = np.flatnonzero(pc.invert(pc.is_in(texts, _ZEROS)))
    if found.header:  # Without labels, a row of empty cells would get lost.
        places = places[np.flatnonzero(pc.binary_length(rows.trimmed(texts.take(places))))]
    column, row = np.divmod(places, len(lines))
    weights = numbers.parse(
        texts.take(places), job, lambda i: f"line {lines[row[i]]}, column {targets[column[i]]!r}"
    )
    firsts = rows.trimmed(part.columns[0]).to_pylist()
    return part._replace(columns=firsts), np.stack([lines[row], column]), weights


def _check_direction(found: TableForm) -> None:
    claims = [(row, labels.roles(row.text)) for row in found.above]
    if found.header:
        claims.append((found.header, labels.roles(found.header.cells[0], "row")))
    for row in found.above[-1:]:
        if len(row.cells) == found.grid.width and found.grid.separator != " ":
            claims.append((row, labels.roles(" ".join(row.cells[1:]), "col")))
    for row, roles in claims:
        if ("row", "post") in roles or ("col", "pre") in roles:
            raise unclear(f"{row} suggests that rows are postsynaptic", "rows='post'", "rows='pre'")


def _check_rows(sources: list[str], targets: list[str], last_has_edges: bool) -> None:
    remedy = "Pass rows='pre' if the table is as it should be."
    if len(sources) < len(targets) and sources == targets[: len(sources)]:
        raise Refusal(f"it has no row for {shown(targets[len(sources)])}. Is it cut? {remedy}")
    if not last_has_edges and sorted(sources[:-1]) == sorted(targets):
        raise Refusal(f"the row {shown(sources[-1])} has no column, and may be a note. {remedy}")


def read(source: Iterable[Block], found: TableForm, job: Job) -> Connectome:
    """The names are the rows' labels in their order, and then the columns' other labels."""
    job.set_format("adjacency table" if found.header else "matrix without labels", "rows", "skip")
    header, width = found.header, found.grid.width
    if width > MAX_COLUMNS:
        raise Refusal(f"it has {width:,} columns; the limit is {MAX_COLUMNS:,}. List the edges.")
    if job.rows is None:
        _check_direction(found)
    targets = header.cells[1 : header.filled] if header else list(map(str, range(found.used)))
    if not (done := list(rows.in_parallel(lambda x: _entries(x, found, targets, job), source))):
        raise Refusal("it has labels and comments, but no rows.")
    parts, entries, values = zip(*done, strict=True)
    lines = [line for part in parts for line in part.lines]
    sources = [label for part in parts for label in part.columns] if header else targets
    if len(lines) != len(sources):
        raise Refusal(
            f"it has {len(lines):,} rows of {len(targets):,} numbers, so it is no square matrix. "
            "Pass pre=, post= and weight= for an edge list, or skip= to leave out a header."
        )
    for line in (line for part in parts for line in part.marked if job.comments is None):
        if (label := sources[lines.index(line)]) not in targets:
            raise rows.unclear_comment(f"line {line}", label)
    is_numbered = labels.are_defaults(targets) and (len(targets) <= 3 or targets[0] != "0")
    if is_numbered and len(sources) > len(targets) > 1 and not job.rows:
        as_edges = f"pre={targets[0]!r}, post={targets[1]!r}"
        raise unclear("it may be an edge list with numbered rows", as_edges, "rows='pre'")
    written = pa.array(labels.matched(sources, targets, job))
    neurons, ids = edges.numbered(names.spelled(written, job))
    places = lines + [header.line if header else 0] * len(targets)
    names.check(neurons, lambda name: f"line {places[(ids == name).argmax()]}")
    sides = np.split(ids, [len(sources)])
    for side, own in zip(("rows", "columns"), sides, strict=True):
        if (counts := np.bincount(own)).max() > 1:
            name = shown(neurons[counts.argmax()])
            raise Refusal(f"two {side} are called {name}. Merge or rename them.")
    line, column = np.concatenate(entries, 1)
    ends = np.stack([sides[0][np.searchsorted(lines, line)], sides[1][column]])
    weights = numbers.settle(values, job)
    is_kept = ~totals.find(ends, weights, neurons, job, sides)
    is_edge = is_kept[ends].all(0) & (weights != 0)
    if job.rows is None and is_kept[sides[0]].any():
        sides = [own[is_kept[own]] for own in sides]
        sources, targets = (neurons.take(own).to_pylist() for own in sides)
        _check_rows(sources, targets, sides[0][-1] in ends[0, is_edge])
    pre, post = (np.cumsum(is_kept) - 1)[ends[:, is_edge]]
    return job.result(pre, post, weights[is_edge], neurons.filter(is_kept).to_pylist())

"""Text files: which kind of table they hold, and edge lists."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import IO

from ranvier._io.connectomes import (
    adjacency,
    columns,
    edges,
    matrix_market,
    numbers,
    rows,
    strays,
    table_form,
)
from ranvier._io.connectomes.blocks import Block, blocks
from ranvier._io.connectomes.job import Connectome, Job

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 18  # But at least `_FEWEST_LINES`, for a wide table with a title.
_FEWEST_LINES = 8
_MAX_SAMPLE_LINES = 20_000  # With comments and blank lines.


def _sample(source: Iterator[Block]) -> tuple[list[tuple[int, str]], Iterable[Block]]:
    """The first lines that are not blank, and all the blocks still."""
    lines, seen, count, size = [], [], 0, 0
    for block in source:
        seen.append(block)
        for number, raw in enumerate(io.BytesIO(block.text), block.first):
            if raw.strip():
                lines.append((number, raw[:-1].decode()))
                if not table_form.is_plain_comment(lines[-1][1]):
                    count, size = count + 1, size + len(raw)
            is_enough = count >= _SAMPLE_LINES or (count >= _FEWEST_LINES and size > _SAMPLE_BYTES)
            if is_enough or number - seen[0].first > _MAX_SAMPLE_LINES:
                return lines, itertools.chain(seen, source)
    return lines, seen


def _edge_list(source: Iterable[Block], found: table_form.TableForm, job: Job) -> Connectome:
    assert found.choice is not None
    job.set_format("edge list", "pre", "post", "weight", "skip", "columns")
    chosen = [column for column in found.choice if column is not None]
    others = columns.extra(found.header.cells if found.header else range(found.grid.width), job)
    unnamed = range(found.used, found.grid.width)

    def read_block(block: Block) -> edges.Batch | None:
        if (part := rows.split(block, found.grid, [*chosen, *others, *unnamed])) is None:
            return None
        cells, lines, marked = part
        extras = cells[len(chosen) :][: len(others)]
        rows.check_empty(cells[len(chosen) + len(others) :], lines)
        weights = numbers.parse(cells[2], job, lambda i: f"line {lines[i]}") if chosen[2:] else None
        return edges.batch(cells[:2], weights, lines, marked)._replace(extras=extras)

    listed = edges.Edges(list(rows.in_parallel(read_block, source)), job, "line")
    strays.check(listed, found, job)
    return listed.connectome()


def read(file: IO[bytes], job: Job, is_named_mtx: bool = False, separator: str = "") -> Connectome:
    lines, source = _sample(blocks(file, job))
    if lines and (is_named_mtx or matrix_market.banner_line(lines)):
        return matrix_market.read(lines, source, job)
    found = table_form.find(lines, job, separator)
    job.how["separator"] = found.grid.separator
    job.how["header_line"] = found.header.line if found.header else None
    return (adjacency.read if found.choice is None else _edge_list)(source, found, job)

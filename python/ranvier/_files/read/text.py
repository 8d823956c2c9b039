"""Text files: their encoding, and edge lists."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import IO

from ranvier._files.errors import Refusal
from ranvier._files.read import adjacency, edges, layout, matrix_market, numbers, rows, strays
from ranvier._files.read.blocks import Block, blocks, encoding_of, unpacked
from ranvier._files.read.job import Connectome, Job

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 18  # But at least `_FEWEST_LINES`, for a wide table with a title.
_FEWEST_LINES = 8
_MAX_COMMENT_LINES = 10_000
_WRITTEN_BY_A_PROGRAM = 10_000  # Edges. Programs end their last line; people may not.


def _sample(source: Iterator[Block]) -> tuple[list[tuple[int, str]], Iterable[Block]]:
    """The first lines that are not blank, and all the blocks still."""
    lines: list[tuple[int, str]] = []
    seen, count, size = [], 0, 0
    for block in source:
        seen.append(block)
        for number, raw in enumerate(io.BytesIO(block.text), block.first):
            if number > _MAX_COMMENT_LINES + _SAMPLE_LINES and not count:
                raise Refusal(f"its first {_MAX_COMMENT_LINES:,} lines hold no row.")
            if raw.strip():
                lines.append((number, raw[:-1].decode()))
                if not layout.is_plain_comment(lines[-1][1]):
                    count, size = count + 1, size + len(raw)
            is_enough = count >= _FEWEST_LINES and size > _SAMPLE_BYTES
            if is_enough or count >= _SAMPLE_LINES or (count and number > 2 * _MAX_COMMENT_LINES):
                return lines, itertools.chain(seen, source)
    return lines, seen


def _edge_list(source: Iterable[Block], found: layout.Layout, job: Job) -> Connectome:
    grid, header, choice, used = found
    assert choice is not None
    job.how["format"] = "edge list"
    chosen = [column for column in choice if column is not None]
    unnamed = range(used, grid.width)

    def read_block(block: Block) -> edges.Batch | None:
        if (part := rows.split(block, grid, [*chosen, *unnamed])) is None:
            return None
        cells, lines, marked = part
        rows.check_empty(cells[len(chosen) :], lines)
        weights = None
        if choice.weight is not None:
            weights = numbers.parse(cells[2], job, lambda at: f"line {lines[at]}")
        return edges.batch(cells[0], cells[1], weights, lines, marked)

    listed = edges.Edges(list(rows.in_parallel(read_block, source)), job, "line")
    if header:
        listed.check_no_heading(header.cells[choice.pre], header.cells[choice.post])
    if job.pre is None:
        job.doubts += strays.doubts(listed, header is not None, choice.weight is not None)
    return listed.connectome(chosen.index(0) if 0 in chosen[:2] else None)


def _read_as(encoding: str, file: IO[bytes], job: Job, is_named_mtx: bool) -> Connectome:
    job.how["encoding"] = encoding
    lines, source = _sample(blocks(file, encoding, job))
    if matrix_market.is_one(lines, is_named_mtx):
        return matrix_market.read(lines, source, job)
    found = layout.find(lines, job)
    job.how["separator"] = found.grid.separator
    job.how["header_line"] = found.header.line if found.header else None
    return (adjacency.read if found.choice is None else _edge_list)(source, found, job)


def read(file: IO[bytes], job: Job, is_named_mtx: bool) -> Connectome:
    encoding = encoding_of(unpacked(file, job))
    for attempt in [encoding, "cp1252"] if encoding == "utf-8" else [encoding]:
        job.doubts.clear()
        try:
            found = _read_as(attempt, file, job, is_named_mtx)
        except UnicodeError as error:
            cause = getattr(error, "reason", error)
            continue
        is_open = not job.how.get("last_line_ended", True) and "compression" not in job.how
        if is_open and found.edges >= _WRITTEN_BY_A_PROGRAM:
            found.doubts.append("its last line has no line end. Was the file cut short?")
        return found
    raise Refusal(f"it is cut short, or is not text in UTF-8, UTF-16 or Windows-1252 ({cause}).")

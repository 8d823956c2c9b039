"""From a block of lines to columns of text. Each row keeps the number of its line."""

import collections
import concurrent.futures
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ranvier._io.connectomes.blocks import Block, positions
from ranvier._io.errors import Refusal, shown, unclear

COMMENT_MARKS = ("#", "%", "//", "```")
SPACES = " \t\v\f\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff\x1a\x1e"
_MARK = f"(?:{'|'.join(COMMENT_MARKS)})"
_STARTS_A_ROW = np.array([bytes([byte]).isalnum() for byte in range(256)])


class Grid(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    width: int
    start: int  # The first line of data.
    number: int | None = None  # A column of numbers, which tells rows from comments.
    has_marked_rows: bool = True  # Whether a row may start like a comment.


class Rows(NamedTuple):
    columns: list[Any]
    lines: Sequence[int]
    marked: list[int]  # The lines that start like a comment.


def matches(texts: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def trimmed(texts: Any) -> Any:
    """Without surrounding spaces, nor the quotes that a space before them hid from the parser."""
    if pc.any(pc.ends_with(pc.ascii_rtrim_whitespace(texts), '"')).as_py():
        texts = pc.replace_substring_regex(texts, r'^\s+"(.*)"\s*$', r"\1")
    return pc.utf8_trim(texts, SPACES)


def single_spaced(text: bytes) -> bytes:
    """One space between cells, and none around a line. Quoted cells stay as they are."""
    chars = np.frombuffer(text, np.uint8).copy()
    is_end = chars == 10
    is_gap = (chars == 32) | (chars == 9)
    if b'"' in text:
        is_inside = np.logical_xor.accumulate(chars == 34)
        ends = np.flatnonzero(is_end)
        was_inside = np.append(False, is_inside[ends[:-1]])  # At each line's start.
        is_gap &= is_inside == np.repeat(was_inside, np.diff(ends, prepend=-1))
    if b"\t" in text:
        chars[is_gap] = 32
    if (extra := is_gap & np.roll(is_gap | is_end, -1)).any():
        chars = chars[~extra]
    if (leading := (chars == 32) & np.roll(chars == 10, 1)).any():
        chars = chars[~leading]
    return chars.tobytes()


def _is_row(lines: Any, grid: Grid) -> np.ndarray:
    """Of lines that start like comments, those that have the form of a row, such as `#3,a,1`."""
    mark, count = re.escape(grid.separator), pc.count_substring(lines, grid.separator).to_numpy()
    is_row = count == grid.width - 1 if grid.separator == " " else count >= grid.width - 1
    is_row &= matches(lines, rf"^[^{mark}]*{mark}.*[^\s{mark}]")
    is_row &= ~matches(lines, rf"^\s*{_MARK}+(?:\s|$)")
    if grid.number is not None:
        is_row &= matches(lines, rf'^(?:[^{mark}]*{mark}){{{grid.number}}} *"?[-+.\d]|^\s*\S\d')
    second = rf"{_MARK}\d" if grid.separator == " " else r"\S*\s*$"  # Such a row may be short.
    return is_row | matches(lines, rf"^\s*{_MARK}\d+{mark}{second}")


def _without_comments(block: Block, grid: Grid) -> tuple[Any, Sequence[int], list[int]]:
    """The lines that hold rows, their numbers, and those of the ones that start like comments."""
    text = single_spaced(block.text) if grid.separator == " " else block.text
    offsets = np.append(0, positions(text, "\n") + 1).astype(np.int32)
    lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
    mark = re.escape(grid.separator)
    odd = np.flatnonzero(~_STARTS_A_ROW[np.frombuffer(text, np.uint8)[offsets[:-1]]])
    is_kept, is_marked = np.ones(len(lines), bool), np.zeros(len(lines), bool)
    is_kept[odd] = ~matches(lines.take(odd), rf'^(?:"[#%] [^"]*")?(?:[\s{SPACES}{mark}]|"\s*")*$')
    if b"#" in text and (grid.separator == " " or grid.number == grid.width - 1):
        remark = r'() #(?: [^"\n]*)?\n' if grid.separator == " " else rf"(\d) +#[^{mark}\"]*\n"
        lines = pc.replace_substring_regex(lines, remark, "\\1\n")
    is_marked[odd] = matches(lines.take(odd), rf"^\s*{_MARK}")
    is_kept[is_marked] = _is_row(lines.take(np.flatnonzero(is_marked)), grid) & grid.has_marked_rows
    is_kept[: max(grid.start - block.first, 0)] = False
    marked = (np.flatnonzero(is_marked & is_kept) + block.first).tolist()
    if is_kept.all():
        return lines, range(block.first, block.first + len(lines)), marked
    numbers: Any = (np.flatnonzero(is_kept) + block.first).astype(np.int32)
    return lines.filter(is_kept), numbers, marked


def split(block: Block, grid: Grid, wanted: Sequence[int]) -> Rows | None:
    """The `wanted` columns, or None if the block has no rows."""
    texts, lines, marked = _without_comments(block, grid)
    if not len(texts):
        return None
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)
    size = min(max(1 << 20, 256 * int(np.diff(offsets).max())), int(offsets[-1]) + 1)
    names, ragged = [str(column) for column in range(grid.width)], []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(texts.buffers()[2][: offsets[-1]]),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=grid.separator, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={names[column]: pa.string() for column in wanted},
                include_columns=[names[column] for column in wanted],
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise Refusal(f"from line {lines[0]} on, it cannot be parsed ({error}).") from error
        row = ragged[0]
        count = f"has {row.actual_columns} cells, and the other rows have {grid.width}"
        cause = f"Is it cut short, or does a cell with {grid.separator!r} in it lack quotes?"
        raise Refusal(f"line {lines[row.number - 1]}: {shown(row.text)} {count}. {cause}") from None
    if table.num_rows != len(lines):
        raise Refusal(f"between lines {lines[0]} and {lines[-1]}, a stray quote joins rows.")
    return Rows(table.columns, lines, marked)


def unclear_comment(place: str, name: str) -> Refusal:
    return unclear(f"{place}: {shown(name)} may start a comment", "comments=True", "comments=False")


def check_empty(columns: Iterable[Any], lines: Sequence[int]) -> None:
    for column in columns:
        if (filled := np.flatnonzero(pc.binary_length(trimmed(column)))).size:
            raise Refusal(
                f"line {lines[filled[0]]}: {shown(column[filled[0]])} is in a column without a "
                "heading. Give it one, put a number with a comma in quotes, or drop R's row.names."
            )


def in_parallel(work: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
    """The results that are not None, in order. Only a few parts are in memory at once."""
    threads = min(pa.cpu_count(), 4)  # Each holds about four times a block's size.
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Any] = collections.deque()
        for part in parts:
            pending.append(pool.submit(work, part))
            if len(pending) > threads and (result := pending.popleft().result()) is not None:
                yield result
        yield from (result for future in pending if (result := future.result()) is not None)

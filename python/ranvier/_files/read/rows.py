"""From a block of lines to columns of text. Each row keeps the number of its line."""

import collections
import concurrent.futures
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ranvier._files.errors import Refusal, shown
from ranvier._files.read.blocks import Block, line_ends

COMMENT_MARKS = ("#", "%", "//", "```")
SPACES = " \t\v\f\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff\x1a\x1e"
_MARK = f"(?:{'|'.join(COMMENT_MARKS)})"
_MAX_THREADS = 4  # Each holds about four times a block's size.

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Grid:
    separator: str  # A space stands for any run of spaces and tabs.
    width: int
    start: int  # The first line of data.
    number: int | None = None  # A column of numbers, which tells rows from comments.
    has_marked_rows: bool = True  # Whether a row may start like a comment.


class Rows(NamedTuple):
    columns: list[Any]
    lines: Sequence[int]
    marked: np.ndarray | None  # The rows that start like a comment.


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


def _lines(text: bytes) -> tuple[Any, np.ndarray]:
    offsets = np.append(0, line_ends(text) + 1).astype(np.int32)
    array = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
    return array, offsets


def _text_of(lines: Any) -> bytes:
    _, offsets, data = lines.buffers()
    return data[: np.frombuffer(offsets, np.int32)[len(lines)]].to_pybytes() if len(lines) else b""


def is_comment(lines: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The lines that hold no row, and the rows that start like a comment, such as `#3,a,1`."""
    mark = re.escape(grid.separator)
    is_empty = matches(lines, rf'^(?:"[#%] [^"]*")?(?:[\s{SPACES}{mark}]|"\s*")*$')
    is_marked = matches(lines, rf"^\s*{_MARK}")
    is_row = np.zeros_like(is_marked)
    if grid.has_marked_rows and is_marked.any():
        has_width = pc.count_substring(lines, grid.separator).to_numpy() >= grid.width - 1
        if grid.separator == " ":
            has_width &= pc.count_substring(lines, " ").to_numpy() < grid.width
        is_row = has_width & matches(
            lines, rf"^\s*{_MARK}(?:[^\s{mark}][^{mark}]*)?{mark}.*[^\s{mark}]"
        )
        is_row &= ~matches(lines, rf"^\s*{_MARK}+(?:\s|$)")
        if grid.number is not None:
            number = rf'^(?:[^{mark}]*{mark}){{{grid.number}}} *"?[-+.\d]'
            is_row &= matches(lines, number) | matches(lines, rf"^\s*{_MARK}\d")
        is_row |= matches(lines, rf"^\s*{_MARK}\d+{mark}\S*\s*$") & (grid.separator != " ")
    return is_empty | (is_marked & ~is_row), is_row


def _without_comments(block: Block, grid: Grid) -> tuple[bytes, Sequence[int], Any, int]:
    """The rows' text, their lines' numbers, those that are marked, and the longest's length."""
    text = single_spaced(block.text) if grid.separator == " " else block.text
    lines, offsets = _lines(text)
    if b"#" in text and (grid.separator == " " or grid.number == grid.width - 1):
        mark = re.escape(grid.separator)
        remark = r'( )#(?: [^"\n]*)?\n' if grid.separator == " " else rf"(\d) +#[^{mark}\"]*\n"
        kept = "\n" if grid.separator == " " else "\\1\n"
        text = _text_of(pc.replace_substring_regex(lines, remark, kept))
        lines, offsets = _lines(text)
    numbers = range(block.first, block.first + len(lines))
    longest = int(np.diff(offsets).max())
    initials = np.frombuffer(text, np.uint8)[offsets[:-1]]
    may_be_odd = np.array([not (chr(c).isalnum() and c < 128) for c in range(256)])
    odd = np.flatnonzero(may_be_odd[initials])
    is_dropped, is_marked = np.zeros((2, len(lines)), bool)
    if odd.size:
        is_dropped[odd], is_marked[odd] = is_comment(lines.take(odd), grid)
    is_dropped[: max(grid.start - block.first, 0)] = True
    marked = is_marked[~is_dropped] if is_marked.any() else None
    if not is_dropped.any():
        return text, numbers, marked, longest
    kept_lines: Any = (np.flatnonzero(~is_dropped) + block.first).astype(np.int32)
    return _text_of(lines.filter(~is_dropped)), kept_lines, marked, longest


def split(block: Block, grid: Grid, wanted: Sequence[int]) -> Rows | None:
    """The `wanted` columns, or None if the block has no rows."""
    text, lines, marked, longest = _without_comments(block, grid)
    if not text:
        return None
    names, ragged = [str(column) for column in range(grid.width)], []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=min(max(1 << 20, 256 * longest), len(text) + 1),
                column_names=names,
            ),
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
        cause = "Is a cell missing, or the file cut short?"
        if row.actual_columns > grid.width:
            cause = f"A name or a number with {grid.separator!r} in it must be in quotes."
        raise Refusal(
            f"line {lines[row.number - 1]}: {shown(row.text)} has {row.actual_columns} cells, and "
            f"the other rows have {grid.width}. {cause}"
        ) from None
    if table.num_rows != len(lines):
        raise Refusal(f"between lines {lines[0]} and {lines[-1]}, a stray quote joins rows.")
    return Rows(table.columns, lines, marked)


def check_empty(columns: Iterable[Any], lines: Sequence[int]) -> None:
    for column in columns:
        if (filled := np.flatnonzero(pc.binary_length(trimmed(column)))).size:
            raise Refusal(
                f"line {lines[filled[0]]}: {shown(column[filled[0]])} is in a column without a "
                "heading. Give it one; or if it is the rest of a number, put that in quotes."
            )


def in_parallel(work: Callable[[Any], Result | None], parts: Iterable[Any]) -> Iterator[Result]:
    """The results that are not None, in order. Only a few parts are in memory at once."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Any] = collections.deque()
        for part in parts:
            pending.append(pool.submit(work, part))
            if len(pending) > threads and (result := pending.popleft().result()) is not None:
                yield result
        yield from (result for future in pending if (result := future.result()) is not None)

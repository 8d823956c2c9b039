"""A text file as blocks of whole lines in UTF-8, each line a whole row that ends in a line feed."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ranvier._files.errors import Refusal, shown
from ranvier._files.read.job import Job, check_size

BLOCK_BYTES = 1 << 24
MAX_LINE_BYTES = 1 << 24
BREAK = "\x1e"  # Stands for a line break within a quoted cell.

_PACKED = {"gzip": (b"\x1f\x8b", gzip), "bzip2": (b"BZh91AY", bz2), "xz": (b"\xfd7zXZ", lzma)}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OPENS_QUOTE = re.compile(rb'(?![#%])(?:.*?([,;\t|]))??"(?:[^"]|"")*+$')
_CLOSES_QUOTE = re.compile(rb'(?:[^"]|"")*+" *(?:[,;\t|]|$)')


class Block(NamedTuple):
    text: bytes
    first: int  # The number of its first line, from 1.


def unpacked(file: IO[bytes], job: Job) -> IO[bytes]:
    """The file from its start, decompressed."""
    file.seek(0)
    start = re.sub(rb"^BZh\d", b"BZh9", file.read(8))
    file.seek(0)
    for name, (magic, module) in _PACKED.items():
        if start.startswith(magic):
            job.how["compression"] = name
            return module.open(file)
    return file


def _read(stream: IO[Any], size: int) -> Any:
    try:
        return stream.read(size)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise Refusal(f"it is damaged or cut short ({error}). Use another copy.") from error


def encoding_of(stream: IO[bytes]) -> str:
    start = _read(stream, 4)
    if len(start) == 4 and start.count(0) == 2 and b"\0\0" in (start[::2], start[1::2]):
        return "utf-16-le" if start[0] else "utf-16-be"
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8")


def line_ends(text: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == 10)


def _join_quoted(text: bytes, first: int) -> tuple[bytes, bytes]:
    """Puts each row whose cell has line breaks on one line, and empty lines after it.

    Also returns the end of the text, if a quote there is still open.
    """
    quotes = np.flatnonzero(np.frombuffer(text, np.uint8) == 34)
    is_odd = np.diff(np.searchsorted(quotes, line_ends(text)), prepend=0) % 2
    if not is_odd.any():
        return text, b""
    lines, odd = text.split(b"\n"), iter(np.flatnonzero(is_odd).tolist())
    for start in odd:
        if not (opening := _OPENS_QUOTE.match(lines[start])):
            continue
        if (end := next(odd, None)) is None:
            return b"\n".join([*lines[:start], b""]), b"\n".join(lines[start:])
        # What a stray quote would swallow has as many separators as the row before it.
        mark = opening[1] or b"\n"
        before = max(lines[start].count(mark, 0, opening.end(1)), 1)
        inside = (line.partition(b'"')[0] for line in lines[start + 1 : end + 1])
        if not _CLOSES_QUOTE.match(lines[end]) or any(x.count(mark) >= before for x in inside):
            raise _open_quote(first + start, lines[start])
        lines[start : end + 1] = [BREAK.encode().join(lines[start : end + 1])] + [b""] * (
            end - start
        )
    return b"\n".join(lines), b""


def _open_quote(number: int, text: bytes) -> Refusal:
    line = shown(text.partition(b"\n")[0].decode(errors="replace"))
    return Refusal(f"line {number}: {line} opens a quote that its row does not close. Remove it.")


def blocks(file: IO[bytes], encoding: str, job: Job) -> Iterator[Block]:
    """Raises UnicodeError if the file is not in `encoding`."""
    size = max(file.seek(0, io.SEEK_END), 1)
    stream, decoder = unpacked(file, job), codecs.getincrementaldecoder(encoding)()
    first, rest, is_last, wanted = 1, b"", False, min(BLOCK_BYTES, 1 << 20)
    while not is_last:
        if stream is file:  # Text that ends with a line is never copied below.
            start = file.tell()
            file.seek(start + wanted)
            wanted += len(file.readline(min(wanted, 1 << 16)))
            file.seek(start)
        raw, wanted = _read(stream, wanted), BLOCK_BYTES
        is_last = not raw
        if encoding != "utf-8" or not raw.isascii() or decoder.getstate()[0]:
            raw = decoder.decode(raw, is_last).encode()
        text = rest + raw
        if is_last and text and not text.endswith((b"\n", b"\r")):
            job.how["last_line_ended"] = False
            text += b"\n"
        # A final carriage return may yet be followed by its line feed.
        end = len(text) if is_last else (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1)
        text, rest = text[:end], text[end:]
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\0" in text or b"\0" in rest:
            line = first + (text + rest).partition(b"\0")[0].count(b"\n")
            raise Refusal(f"line {line} holds a NUL byte: the file is damaged, or is not text.")
        block, still_open = _join_quoted(text, first) if b'"' in text else (text, b"")
        lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
        if still_open and (is_last or len(still_open) > MAX_LINE_BYTES):
            raise _open_quote(first + lines, still_open)
        if len(rest) > MAX_LINE_BYTES:
            raise Refusal(f"line {first + lines} is over the limit of {MAX_LINE_BYTES:,} bytes.")
        check_size(edges=first + lines - 1000)
        if block:
            yield Block(block, first)
        first, rest = first + lines, still_open + rest
        job.advance(file.tell() / size)

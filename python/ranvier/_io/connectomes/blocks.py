"""A text file as blocks of whole lines in UTF-8, each line a whole row that ends in a line feed."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from ranvier._io.connectomes.job import Job, check_size
from ranvier._io.errors import Refusal, shown

BLOCK_BYTES = 1 << 24
MAX_LINE_BYTES = 1 << 24
BREAK = "\x1e"  # Stands for a line break within a quoted cell.

_PACKED = {"gzip": (b"\x1f\x8b", gzip), "bzip2": (b"BZh91AY", bz2), "xz": (b"\xfd7zXZ", lzma)}
_OTHER_ENCODING = "Pass encoding=, such as 'cp1252' or 'utf-16' for a file from Windows."
_OPENS_QUOTE = re.compile(rb'(?![#%])(?:.*?([,;\t|]))??"(?:[^"]|"")*+$')
_CLOSES_QUOTE = re.compile(rb'(?:[^"]|"")*+" *(?:[,;\t|]|$)')


class Block(NamedTuple):
    text: bytes
    first: int  # The number of its first line, from 1.


def _unpacked(file: IO[bytes], job: Job) -> IO[bytes]:
    start = re.sub(rb"^BZh\d", b"BZh9", file.read(8))
    file.seek(0)
    for name, (magic, module) in _PACKED.items():
        if start.startswith(magic):
            job.how["compression"] = name
            return module.open(file)
    return file


def _texts(file: IO[bytes], job: Job) -> Iterator[bytes]:
    """Whole lines, some at a time. The first lot is small, to refuse a wrong file quickly."""
    size, wanted = max(file.seek(0, io.SEEK_END), 1), min(BLOCK_BYTES, 1 << 20)
    file.seek(0)
    try:
        with io.TextIOWrapper(_unpacked(file, job), job.encoding) as stream:
            next(itertools.islice(stream, job.skip or 0, job.skip or 0), None)  # Skips the lines.
            while start := stream.read(wanted).encode():
                if len(end := stream.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                    raise Refusal(f"a line is over the limit of {MAX_LINE_BYTES:,} characters.")
                yield b"".join([start.removeprefix(codecs.BOM_UTF8), end.encode()])
                wanted = BLOCK_BYTES
                job.advance(file.tell() / size)
    except (UnicodeError, LookupError) as error:
        raise Refusal(f"it is not text in {job.encoding} ({error}). {_OTHER_ENCODING}") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise Refusal(f"it is damaged or cut short ({error}). Use another copy.") from error


def positions(text: bytes, character: str) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def _join_quoted(text: bytes, first: int) -> tuple[bytes, bytes]:
    """With each row on one line, and empty lines after it; and the rest, from an open quote on."""
    is_odd = np.diff(np.searchsorted(positions(text, '"'), positions(text, "\n")), prepend=0) % 2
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
        row = BREAK.encode().join(lines[start : end + 1])
        lines[start : end + 1] = [row] + [b""] * (end - start)
    return b"\n".join(lines), b""


def _open_quote(number: int, text: bytes) -> Refusal:
    line = shown(text.partition(b"\n")[0].decode(errors="replace"))
    return Refusal(f"line {number}: {line} opens a quote that its row does not close. Remove it.")


def blocks(file: IO[bytes], job: Job) -> Iterator[Block]:
    first, still_open = (job.skip or 0) + 1, b""
    for text in _texts(file, job):
        text = still_open + text + (b"" if text.endswith(b"\n") else b"\n")
        if b"\0" in text:
            line = first + text.partition(b"\0")[0].count(b"\n")
            cause = f"it is damaged, or not text in {job.encoding}"
            raise Refusal(f"line {line} holds a NUL byte: {cause}. {_OTHER_ENCODING}")
        text, still_open = _join_quoted(text, first) if b'"' in text else (text, b"")
        if text:
            yield Block(text, first)
        first += int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10))
        check_size(edges=first - 1000)
        if len(still_open) > MAX_LINE_BYTES:
            break
    if still_open:
        raise _open_quote(first, still_open)

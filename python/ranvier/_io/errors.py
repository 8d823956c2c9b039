"""How a file is refused."""

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator

from ranvier._runtime.errors import BrainEventError

PathLike = str | os.PathLike[str]
_DAMAGE: tuple[type[Exception], ...] = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError),
    *(ValueError, TypeError, LookupError, AttributeError, SyntaxError, tokenize.TokenError),
)


class FileFormatError(BrainEventError, ValueError):
    """A file is damaged, ambiguous, too large or of another kind. The message says which."""


class Refusal(Exception):
    """The cause of a FileFormatError, raised where the file's name is not at hand."""


def unclear(doubt: str, if_so: str, if_not: str) -> Refusal:
    """For a file with two readings, each of which has its keywords."""
    return Refusal(f"{doubt}. Pass {if_so} if so, or {if_not} if not.")


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Puts the file's name before the cause."""
    try:
        yield
    except Refusal as refusal:
        raise FileFormatError(f"{os.fspath(path)}: {refusal}") from refusal.__cause__


@contextlib.contextmanager
def as_damage(part: str, *others: type[Exception]) -> Iterator[None]:
    """Libraries report damage in many ways, an OSError from a bad offset among them."""
    kinds = _DAMAGE + others
    try:
        yield
    except kinds as error:
        cause = shown(error, 200)
        raise Refusal(f"{part} is damaged or cut short ({cause}). Use another copy.") from error


def shown(text: object, limit: int = 60) -> str:
    """A value from a file, short and with its control characters escaped."""
    text = str(text)
    return repr(text) if len(text) <= limit else f"{text[:limit]!r}..."

"""Weights from text. Whether 1,234 is a fraction is decided by the rest of the file."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.rows import matches, trimmed
from ranvier._io.errors import Refusal, shown, unclear

Where = Callable[[int], str]  # From a value's position to words such as "line 7".

_GROUPERS = " '\xa0\u2009\u2019\u202f"
_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def _form(decimal: str, grouper: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{grouper}]\d{{3}})+|(?:[{_GROUPERS}]\d{{3}})+)"
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return rf"^[+-]?(?:{plain}|{grouped}(?:[{decimal}]\d*)?)$"


_FORMS = {".": _form(".", ","), ",": _form(",", ".")}
_ANY_FORM = re.compile("|".join(_FORMS.values()), re.ASCII)


def is_number(cell: str) -> bool:
    return bool(_ANY_FORM.match(cell.replace("\u2212", "-")))


def are_numbers(cells: Any) -> np.ndarray:
    return matches(pc.replace_substring(cells, "\u2212", "-"), _ANY_FORM.pattern)


class Numbers(NamedTuple):
    values: np.ndarray  # float64.
    proofs: dict[str, str]  # By decimal mark, a value that can be read with it alone.
    either: dict[str, str]  # By mark, a value such as 1,234, which was read as a fraction.


def check_weights(values: np.ndarray, job: Job, describe: Where) -> None:
    sizes, limits = np.abs(values), np.finfo(job.dtype)
    is_held = (sizes <= limits.max) & ((sizes >= limits.tiny) | (sizes == 0))
    if not is_held.all():
        if not np.isfinite(values[at := int(is_held.argmin())]):
            raise Refusal(f"{describe(at)} is not a finite number. Correct it.")
        raise Refusal(f"{describe(at)} is out of {job.dtype}'s range. Rescale, or use JAX's x64.")


def _as_written(texts: Any, job: Job, describe: Where) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The values, and for each decimal mark those that depend on it."""
    fits = {mark: matches(texts, form) for mark, form in _FORMS.items()}
    if not (is_valid := fits[job.decimal] if job.decimal else fits["."] | fits[","]).all():
        setting = f" with decimal={job.decimal!r}" if job.decimal else ""
        raise Refusal(f"{describe(int(is_valid.argmin()))} is not a number{setting}. Correct it.")
    has_mark = matches(texts, "[.,]")
    is_comma = fits[","] & (~fits["."] | matches(texts, ","))
    is_comma = np.full(len(texts), job.decimal == ",") if job.decimal else is_comma
    plain = [pc.replace_substring_regex(texts, f"[{other}{_GROUPERS}]", "") for other in ".,"]
    values = pc.replace_substring(pc.if_else(is_comma, *plain), ",", ".").cast(pa.float64())
    return values.to_numpy(), {".": has_mark & ~is_comma, ",": has_mark & is_comma}


def parse(cells: Any, job: Job, where: Where, what: str = "weight") -> Numbers:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def describe(at: int) -> str:
        return f"{where(at)}: the {what} {shown(cells[at])}"

    try:
        values, texts = cells.cast(pa.float64()).to_numpy(), cells
        has_points = len(cells) and b"." in cells.buffers()[2].to_pybytes()
        marks = {".": pc.find_substring(cells, ".").to_numpy() >= 0} if has_points else {}
    except pa.ArrowInvalid:
        values = None
    if values is None or job.decimal == ",":
        texts = pc.replace_substring(trimmed(cells), "\u2212", "-")
        values, marks = _as_written(texts, job, describe)
    check_weights(values, job, describe)
    zeros = np.flatnonzero(values == 0)
    if (lost := zeros[matches(texts.take(zeros), "[1-9].*[eE]")]).size:
        raise Refusal(f"{describe(lost[0])} is too small for any float.")
    found = Numbers(values, {}, {})
    for mark, uses_it in marks.items():
        is_short = (pc.binary_length(texts).to_numpy() <= 8) & (np.abs(values) >= 1)
        short = np.flatnonzero(uses_it & is_short)
        if (two_ways := short[matches(texts.take(short), _TWO_WAYS)]).size:
            found.either[mark] = describe(two_ways[0])
            uses_it[two_ways] = False
        if uses_it.any():
            found.proofs[mark] = describe(int(uses_it.argmax()))
    return found


def settle(parts: Sequence[Numbers], job: Job) -> np.ndarray:
    """All the values, if they agree on one decimal mark, with the file's earlier columns too."""
    proofs = {mark: text for part in parts[::-1] for mark, text in part.proofs.items()} | job.proofs
    either = {mark: text for part in parts[::-1] for mark, text in part.either.items()} | job.either
    job.proofs, job.either = proofs, either
    if len(proofs) == 2:
        raise Refusal(f"{proofs['.']} has a decimal point, and {proofs[',']} a comma. Use one.")
    # Where a thousand is written 1.000, files have semicolons, and a sheet may hold it as text.
    usual = None if job.how.get("separator") == ";" or "numbers_as_text" in job.how else "."
    job.how["decimal"] = job.decimal or next(iter(proofs), usual)
    for mark in either.keys() - {job.how["decimal"]}:
        doubt = f"{either[mark]} may be a fraction, and not thousands"
        raise unclear(doubt, f"decimal={mark!r}", f"decimal={'.,'.replace(mark, '')!r}")
    return np.concatenate([np.zeros(0), *(part.values for part in parts)])

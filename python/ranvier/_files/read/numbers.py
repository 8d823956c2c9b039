"""Weights from text. Whether 1,234 is a fraction is decided by the rest of the file."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._files.errors import Refusal, shown
from ranvier._files.read.job import Job
from ranvier._files.read.rows import matches, trimmed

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


class Numbers(NamedTuple):
    values: np.ndarray  # float64. Those such as 1,234 are fractions so far.
    proofs: dict[str, str]  # By decimal mark, a value that can be read with it alone.
    unclear: dict[str, tuple[str, np.ndarray]]  # By mark, one such as 1,234, and where all are.


def check_weights(values: np.ndarray, job: Job, describe: Where) -> None:
    sizes, limits = np.abs(values), np.finfo(job.dtype)
    is_held = (sizes <= limits.max) & ((sizes >= limits.tiny) | (sizes == 0))
    if is_held.all():
        return
    at = int(is_held.argmin())
    if not np.isfinite(values[at]):
        raise Refusal(f"{describe(at)} is not a finite number. Correct it.")
    remedy = ", or turn on JAX's 64-bit mode" if job.dtype == np.float32 else ""
    raise Refusal(f"{describe(at)} is out of {job.dtype}'s range. Rescale the weights{remedy}.")


def _as_written(texts: Any, describe: Where) -> tuple[np.ndarray, dict[str, np.ndarray], Any]:
    """The values, those that prove each decimal mark, and the texts without their spaces."""
    texts = pc.replace_substring(trimmed(texts), "\u2212", "-")
    point, comma = (matches(texts, form) for form in _FORMS.values())
    if not (point | comma).all():
        raise Refusal(f"{describe(int((point | comma).argmin()))} is not a number. Correct it.")
    plain = pc.replace_substring_regex(texts, f"[{_GROUPERS}]", "")
    plain = pc.if_else(point & ~comma, pc.replace_substring(plain, ",", ""), plain)
    plain = pc.if_else(comma & ~point, pc.replace_substring(plain, ".", ""), plain)
    values = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy()
    return values, {".": point & ~comma, ",": comma & ~point}, texts


def parse(cells: Any, job: Job, where: Where) -> Numbers:
    """`cells` is an array of strings, not empty."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def describe(at: int) -> str:
        return f"{where(at)}: the weight {shown(cells[at])}"

    try:
        values, texts = cells.cast(pa.float64()).to_numpy(), cells
        characters = cells.buffers()[2].to_pybytes()
        proving = {}
        if b"." in characters:
            proving["."] = pc.find_substring(cells, ".").to_numpy() >= 0
    except pa.ArrowInvalid:
        values, proving, texts = _as_written(cells, describe)
        characters = b"-"
    check_weights(values, job, describe)
    if b"-" in characters and (zeros := np.flatnonzero(values == 0)).size:
        is_lost = matches(texts.take(zeros), "[1-9].*[eE]")
        if is_lost.any():
            raise Refusal(f"{describe(zeros[is_lost.argmax()])} is too small for any float.")
    unclear = {}
    if proving:
        short = np.flatnonzero((pc.binary_length(texts).to_numpy() <= 8) & (np.abs(values) >= 1))
        for mark in ".,":
            places = short[matches(texts.take(short), _TWO_WAYS.replace(".,", mark))]
            if places.size:
                unclear[mark] = describe(places[0]), places.astype(np.int32)
                if mark in proving:
                    proving[mark][places] = False
    proofs = {mark: describe(int(mask.argmax())) for mark, mask in proving.items() if mask.any()}
    return Numbers(values, proofs, unclear)


def _decimal_mark(parts: Sequence[Numbers], job: Job) -> str:
    proofs = {mark: text for part in parts[::-1] for mark, text in part.proofs.items()}
    unclear = {mark: text for part in parts[::-1] for mark, (text, _) in part.unclear.items()}
    if job.decimal:
        if other := proofs.get("." if job.decimal == "," else ","):
            raise Refusal(f"{other} does not agree with decimal={job.decimal!r}.")
        return job.decimal
    if len(proofs) == 2:
        raise Refusal(
            f"{proofs['.']} has a decimal point, and {proofs[',']} a decimal comma. Use one kind."
        )
    if not proofs:
        # Semicolons come from the countries that write a thousand as 1.000.
        example = unclear.get(",") or (job.how.get("separator") == ";" and unclear.get("."))
        if example:
            raise Refusal(
                f"{example} may be a fraction or have a thousands separator. Pass decimal='.' or "
                "decimal=','."
            )
        return "."
    (mark,) = proofs
    if example := unclear.get("." if mark == "," else ","):
        job.doubts.append(
            f"{example} was read as thousands, since other weights have {mark!r} as their decimal "
            f"mark. Pass decimal={mark!r} to confirm it."
        )
    return mark


def settle(parts: Sequence[Numbers], job: Job) -> np.ndarray:
    """All the values, under one decimal mark."""
    mark = _decimal_mark(parts, job)
    if any(part.proofs or part.unclear for part in parts):
        job.how["decimal"] = mark
    values, start = np.concatenate([np.zeros(0), *(part.values for part in parts)]), 0
    for part in parts:
        for grouper, (_, places) in part.unclear.items():
            if grouper != mark:
                values[start + places] = np.rint(part.values[places] * 1000)
        start += len(part.values)
    return values

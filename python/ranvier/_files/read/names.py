"""Neurons' names: those that a spreadsheet or a conversion has damaged, and their order."""

import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._files.errors import Refusal, shown
from ranvier._files.read.job import Job
from ranvier._files.read.rows import matches

TOTAL = r"(?i)^(?:grand )?(?:totals?|sum|summe|gesamt):?$"
_AGAIN = "Export the file again with the ids as text."
_DAMAGE = {
    "^$": "is empty. Fill it in, or delete the row if it is a total or a note.",
    r"[\x00-\x08\x0a-\x1f]": "has a line break or a control character in it. Is a quote astray?",
    r"^#(?:N/A|REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!|#+)$": "is a spreadsheet's error value.",
    r"^[:+]?[-=]{3}[-=+:]*$": "is a rule, as under a printed header. Delete its line.",
    # 1E5 and 2E12 are names. A spreadsheet writes a sign or a fraction.
    r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+$": (
        f"is an id that a spreadsheet has rounded into scientific notation. {_AGAIN}"
    ),
    r"^\d{17,}[.,]0+$": f"is an id that was rounded to a floating-point number. {_AGAIN}",
}
_IN_FULL = r"^\d\.\d{16,}e\+(?:0\d|1[0-4])$"  # As numpy.savetxt writes a small integer.
_COINCIDENCE = 1e-9


def restored(names: Any) -> Any:
    """Integers that were written as floats with all their digits, as integers again."""
    if not (in_full := matches(names, _IN_FULL)).any():
        return names
    values = [(text, decimal.Decimal(text)) for text in names.filter(in_full).to_pylist()]
    whole = [str(int(value)) if value == int(value) else text for text, value in values]
    return pc.replace_with_mask(names, in_full, pa.array(whole, names.type))


def _check_long_ids(names: Any, describe: Callable[[int], str]) -> None:
    """Refuses ids that are all round, in a way that chance cannot explain."""
    places = np.flatnonzero(matches(names, r"^[1-9]\d{15,19}$"))
    roundings: dict[str, Callable[[int], int]] = {
        "a spreadsheet has rounded them to 15 digits": lambda id_: 10 ** (len(str(id_)) - 15),
        "they were rounded to floating-point numbers": lambda id_: 2
        ** max(id_.bit_length() - 53, 0),
    }
    ids = [int(text) for text in names.take(places[:1000]).to_pylist()]
    for cause, unit in roundings.items():
        is_unlikely = sum(math.log(unit(id_)) for id_ in ids) > -math.log(_COINCIDENCE) - 1e-6
        if is_unlikely and all(id_ % unit(id_) == 0 for id_ in ids):
            raise Refusal(
                f"{describe(places[0])} and the other long ids show that {cause}. {_AGAIN}"
            )


def _note_lookalikes(names: Any, job: Job, describe: Callable[[int], str]) -> None:
    if matches(names, r"^\d+$").all():
        return
    folded = pc.utf8_lower(pc.utf8_normalize(names, "NFKD"))
    kinds = pc.replace_substring_regex(folded, r"\s+", " ").dictionary_encode().indices.to_numpy()
    # Kinds are numbered as they first appear, so the first repeat is the first out of step.
    if (repeats := np.flatnonzero(kinds != np.arange(len(kinds)))).size:
        job.doubts.append(
            f"{describe(repeats[0])} differs from {shown(names[kinds[repeats[0]]])} only in case, "
            "spacing or Unicode form. They were kept as two neurons."
        )


def check(names: Any, job: Job, where: Callable[[int], str]) -> None:
    """`names` are distinct and trimmed; `where` finds the first use of one."""

    def describe(at: Any) -> str:
        return f"{where(at)}: the name {shown(names[at])}"

    if (damaged := np.flatnonzero(matches(names, "|".join(_DAMAGE)))).size:
        name = names.take(damaged[:1])
        cause = next(cause for form, cause in _DAMAGE.items() if matches(name, form)[0])
        raise Refusal(f"{describe(damaged[0])} {cause}")
    _check_long_ids(names, describe)
    _note_lookalikes(names, job, describe)
    if (floats := np.flatnonzero(matches(names, r"^\d+[.,]0$"))).size:
        twins = np.flatnonzero(pc.is_in(pc.utf8_slice_codeunits(names.take(floats), 0, -2), names))
        if twins.size:
            raise Refusal(f"{describe(floats[twins[0]])} is also written as an integer. {_AGAIN}")
    if job.how.get("encoding") == "cp1252":
        for at in np.flatnonzero(matches(names, r"[^\x00-\x7f]")):
            raw = names[at].as_py().encode("cp1252")
            if raw.decode(errors="ignore").encode() == raw:
                raise Refusal(
                    f"{describe(at)} is UTF-8, but other lines are not. Use one encoding."
                )


def order(names: Any) -> np.ndarray:
    """By number if all names are integers, and otherwise by code point."""
    if not matches(names, r"^-?\d{1,38}(?:\.0)?$").all():
        return pc.sort_indices(names).to_numpy()
    keys = pa.table({"number": names.cast(pa.decimal256(40, 1)), "text": names})
    return pc.sort_indices(keys, [("number", "ascending"), ("text", "ascending")]).to_numpy()

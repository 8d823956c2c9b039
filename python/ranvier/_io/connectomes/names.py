"""Neurons' names: those that a spreadsheet or a conversion has damaged, and their order."""

import decimal
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.rows import matches, trimmed
from ranvier._io.errors import Refusal, shown, unclear

_AGAIN = "Export the file again with the ids as text."
_DAMAGE = {
    r"^(?:\(blank\))?$": "is empty. Fill it in, or delete the row if it is a total or a note.",
    r"^\d{4}-\d\d-\d\d 00:00:00$": f"is a date, which a spreadsheet made of a name. {_AGAIN}",
    r"[\x00-\x08\x0a-\x1f]": "has a line break or a control character in it. Is a quote astray?",
    r"^#(?:N/A|REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!|#+)$": "is a spreadsheet's error value.",
    r"^[:+]?[-=]{3}[-=+:]*$": "is a rule, as under a printed header. Delete its line.",
    # 1E5 and 2E12 are names. A spreadsheet writes a sign or a fraction.
    r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+$": f"was rounded into scientific notation. {_AGAIN}",
    r"^\d{17,}[.,]0+$": f"is an id that was rounded to a floating-point number. {_AGAIN}",
}
_MISSING = r"^(?:NA|<NA>|NaN|nan|NULL|null|None)$"  # Among names, these are names too.
# As numpy.savetxt writes a small integer; and as R writes a round one, where that is shorter.
_IN_FULL = r"^\d\.\d{16,}e\+(?:0\d|1[0-4])$"
_ROUND = r"^[1-9](?:e\+0[5-9]|[.,]\de\+0[7-9]|[.,]\d\de\+0[89]|(?:[.,]\d{1,3})?e\+(?:09|1[0-4]))$"


def restored(names: Any) -> Any:
    """Integers that were written with an exponent and lost no digit, as integers again."""
    if not (is_exact := matches(names, f"{_IN_FULL}|{_ROUND}")).any():
        return names
    texts = names.filter(is_exact).to_pylist()
    values = [(text, decimal.Decimal(text.replace(",", "."))) for text in texts]
    whole = [str(int(value)) if value == int(value) else text for text, value in values]
    return pc.replace_with_mask(names, is_exact, pa.array(whole, names.type))


def spelled(names: Any, job: Job) -> Any:
    """With one spelling for each neuron, the first. How an accent is stored makes no difference."""
    names = restored(trimmed(names))
    if matches(names, r"^\d+$").all():
        return names
    exact = pc.utf8_normalize(names, "NFD")
    alike = pc.utf8_lower(pc.utf8_normalize(names, "NFKD"))
    alike = pc.replace_substring_regex(alike, r"^(-?\d+)[.,]0+$|\.$", r"\1")
    alike = pc.replace_substring_regex(alike, r"\s+", " ")
    same, similar = (pc.index_in(keys, keys).to_numpy() for keys in (exact, alike))
    if job.merge_names is None and (twins := np.flatnonzero(same != similar)).size:
        if matches(names, r"^-?(?:\d+|\d{1,15}[.,]0+)$").all():
            return alike  # Integers, of which pandas held one column as floats.
        pair = f"{shown(names[similar[twins[0]]])} and {shown(names[twins[0]])}"
        raise unclear(f"{pair} may be one neuron", "merge_names=True", "merge_names=False")
    return names.take(similar if job.merge_names else same)


def check(names: Any, where: Callable[[int], str]) -> None:
    """`names` are distinct and trimmed; `where` finds the first use of one."""
    if (damaged := np.flatnonzero(matches(names, "|".join(_DAMAGE)))).size:
        name = names.take(damaged[:1])
        cause = next(cause for form, cause in _DAMAGE.items() if matches(name, form)[0])
        raise Refusal(f"{where(int(damaged[0]))}: the name {shown(name[0])} {cause}")
    if (is_gap := matches(names, _MISSING)).any() and matches(names, rf"^\d+$|{_MISSING}").all():
        at = int(is_gap.argmax())
        raise Refusal(
            f"{where(at)}: {shown(names[at])} is a missing id. Fill it in, or delete the row."
        )
    long = np.flatnonzero(matches(names, r"^[1-9]\d{15,19}$"))[:1000]
    ids = list(map(int, names.take(long).to_pylist()))
    for cause, units in [
        ("15 digits, as in a spreadsheet", [10 ** (len(str(id_)) - 15) for id_ in ids]),
        ("floating-point numbers", [2 ** max(id_.bit_length() - 53, 0) for id_ in ids]),
    ]:
        if math.prod(units) >= 10**9 and not any(map(operator.mod, ids, units)):  # Not by chance.
            first = f"{where(int(long[0]))}: the name {shown(ids[0])}"
            raise Refusal(f"{first} and its like were rounded to {cause}. {_AGAIN}")


def order(names: Any) -> np.ndarray:
    """By number if all names are integers, and otherwise by code point."""
    if not matches(names, r"^-?\d{1,38}(?:\.0)?$").all():
        return pc.sort_indices(names).to_numpy()
    keys = pa.table({"number": names.cast(pa.decimal256(40, 1)), "text": names})
    return pc.sort_indices(keys, [("number", "ascending"), ("text", "ascending")]).to_numpy()

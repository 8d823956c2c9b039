"""An edge list's other columns, which `columns=` asks for: numbers, or else text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes import numbers
from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.rows import matches, trimmed
from ranvier._io.errors import Refusal, shown


def _text(name: str, cells: Any, job: Job, where: numbers.Where) -> np.ndarray:
    """Each distinct cell is read once."""
    encoded = pc.dictionary_encode(trimmed(cells))
    distinct, codes = encoded.dictionary.cast(pa.string()), encoded.indices.to_numpy()
    kind = job.extras[name]
    if kind is None:
        are_numbers = numbers.are_numbers(distinct)
        if are_numbers.any() and not are_numbers.all():
            odd = int(are_numbers.argmin())
            cause = f"{where(int((codes == odd).argmax()))}: {shown(distinct[odd])} is no number"
            remedy = f"Correct it; or, if they are labels, pass columns={{{name!r}: str}}."
            raise Refusal(f"{cause}, unlike others in the column {shown(name)}. {remedy}")
        is_whole = matches(distinct, r"^-?\d{1,18}$").all()
        kind = str if not are_numbers.any() else int if is_whole else float
    if kind is str:
        return np.array(distinct.to_pylist(), object)[codes]
    if kind is int and matches(distinct, r"^-?\d{1,18}$").all():
        return distinct.cast(pa.int64()).to_numpy()[codes]
    parsed = numbers.parse(distinct, job, lambda k: where(int((codes == k).argmax())), shown(name))
    return numbers.settle([parsed], job)[codes]


def settle(name: str, cells: Any, job: Job, where: numbers.Where) -> np.ndarray:
    """`cells` is a chunked array of Arrow's."""
    kind = job.extras[name]
    is_typed = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if kind is str or not (is_typed or cells.type == pa.bool_()):
        values = _text(name, cells.cast(pa.large_string()).combine_chunks(), job, where)
    else:
        values = cells.to_numpy()
    if values.dtype.kind == "f":
        numbers.check_weights(values, job, lambda at: f"{where(at)}: {shown(name)}")
        # Whole numbers that a float would round are ids, as when pandas has written 123456789.0.
        is_rounded = abs(values) > 2**53
        if kind is None and (values % 1 == 0).all():
            kind = int if (is_rounded | (values.astype(job.dtype) != values)).any() else None
        if kind is int and (bad := np.flatnonzero((values % 1 != 0) | is_rounded)).size:
            cause = f"{shown(name)} is {values[bad[0]]}, not a whole number that can be held"
            raise Refusal(f"{where(bad[0])}: {cause}. Pass columns={{{name!r}: str}}, or float.")
    return values.astype(kind) if kind in (int, float) else values

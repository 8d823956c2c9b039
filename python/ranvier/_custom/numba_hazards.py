"""What Numba compiles without complaint, but may not do what its author meant."""

import dis
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

from ranvier._custom.numba_cpu import is_numba_function
from ranvier._custom.packages import require
from ranvier._errors import PerformanceWarning

types = require("numba.core.types")


def _callees(dispatcher: Any, seen: set[Any]) -> Iterator[Any]:
    """The Numba functions that it names, directly or through others."""
    named = inspect.getclosurevars(dispatcher.py_func)
    for value in (*named.nonlocals.values(), *named.globals.values()):
        if is_numba_function(value) and value not in seen:
            seen.add(value)
            yield value
            yield from _callees(value, seen)


def _can_raise(dispatcher: Any) -> bool:
    instructions = dis.get_instructions(dispatcher.py_func)
    return any(instruction.opname == "RAISE_VARARGS" for instruction in instructions)


def warn_of_hazards(dispatcher: Any, compiled: Any, copied: list[int], name: str) -> None:
    if copied:
        warnings.warn(
            f"{name} may write to its inputs {copied}, so it gets copies, and what it writes to "
            "them is lost. To update an input, name it in input_output_aliases.",
            PerformanceWarning,
            stacklevel=2,
        )
    if compiled.signature.return_type != types.none:
        warnings.warn(
            f"{name} returns a value, which is ignored. Its results are what it writes to its "
            "last parameters.",
            stacklevel=2,
        )
    # A loop that raises by itself is compiled as a serial one, so only callees are at risk.
    for function in (dispatcher, *_callees(dispatcher, {dispatcher})):
        if function.targetoptions.get("parallel") and (
            raiser := next(filter(_can_raise, _callees(function, {function})), None)
        ):
            warnings.warn(
                f"{name}: {raiser.__name__!r} can raise, and Numba discards an exception that "
                "is raised within a prange loop. Make that check before the loop.",
                stacklevel=2,
            )

"""Many public functions from one implementation, each with its own name and signature."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ranvier._matrices.generated.exports import JITCStructure
from ranvier._runtime.arguments import Backend, Shape

Function = Callable[..., Any]

# A parameter has the same type in every function. Those not listed take any array.
_TYPES: dict[str, Any] = {
    "shape": Shape,
    "backend": Backend,
    "max_row_nnz": int | None,
    "pack_axis": int,
    "matrix_mode": str,
    "structure": JITCStructure | None,
} | dict.fromkeys(("transpose", "corder", "weighted"), bool)


def _parameters(text: str) -> Iterator[inspect.Parameter]:
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for item in text.split(", "):
        name, _, literal = item.partition("=")
        if name == "*":
            kind = inspect.Parameter.KEYWORD_ONLY
        else:
            default = ast.literal_eval(literal) if literal else inspect.Parameter.empty
            yield inspect.Parameter(name, kind, default=default, annotation=_TYPES.get(name, Any))


def publish(implementation: Function, header: str, doc: str) -> Function:
    """The function that `header` declares, such as "csrmv(data, v, *, transpose=False)".

    It calls `implementation` with its own name, for errors, and then every argument: those before
    the star by position, and the others by keyword. Its docstring ends with what the
    implementation's module says of the whole family.
    """
    name, _, parameters = header.removesuffix(")").partition("(")
    signature = inspect.Signature(list(_parameters(parameters)), return_annotation=Any)
    known = signature.parameters
    positional = [p.name for p in known.values() if p.kind != p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in known.values() if p.default is not p.empty}

    def function(*args: Any, **kwargs: Any) -> Any:
        passed = dict(zip(positional, args, strict=False)) | kwargs
        given = defaults | passed
        if len(passed) != len(args) + len(kwargs) or given.keys() != known.keys():
            try:
                signature.bind(*args, **kwargs)  # Too slow for every call, but it names the fault.
            except TypeError as error:
                raise TypeError(f"{name}: {error}.") from None
        return implementation(name, *[given.pop(key) for key in positional], **given)

    function.__name__ = function.__qualname__ = name
    family = (sys.modules[implementation.__module__].__doc__ or "").partition("\n\n")[2]
    function.__module__, function.__doc__ = "ranvier", f"{doc}\n\n{family}".strip()
    function.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    function.__annotations__["return"] = Any
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function

"""Generated matrices as functions of raw arrays.

Each function is written once, for `parameters`, and published for each family under that family's
own names for them.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ranvier._matrices.events.arrays import as_operand
from ranvier._matrices.generated.exports import JITCStructure
from ranvier._matrices.generated.families import JITCNormalR, JITCScalarR, JITCUniformR
from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._product.spec import Reading
from ranvier._runtime.arguments import matrix_shape

__all__ = [
    "binary_jitnmm",
    "binary_jitnmv",
    "binary_jitsmm",
    "binary_jitsmv",
    "binary_jitumm",
    "binary_jitumv",
    "jitn",
    "jitnmm",
    "jitnmv",
    "jitnmv_dt2t",
    "jits",
    "jitsmm",
    "jitsmv",
    "jitsmv_dt2t",
    "jitu",
    "jitumm",
    "jitumv",
    "jitumv_dt2t",
]

Function = Callable[..., Any]

_FAMILIES: dict[str, tuple[type[JITCMatrix], tuple[str, ...], str]] = {
    "s": (JITCScalarR, ("weight",), "all weigh `weight`"),
    "u": (JITCUniformR, ("w_low", "w_high"), "are uniform from `w_low` to `w_high`"),
    "n": (JITCNormalR, ("w_loc", "w_scale"), "are normal, of mean `w_loc` and deviation `w_scale`"),
}

_DOCUMENTATION = """{summary}

Entries are present with probability `prob`, and {law}.
M has `shape`, or its reverse if `transpose`. With `corder=False`, event products follow the spikes.
Flipping both `transpose` and `corder` transposes M; flipping one gives another matrix.
A `seed` of None draws one when the call is traced. See also `JITCMatrix`.
"""


class _Call(NamedTuple):
    """What all the functions take."""

    where: str
    family: type[JITCMatrix]
    values: Sequence[Any]
    shape: tuple[int, int]
    transpose: bool
    corder: bool
    backend: str | None

    def matrix(self, reverse: bool, matrix_mode: str = "mv") -> JITCMatrix:
        if matrix_mode not in ("mv", "mm"):
            raise ValueError(f"{self.where}: matrix_mode is {matrix_mode!r}; leave it out.")
        matrix, shape = object.__new__(self.family), self.shape[:: -1 if reverse else 1]
        matrix._define(self.where, self.values, shape, self.corder, backend=self.backend)
        return matrix

    def product(self, x: Any, reading: Reading, rank: int, matrix_mode: str = "mv") -> Any:
        matrix, operand = self.matrix(self.transpose, matrix_mode), as_operand(x, reading, True)
        return matrix._multiply(self.where, operand, from_rows=False, ranks=(rank,))


def _dense(call: _Call, seed: Any, *, matrix_mode: str = "mv") -> Any:
    """A generated matrix M as a dense array. Both values of `matrix_mode` give the same."""
    return call.matrix(call.transpose, matrix_mode).todense()


def _mv(call: _Call, vector: Any, seed: Any = None) -> Any:
    """A generated matrix M times a vector of values."""
    return call.product(vector, Reading.VALUES, 1)


def _mm(call: _Call, B: Any, seed: Any = None, *, matrix_mode: str = "mm") -> Any:
    """A generated matrix M times the values (neurons, batch)."""
    return call.product(B, Reading.VALUES, 2, matrix_mode)


def _binary_mv(call: _Call, vector: Any, seed: Any = None) -> Any:
    """A generated matrix M times a vector of events."""
    return call.product(vector, Reading.EVENTS, 1)


def _binary_mm(call: _Call, B: Any, seed: Any = None) -> Any:
    """A generated matrix M times the events (neurons, batch)."""
    return call.product(B, Reading.EVENTS, 2)


def _dt2t(call: _Call, y: Any, seed: Any, *, structure: JITCStructure | None = None) -> Any:
    """Each weight times y[row], or y[column] if `transpose`, in CSR order of the M of `shape`.

    `prob` and `seed` must be concrete, unless `structure` is that of the same matrix, prepared.
    """
    matrix = call.matrix(False)
    if structure is not None and (structure.kind, structure.shape) != (matrix._kind, call.shape):
        raise ValueError(
            f"{call.where}: structure is that of another family or shape. Pass "
            f"{call.family.__name__}(..., shape={call.shape}).prepare_structure().structure."
        )
    matrix._structure = structure
    return matrix.dt2t_transposed(y) if call.transpose else matrix.dt2t(y)


def _keywords(
    *, shape: tuple[int, int], transpose: bool = False, corder: bool = True, backend: Any = None
) -> None:
    """Its signature lists the keywords that all the functions have."""


def _publish(template: Function, name: str, letter: str) -> Function:
    """`name(parameters..., prob, the template's arguments..., *, keywords...)`."""
    family, parameters, law = _FAMILIES[letter]
    leading = (*parameters, "prob")
    listed = [
        *(inspect.Parameter(first, inspect.Parameter.POSITIONAL_OR_KEYWORD) for first in leading),
        *inspect.signature(_keywords).parameters.values(),
        *list(inspect.signature(template).parameters.values())[1:],
    ]
    signature = inspect.Signature(sorted(listed, key=lambda parameter: parameter.kind))

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}: {error}.") from None
        bound.apply_defaults()
        given = bound.arguments
        values = (*map(given.pop, leading), given["seed"])
        shape = matrix_shape(name, given.pop("shape"))
        options = map(given.pop, ("transpose", "corder", "backend"))
        return template(_Call(name, family, values, shape, *options), **given)

    function.__name__ = function.__qualname__ = name
    function.__module__ = "ranvier"
    function.__doc__ = _DOCUMENTATION.format(summary=inspect.getdoc(template), law=law)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _for_each_family(template: Function, name: str) -> list[Function]:
    return [_publish(template, name.replace("X", letter), letter) for letter in _FAMILIES]


jits, jitu, jitn = _for_each_family(_dense, "jitX")
jitsmv, jitumv, jitnmv = _for_each_family(_mv, "jitXmv")
jitsmm, jitumm, jitnmm = _for_each_family(_mm, "jitXmm")
binary_jitsmv, binary_jitumv, binary_jitnmv = _for_each_family(_binary_mv, "binary_jitXmv")
binary_jitsmm, binary_jitumm, binary_jitnmm = _for_each_family(_binary_mm, "binary_jitXmm")
jitsmv_dt2t, jitumv_dt2t, jitnmv_dt2t = _for_each_family(_dt2t, "jitXmv_dt2t")

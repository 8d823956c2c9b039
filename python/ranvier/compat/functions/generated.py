"""Generated matrices as functions of raw arrays.

Each function is written once, for `parameters`, and published for each family under that family's
own names for them.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from ranvier._matrices.events.arrays import as_operand
from ranvier._matrices.generated.exports import JITCStructure
from ranvier._matrices.generated.families import JITCNormalR, JITCScalarR, JITCUniformR
from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._product.spec import Reading
from ranvier._runtime.arguments import matrix_shape
from ranvier.compat.functions.publish import Function, publish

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

_FAMILIES: dict[str, tuple[type[JITCMatrix], tuple[str, ...], str]] = {
    "s": (JITCScalarR, ("weight",), "all weigh `weight`"),
    "u": (JITCUniformR, ("w_low", "w_high"), "are uniform from `w_low` to `w_high`"),
    "n": (JITCNormalR, ("w_loc", "w_scale"), "are normal, of mean `w_loc` and deviation `w_scale`"),
}

_KEYWORDS = "*, shape, transpose=False, corder=True, backend=None"

_DOCUMENTATION = """{summary}

Entries are present with probability `prob`, and {law}.
M has `shape`, or its reverse if `transpose`.
With `corder=False`, products with spikes are event-driven.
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


def _dense(call: _Call, matrix_mode: str) -> Any:
    """A generated matrix M as a dense array. Both values of `matrix_mode` give the same."""
    return call.matrix(call.transpose, matrix_mode).todense()


def _mv(call: _Call, vector: Any) -> Any:
    """A generated matrix M times a vector of values."""
    return call.product(vector, Reading.VALUES, 1)


def _mm(call: _Call, B: Any, matrix_mode: str) -> Any:
    """A generated matrix M times the values (neurons, batch)."""
    return call.product(B, Reading.VALUES, 2, matrix_mode)


def _binary_mv(call: _Call, vector: Any) -> Any:
    """A generated matrix M times a vector of events."""
    return call.product(vector, Reading.EVENTS, 1)


def _binary_mm(call: _Call, B: Any) -> Any:
    """A generated matrix M times the events (neurons, batch)."""
    return call.product(B, Reading.EVENTS, 2)


def _dt2t(call: _Call, y: Any, structure: JITCStructure | None) -> Any:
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


def _publish(template: Function, header: str, letter: str) -> Function:
    family, parameters, law = _FAMILIES[letter]
    count = len(parameters) + 1

    def call(where: str, *args: Any, shape: Any, **keywords: Any) -> Any:
        *given, seed = args
        options = [keywords.pop(name) for name in ("transpose", "corder", "backend")]
        common = _Call(where, family, (*given[:count], seed), matrix_shape(where, shape), *options)
        return template(common, *given[count:], **keywords)

    header = header.format(X=letter, P=", ".join((*parameters, "prob")), K=_KEYWORDS)
    return publish(call, header, _DOCUMENTATION.format(summary=inspect.getdoc(template), law=law))


def _for_each_family(template: Function, header: str) -> list[Function]:
    """In `header`, X is the family's letter, P its parameters and `prob`, and K the keywords."""
    return [_publish(template, header, letter) for letter in _FAMILIES]


jits, jitu, jitn = _for_each_family(_dense, "jit{X}({P}, seed, {K}, matrix_mode='mv')")
jitsmv, jitumv, jitnmv = _for_each_family(_mv, "jit{X}mv({P}, vector, seed=None, {K})")
jitsmm, jitumm, jitnmm = _for_each_family(_mm, "jit{X}mm({P}, B, seed=None, {K}, matrix_mode='mm')")
binary_jitsmv, binary_jitumv, binary_jitnmv = _for_each_family(
    _binary_mv, "binary_jit{X}mv({P}, vector, seed=None, {K})"
)
binary_jitsmm, binary_jitumm, binary_jitnmm = _for_each_family(
    _binary_mm, "binary_jit{X}mm({P}, B, seed=None, {K})"
)
jitsmv_dt2t, jitumv_dt2t, jitnmv_dt2t = _for_each_family(
    _dt2t, "jit{X}mv_dt2t({P}, y, seed, {K}, structure=None)"
)

"""The three kinds of weight, each with an R and a C class that are one another's transposes."""

import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.base import Binary
from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._product.spec import WeightKind
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import Shape, is_traced, split_array
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier._runtime.pytree import public_pytree

Buffers = dict[str, Any] | None


def _scalar(matrix: JITCMatrix, other: Any) -> Any:
    if hasattr(other, "todense"):
        raise matrix._lacks("arithmetic with this matrix; use tocsr() or todense() first")
    value, unit = split_array(other)
    if value.size != 1:
        raise matrix._lacks(f"arithmetic with the shape {value.shape}; use tocsr() first")
    return units.restore(value.reshape(()), unit)


class JITCScalarMatrix(JITCMatrix):
    """Base of the generated matrices whose entries all have one `weight`. See `JITCMatrix`."""

    _kind = WeightKind.SHARED
    _arguments = _attributes = ("weight",)
    weight: Any

    def __init__(
        self,
        weight: Any,
        prob: Any = None,
        seed: Any = None,
        *,
        shape: Shape,
        corder: bool | None = None,
        event_side: str | None = None,
        backend: str | None = None,
        buffers: Buffers = None,
    ) -> None:
        values = weight, prob, seed
        self._define(type(self).__name__, values, shape, corder, event_side, backend, buffers)

    def _has_pattern_of(self, other: JITCMatrix) -> bool:
        if (self.shape, self.corder) != (other.shape, other.corder):
            return False
        if self.prob is other.prob and self.seed is other.seed:
            return True
        generators = [matrix._drawn("arithmetic").generator for matrix in (self, other)]
        return not is_traced(*generators) and np.array_equal(*generators)

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Self:
        """The matrix of the weight `fn(weight, other)`, or `fn(other, weight)` if `reverse`.

        `other` is one value, or such a matrix with the same pattern.
        """
        is_alike = isinstance(other, JITCScalarMatrix) and self._has_pattern_of(other)
        value = other.weight if is_alike else _scalar(self, other)
        return self.apply(lambda weight: fn(value, weight) if reverse else fn(weight, value))


class _DrawnWeights(JITCMatrix):
    """Weights a + b u. Arithmetic acts on each entry, so it must keep that form."""

    def _refuse(self, what: str) -> UnsupportedOperationError:
        return UnsupportedOperationError(
            f"{type(self).__name__}: {what} would not leave the weights {self._kind.name.lower()}. "
            "Use tocsr() or todense() first."
        )

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Self:
        """The matrix of the weights `fn(w, other)`, or `fn(other, w)` if `reverse`.

        `other` is one value, and `fn` adds, subtracts, multiplies, or divides by it.
        """
        value = _scalar(self, other)
        adds, subtracts = fn in (operator.add, jnp.add), fn in (operator.sub, jnp.subtract)
        divides = fn in (operator.truediv, jnp.divide) and not reverse
        if not (adds or subtracts or divides or fn in (operator.mul, jnp.multiply)):
            raise self._refuse(f"{getattr(fn, '__name__', fn)} in this order")
        first, second = (fn(value, p) if reverse else fn(p, value) for p in self._parameters)
        if self._kind == WeightKind.NORMAL and (adds or subtracts):
            second = -self._parameters[1] if subtracts and reverse else self._parameters[1]
        return self._with_parameters(first, second)

    def __abs__(self) -> Self:
        raise self._refuse("abs")


class JITCUniformMatrix(_DrawnWeights):
    """Base of the generated matrices with weights uniform from `low` to `high`."""

    _kind = WeightKind.UNIFORM
    _arguments, _attributes = ("low", "high"), ("wlow", "whigh")
    wlow: Any
    whigh: Any

    def __init__(
        self,
        low: Any,
        high: Any = None,
        prob: Any = None,
        seed: Any = None,
        *,
        shape: Shape,
        corder: bool | None = None,
        event_side: str | None = None,
        backend: str | None = None,
        buffers: Buffers = None,
    ) -> None:
        where = type(self).__name__
        self._define(where, (low, high, prob, seed), shape, corder, event_side, backend, buffers)
        low, high = (units.split(bound)[0] for bound in self._parameters)
        if not is_traced(low, high) and np.asarray(low) > np.asarray(high):
            raise ValueError(f"{where}: low is {low}, above high, {high}. Exchange them.")

    def __abs__(self) -> Self:
        """Bounds of opposite signs are refused."""
        low, high = (units.split(bound)[0] for bound in self._parameters)
        with jax.ensure_compile_time_eval():
            is_one_sided = jnp.sign(low) * jnp.sign(high) >= 0
        if is_traced(is_one_sided):
            name = f"abs of a {type(self).__name__}: low"
            rule = "high has the opposite sign. Use tocsr() or todense() first."
            lows = jnp.broadcast_to(low, is_one_sided.shape)
            is_one_sided = traced.require(name, lows, is_one_sided, rule)
        elif not is_one_sided:
            raise self._refuse("abs, between bounds of opposite signs,")
        return self.apply(lambda bound: abs(bound) * jnp.where(is_one_sided, 1.0, jnp.nan))


class JITCNormalMatrix(_DrawnWeights):
    """Base of the generated matrices with normal weights, of mean `loc` and deviation `scale`."""

    _kind = WeightKind.NORMAL
    _arguments, _attributes = ("loc", "scale"), ("wloc", "wscale")
    wloc: Any
    wscale: Any

    def __init__(
        self,
        loc: Any,
        scale: Any = None,
        prob: Any = None,
        seed: Any = None,
        *,
        shape: Shape,
        corder: bool | None = None,
        event_side: str | None = None,
        backend: str | None = None,
        buffers: Buffers = None,
    ) -> None:
        values = loc, scale, prob, seed
        self._define(type(self).__name__, values, shape, corder, event_side, backend, buffers)


@public_pytree
class JITCScalarR(JITCScalarMatrix):
    """A generated matrix of `(weight, prob, seed)`. `JITCMatrix` describes the arguments."""


@public_pytree
class JITCScalarC(JITCScalarMatrix):
    """The class of a transposed `JITCScalarR`; equal arguments give an equal matrix."""


@public_pytree
class JITCUniformR(JITCUniformMatrix):
    """A generated matrix of `(low, high, prob, seed)`. `JITCMatrix` describes the arguments."""


@public_pytree
class JITCUniformC(JITCUniformMatrix):
    """The class of a transposed `JITCUniformR`; equal arguments give an equal matrix."""


@public_pytree
class JITCNormalR(JITCNormalMatrix):
    """A generated matrix of `(loc, scale, prob, seed)`. `JITCMatrix` describes the arguments."""


@public_pytree
class JITCNormalC(JITCNormalMatrix):
    """The class of a transposed `JITCNormalR`; equal arguments give an equal matrix."""


JITCScalarR._twin, JITCScalarC._twin = JITCScalarC, JITCScalarR
JITCUniformR._twin, JITCUniformC._twin = JITCUniformC, JITCUniformR
JITCNormalR._twin, JITCNormalC._twin = JITCNormalC, JITCNormalR

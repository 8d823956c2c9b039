"""What every neuron and synapse is: an immutable pytree whose parameters are checked."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import counted
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import is_traced

Shape = int | tuple[int, ...]


def exp(x: Any) -> Any:
    """A Python number stays one, so it is worked in float64 and takes the state's type."""
    return math.exp(x) if isinstance(x, float) else jnp.exp(x)


def expm1(x: Any) -> Any:
    return math.expm1(x) if isinstance(x, float) else jnp.expm1(x)


def fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether it broadcasts to `target`."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a in (1, b) for a, b in pairs)


def is_zero(x: Any) -> bool:
    """Whether it is the Python number, for which a step can leave an operation out."""
    return isinstance(x, int | float) and x == 0


def plus(a: Any, b: Any) -> Any:
    return a if is_zero(b) else b if is_zero(a) else a + b


def without_unit(where: str, value: Any) -> Any:
    try:
        unit = units.split(value)[1]
    except TypeError as error:
        raise TypeError(f"{where}: {error}") from None
    if unit is not None:
        raise TypeError(f"{where} is in {unit}; expected a plain number. Divide it by its unit.")
    return value


def plain(where: str, value: Any) -> Any:
    """A Python float, or a floating-point array."""
    if isinstance(value := without_unit(where, value), numbers.Real):
        return float(value)
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(f"{where} is {value!r}; expected a number or an array.") from None
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def require(where: str, value: Any, test: Callable[[Any], Any], expected: str) -> Any:
    """`value`, if all of it passes `test`. Where a traced failure cannot raise, it is NaN."""
    if is_traced(value):
        return traced.or_nan(traced.require(where, value, test(value), expected), value)
    values = np.asarray(value)
    if not (is_good := test(values)).all():
        raise ValueError(f"{where} is {values[~is_good][0]:g}; {expected}")
    return value


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """A subclass is a frozen dataclass. Its fields are leaves, but for those in `_STATIC`."""

    dt: float

    _STATIC: ClassVar[tuple[str, ...]] = ("dt",)
    _POSITIVE: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        def flatten(part: Part) -> tuple[list[Any], tuple[Any, ...]]:
            leaves = [(jax.tree_util.GetAttrKey(x), getattr(part, x)) for x in cls._parameters()]
            return leaves, tuple(getattr(part, name) for name in cls._STATIC)

        def unflatten(static: tuple[Any, ...], leaves: Iterable[Any]) -> Part:
            # Without the constructor: a gradient or an optimiser's mask is no valid parameter.
            part, names = object.__new__(cls), (*cls._STATIC, *cls._parameters())
            vars(part).update(zip(names, (*static, *leaves), strict=True))
            return part

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    @classmethod
    def _parameters(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name not in cls._STATIC]

    def __post_init__(self) -> None:
        dt = plain(self._named("dt"), self.dt)
        if is_traced(dt) or np.ndim(dt) or not 0 < float(dt) < math.inf:
            raise ValueError(f"{self._named('dt')} is {dt}; expected one fixed time above 0.")
        vars(self)["dt"] = float(dt)
        for name in self._parameters():
            vars(self)[name] = self._converted(name, getattr(self, name))
        self._checked()
        for name, value in self._numbers():
            if not is_traced(value):
                require(self._named(name), value, lambda x: x == x, "expected a number.")

    def _numbers(self) -> list[tuple[str, Any]]:
        """The parameters that are numbers or arrays."""
        found = ((name, getattr(self, name)) for name in self._parameters())
        each = ((name, x) for name, own in found for x in (own if type(own) is tuple else [own]))
        return [(name, x) for name, x in each if isinstance(x, float | jax.Array)]

    def _given(self, name: str, value: Any) -> Any:
        """An argument of `init` or `step`. Events count as 0 and 1."""
        return value if is_zero(value) else without_unit(self._named(name), counted(value))

    def _filled(self, shape: Shape, value: Any, dtype: Any) -> jax.Array:
        """A variable of the state, for which each parameter must have a value."""
        state = filled(shape, self._given("the first value", value), dtype)
        if state.dtype.itemsize < 4:
            raise TypeError(
                f"{self._named('dtype')} is {state.dtype}, which would round a step's change away. "
                "Use float32 or float64."
            )
        for name, own in self._numbers():
            if not fits(np.shape(own), state.shape):
                raise ValueError(
                    f"{self._named(name)} has the shape {np.shape(own)}; expected one value, or a "
                    f"shape that broadcasts to the state's {state.shape}."
                )
        return state

    def _named(self, name: str) -> str:
        return f"{type(self).__name__}: {name}"

    def _converted(self, name: str, value: Any) -> Any:
        if value is None and self.__dataclass_fields__[name].default is None:
            return None
        return plain(self._named(name), value)

    def _checked(self) -> Self:
        """The part for `step` to use. Learning may have changed it since it was made."""

        def positive(name: str) -> Any:
            where, expected = self._named(name), "expected a value above 0."
            return jax.tree.map(
                lambda x: require(where, x, lambda x: x > 0, expected), getattr(self, name)
            )

        part = object.__new__(type(self))
        vars(part).update(vars(self), **{name: positive(name) for name in self._POSITIVE})
        return part

    def _decay(self, tau: Any) -> Any:
        return exp(-self.dt / tau)


def filled(shape: Shape, value: Any, dtype: Any) -> jax.Array:
    """Not weakly typed, so that a loop's state keeps its type."""
    return jnp.broadcast_to(jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype)), shape)

"""brainunit's quantities, without importing it: whoever holds one has done so already."""

import sys
from collections.abc import Callable
from typing import Any

Unit = Any  # A brainunit.Unit, or None for a plain array.
# Their quantities pass for plain arrays.
_OTHERS = frozenset(("astropy", "brian2", "neo", "pint", "quantities", "unyt"))


def _brainunit() -> Any:
    return sys.modules.get("brainunit") or sys.modules.get("saiunit")


def _has_unit(value: Any) -> bool:
    if hasattr(value, "dim"):  # Brian2's.
        return not value.dim.is_dimensionless
    return hasattr(value, "unit") or hasattr(value, "units")


def split(value: Any) -> tuple[Any, Unit]:
    """The plain part of a quantity, a bare unit or an array, and its unit."""
    units = _brainunit()
    if units is not None:
        if isinstance(value, units.Quantity):
            return value.mantissa, value.unit
        if isinstance(value, units.Unit):
            return 1, value
    if (package := type(value).__module__.partition(".")[0]) in _OTHERS and _has_unit(value):
        raise TypeError(
            f"A quantity of the package {package} would lose its unit here: {value!r}. Pass a "
            "quantity of brainunit, or a plain number in the unit that the call states."
        )
    return value, None


def attach(array: Any, *units: Unit) -> Any:
    """`array` in the product of `units`; a plain array if that has no dimension."""
    present = [unit for unit in units if unit is not None]
    if not present:
        return array
    for unit in present[1:]:
        present[0] = present[0] * unit
    return _brainunit().maybe_decimal(_brainunit().Quantity(array, unit=present[0]))


def restore(array: Any, unit: Unit) -> Any:
    """The inverse of `split`."""
    return array if unit is None else _brainunit().Quantity(array, unit=unit)


def named(name: str) -> Unit:
    """One of brainunit's units, for a caller who was given a quantity."""
    return getattr(_brainunit(), name)


def in_unit(value: Any, unit: Unit, what: str = "A value", remedy: str = "") -> Any:
    """The plain part of `value` once converted to `unit`, or brainunit's UnitMismatchError.

    Args:
        what: the call and the argument, as in "to_steps: time", with which the error begins.
        remedy: with which it ends.
    """
    first = value[0] if isinstance(value, list | tuple) and value else value
    if unit is None and split(first)[1] is None:
        return value
    units = _brainunit()
    plain, own = split(value)
    given = units.Quantity(plain) if own is None else restore(plain, own)
    unit = units.UNITLESS if unit is None else unit
    if not given.unit.has_same_dim(unit):
        has = "has no unit" if given.unit.is_unitless else f"is in {given.unit}"
        expected = "no unit" if unit.is_unitless else f"a unit that converts to {unit}"
        raise units.UnitMismatchError(f"{what} {has}; expected {expected}. {remedy}".rstrip())
    return given.to(unit).mantissa


def check_dimension(message: str, value: Any, unit: Unit) -> None:
    """Raises brainunit's DimensionMismatchError unless `value` can be converted to `unit`."""
    if unit is not None or split(value)[1] is not None:
        _brainunit().fail_for_dimension_mismatch(
            restore(1, split(value)[1]), restore(1, unit), message
        )


def same(a: Unit, b: Unit) -> bool:
    if a is None or b is None:
        return all(unit is None or unit.is_unitless for unit in (a, b))
    return bool(a == b)


def linear(fn: Callable[[Any], Any], value: Any) -> Any:
    """Applies a linear function of plain arrays to an array or a quantity."""
    plain, unit = split(value)
    return restore(fn(plain), unit)

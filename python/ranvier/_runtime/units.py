"""brainunit's quantities, without importing it: whoever holds one has done so already."""

import sys
from collections.abc import Callable
from typing import Any

Unit = Any  # A brainunit.Unit, or None for a plain array.


def _brainunit() -> Any:
    return sys.modules.get("brainunit") or sys.modules.get("saiunit")


def split(value: Any) -> tuple[Any, Unit]:
    """The plain part of a quantity, a bare unit or an array, and its unit."""
    units = _brainunit()
    if units is not None:
        if isinstance(value, units.Quantity):
            return value.mantissa, value.unit
        if isinstance(value, units.Unit):
            return 1, value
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


def in_unit(value: Any, unit: Unit) -> Any:
    """The plain part of `value` once converted to `unit`, or brainunit's UnitMismatchError."""
    if unit is None and split(value)[1] is None:
        return value
    units = _brainunit()
    return units.Quantity(value).to(units.UNITLESS if unit is None else unit).mantissa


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

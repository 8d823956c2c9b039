"""Events with one element each."""

from typing import Any

from ranvier._matrices.events.arrays import EventRepresentation
from ranvier._matrices.events.packed import BitPackedBinary
from ranvier._product.spec import Operand, Reading
from ranvier._runtime.arguments import check_real
from ranvier._runtime.pytree import public_pytree


@public_pytree
class BinaryArray(EventRepresentation):
    """Spikes. Any value but zero is an event, and its size is not used.

    The derivative by float events is that of the linear product, at silent positions too, which
    is what surrogate-gradient training needs.
    """

    def bitpack(self) -> BitPackedBinary:
        """The same events, packed into words."""
        return BitPackedBinary(self._value)


@public_pytree
class WeightedArray(EventRepresentation):
    """Graded events, such as spike counts: the exact product, which skips the zeros."""

    def _hold(self, value: Any) -> None:
        check_real("WeightedArray", "value", value)
        super()._hold(value)

    def _operand(self, batch_last: bool) -> Operand:
        return Operand(self._value, Reading.NONZERO)

    def _counted(self) -> Any:
        return self._value

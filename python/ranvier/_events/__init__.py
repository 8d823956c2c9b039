"""Spikes, wrapped so that `@` follows them."""

from ranvier._events.arrays import BinaryArray, EventRepresentation, WeightedArray
from ranvier._events.packed import BitPackedBinary, CompactBinary, bitpack

__all__ = [
    "BinaryArray",
    "BitPackedBinary",
    "CompactBinary",
    "EventRepresentation",
    "WeightedArray",
    "bitpack",
]

"""Spikes, wrapped so that `@` follows them."""

from ranvier._matrices.events.arrays import BinaryArray, EventRepresentation, WeightedArray
from ranvier._matrices.events.packed import BitPackedBinary, CompactBinary, bitpack

__all__ = [
    "BinaryArray",
    "BitPackedBinary",
    "CompactBinary",
    "EventRepresentation",
    "WeightedArray",
    "bitpack",
]

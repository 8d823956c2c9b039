"""Spikes, wrapped so that `@` follows them."""

from ranvier._matrices.events.arrays import EventRepresentation
from ranvier._matrices.events.packed import BitPackedBinary, CompactBinary, bitpack
from ranvier._matrices.events.unpacked import BinaryArray, WeightedArray

__all__ = [
    "BinaryArray",
    "BitPackedBinary",
    "CompactBinary",
    "EventRepresentation",
    "WeightedArray",
    "bitpack",
]

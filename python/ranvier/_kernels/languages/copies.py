"""Keeps a kernel from changing its inputs, whose memory JAX shares with their other readers.

An input is copied unless the kernel is proven only to read it. XLA makes the copy, and only where
the input is read again: the input is aliased to an extra result, which the kernel never sees.
"""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

from jax.core import ShapedArray

from ranvier._runtime.errors import PerformanceWarning
from ranvier._runtime.primitive import Avals


def with_copies(
    ins: Sequence[Any], outs: Avals, aliases: dict[int, int], unproven: Collection[int]
) -> tuple[Avals, dict[int, int]]:
    """The results and aliases of a call that may write to its `unproven` inputs."""
    copied = [index for index in range(len(ins)) if index in unproven and index not in aliases]
    extra = (ShapedArray(ins[index].shape, ins[index].dtype) for index in copied)
    places = {index: len(outs) + offset for offset, index in enumerate(copied)}
    return (*outs, *extra), aliases | places


def warn_of_copies(name: str, unproven: Collection[int], aliased: Collection[int]) -> None:
    if copied := sorted(set(unproven).difference(aliased)):
        warnings.warn(
            f"{name} may write to its inputs {copied}, so it gets copies, and what it writes to "
            "them is lost. To update an input, name it in input_output_aliases. For the reads "
            "that need no copy, see docs/kernel-languages.md.",
            PerformanceWarning,
            stacklevel=2,
        )

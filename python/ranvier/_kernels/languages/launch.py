"""The shape of a CUDA launch."""

import math
import operator
from typing import Any, NamedTuple

_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 1 << 20  # Beyond any device; the driver refuses what a given one lacks.


def _extents(value: Any, what: str, caller: str) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, value if isinstance(value, tuple | list) else [value]))
    except TypeError:
        extents = ()
    if not 1 <= len(extents) <= 3 or min(extents) < 0:
        raise ValueError(
            f"{caller}: {what} must be one to three integers, none negative, got {value!r}."
        )
    return extents


class Launch(NamedTuple):
    """Three extents each, and the bytes of dynamic shared memory. An empty grid runs nothing."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_mem: int

    @classmethod
    def of(cls, grid: Any, block: Any, shared_mem: int, caller: str) -> "Launch":
        grid = (*_extents(grid, "grid", caller), 1, 1)[:3]
        block = (*_extents(block, "block", caller), 1, 1)[:3]
        if any(map(operator.gt, grid, _MAX_GRID)):
            raise ValueError(f"{caller}: the grid {grid} is beyond CUDA's limit, {_MAX_GRID}.")
        if any(map(operator.gt, block, _MAX_BLOCK)) or not 0 < math.prod(block) <= _MAX_THREADS:
            raise ValueError(
                f"{caller}: a block has 1 to {_MAX_THREADS} threads, within {_MAX_BLOCK}; got "
                f"{block}."
            )
        if not 0 <= operator.index(shared_mem) <= _MAX_SHARED_BYTES:
            raise ValueError(
                f"{caller}: shared_mem must be 0 to {_MAX_SHARED_BYTES} bytes, got {shared_mem}."
            )
        return cls(grid, block, operator.index(shared_mem))

    @classmethod
    def covering(cls, dims: Any, threads_per_block: int, shared_mem: int, caller: str) -> "Launch":
        """A launch with at least `dims` threads along each axis."""
        extents = _extents(dims, "launch_dims", caller)
        if operator.index(threads_per_block) < 1:
            raise ValueError(
                f"{caller}: threads_per_block must be positive, got {threads_per_block}."
            )
        caps = [(threads_per_block,), (16, 16), (8, 8, 4)][len(extents) - 1]
        block = [max(1, min(pair)) for pair in zip(extents, caps, strict=True)]
        grid = [-(-extent // threads) for extent, threads in zip(extents, block, strict=True)]
        return cls.of(grid, block, shared_mem, caller)

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid

"""Floors: the time that a row's unavoidable work takes in bare loops on this CPU."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import ranvier

_SECONDS = jax.ShapeDtypeStruct((1,), np.float32)


@functools.cache
def _probes() -> Any:
    flags = ["-std=c++20", "-march=native", "-mprefer-vector-width=512"]
    return ranvier.load_cpp_file(Path(__file__).with_name("floor.cc"), extra_cflags=flags)


@functools.cache
def _microseconds(probe: str, **settings: Any) -> float:
    run = functools.partial(getattr(_probes(), probe), outs=_SECONDS, **settings)
    return 1e6 * min(float(run(threads=n)[0]) for n in {1, os.cpu_count() or 1})


class Work(NamedTuple):
    """What one step must do. Moving bytes and adding may overlap, so the longer of them counts.

    Attributes:
        held: the bytes that the steps go through, which decide the cache that serves them.
        read, updated: the bytes that a step only reads, and those that it also writes back.
        added, places: how many additions go to scattered places, and among how many floats.
    """

    held: float = 0
    read: float = 0
    updated: float = 0
    added: float = 0
    places: int = 1

    def microseconds(self) -> float:
        megabytes = min(self.held / 1e6, 1000)
        moving = sum(
            size * _microseconds("sweep", megabytes=megabytes, writes=writes)
            for size, writes in [(self.read, False), (self.updated, True)]
            if size
        )
        return max(moving, self.added and self.added * _microseconds("scatter", places=self.places))


def push(side: int, length: int, activity: float, batch: int = 1) -> Work:
    """Events through a square matrix of int32 targets and float32 weights."""
    entries = side * length
    visited = 1 - (1 - activity) ** batch
    return Work(8 * entries, 8 * entries * visited, added=entries * activity * batch, places=side)

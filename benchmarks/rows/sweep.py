"""Row W: products between and beyond the other rows' points. None may be slower than the peer's.

Each line changes one thing in row B1's matrix and its 1% of activity.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from benchmarks import floor, harness, matrix


class Point(NamedTuple):
    side: int = 20_000
    length: int = 500
    activity: float = 0.01  # At 1, the operand is of floats.
    batch: int = 1
    skew: float = 0  # The standard deviation of the logarithm of a row's length.
    pulled: bool = False  # `W @ x`, with no reverse index.


POINTS = [
    *(Point(side=n, length=min(n // 4, 500)) for n in (200, 2000, 6000, 60_000, 200_000)),
    *(Point(side=n, length=50) for n in (100_000, 140_000, 2_000_000)),
    *(Point(length=n) for n in (1, 5, 20, 100, 2000, 5000)),
    *(Point(activity=a) for a in (0.0001, 0.002, 0.004, 0.008, 0.016, 0.03, 0.3, 0.9)),
    *(Point(skew=s) for s in (1, 2, 3)),
    *(Point(batch=n) for n in (2, 3, 5, 8, 16, 128)),
    *(Point(batch=32, activity=a) for a in (0.001, 0.1, 0.5)),
    *(Point(activity=1, batch=n) for n in (1, 2, 8, 9, 32)),
    *(Point(activity=1, batch=n, pulled=True) for n in (2, 8, 9, 32)),
    *(Point(activity=1, length=n, pulled=True) for n in (1, 5, 50)),
    *(Point(activity=a, pulled=True) for a in (0.01, 0.5)),
]


@functools.lru_cache(1)
def _arrays(side: int, length: int, skew: float) -> tuple[Any, ...]:
    random = np.random.default_rng(0)
    shares = random.lognormal(0, skew, side)
    indptr = np.rint(np.r_[0, shares.cumsum()] * (side * length / shares.sum())).astype(np.int32)
    keys = np.repeat(np.arange(side) * side, np.diff(indptr))
    keys += random.integers(side, size=len(keys), dtype=np.int32)
    keys.sort()
    arrays = random.random(len(keys), np.float32), (keys % side).astype(np.int32), indptr
    return tuple(map(jnp.asarray, arrays))


def _workload(point: Point, xs: Any, library: Any) -> Any:
    def step(w: Any, x: Any) -> Any:
        x = x if point.activity == 1 else library.BinaryArray(x)
        return w @ x if point.pulled else x @ w

    arrays = _arrays(point.side, point.length, point.skew)
    return harness.in_scan(step), (library.CSR(arrays, shape=(point.side,) * 2), xs)


def _reference(point: Point, x: np.ndarray) -> np.ndarray:
    data, indices, indptr = map(np.asarray, _arrays(point.side, point.length, point.skew))
    w = scipy.sparse.csr_array((data.astype(np.float64), indices, indptr), (point.side,) * 2)
    return w @ x if point.pulled else x @ w


def _compare(point: Point) -> harness.Record:
    visited = 1 if point.pulled else point.activity
    work = floor.push(point.side, point.length, visited, point.batch)
    steps = int(np.clip(5e7 / (work.added + point.side * point.batch), 2, 2000))
    shape = (point.side,) if point.batch == 1 else (point.batch, point.side)
    shape = (steps, *(shape[::-1] if point.pulled else shape))
    xs = matrix.values(*shape) if point.activity == 1 else matrix.events(point.activity, *shape)
    changes = (f"{k} {v}" for k, v in point._asdict().items() if v != Point._field_defaults[k])
    # A whole tile of a batch can be added at once.
    work = work._replace(added=min(work.added, point.side * point.length))
    workload = functools.partial(_workload, point, xs)
    verify = harness.by_last_input(functools.partial(_reference, point))
    baseline = harness.last_steps(workload, steps, point.side * point.length * point.batch, verify)
    targets = harness.Targets(1, 1, 1, 1)
    return harness.compare(", ".join(changes), workload, steps, targets, work, verify, baseline)


def measure() -> Iterator[harness.Record]:
    return map(_compare, POINTS)

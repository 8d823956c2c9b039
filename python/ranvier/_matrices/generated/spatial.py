"""Synapses that are drawn by the distance between neurons. docs/generated.md defines the draws."""

from typing import Any

import numpy as np

from ranvier._runtime import units
from ranvier._runtime.arguments import matrix_shape
from ranvier._runtime.errors import ShapeError
from ranvier._runtime.packages import require

# About so many pairs are in memory at once.
_PAIRS_AT_ONCE = 1 << 22


def _mixed(z: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


def _uniform(seed: int, pre: np.ndarray, post: np.ndarray) -> np.ndarray:
    """A function of the pair alone, so that no order of the tree's changes a matrix."""
    pair = pre.astype(np.uint64) << np.uint64(32) | post.astype(np.uint64)
    state = _mixed(np.array([seed], np.uint64)) + (pair + 1) * np.uint64(0x9E3779B97F4A7C15)
    return (_mixed(state) >> np.uint64(11)) * 2.0**-53


def _plain(where: str, name: str, value: Any) -> np.ndarray:
    if (unit := units.split(value)[1]) is not None:
        raise TypeError(f"{where}: {name} is in {unit}. Divide all lengths by one unit.")
    return np.asarray(value, np.float64)


def _positions(where: str, name: str, given: Any, period: Any) -> np.ndarray:
    points = _plain(where, name, given)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or points.shape[1] == 0:
        raise ShapeError(
            f"{where}: {name} has shape {points.shape}; expected (neurons, coordinates)."
        )
    if (bad := np.flatnonzero(~np.isfinite(points).all(1))).size:
        raise ValueError(f"{where}: {name}[{bad[0]}] is {points[bad[0]]}; expected a position.")
    if period is None:
        return points
    if period.shape not in ((), points.shape[1:]) or not ((period > 0) & (period < np.inf)).all():
        raise ValueError(
            f"{where}: period is {period}; expected a length, or one for each coordinate."
        )
    return points % period % period  # A tiny negative number first rounds to the period itself.


def _probabilities(where: str, prob: Any, distances: np.ndarray) -> np.ndarray:
    values = np.asarray(prob(distances) if callable(prob) else prob, np.float64)
    if values.shape not in ((), distances.shape):
        raise ShapeError(f"{where}: prob has shape {values.shape}; expected one for each distance.")
    values = np.broadcast_to(values, distances.shape)
    if (bad := np.flatnonzero(~((values >= 0) & (values <= 1)))).size:
        raise ValueError(
            f"{where}: prob is {values[bad[0]]} at the distance {distances[bad[0]]}; expected a "
            "probability, from 0 to 1."
        )
    return values


def connect(
    where: str,
    pre: Any,
    post: Any,
    prob: Any,
    radius: Any,
    seed: int,
    period: Any,
    self_connections: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]:
    """The offsets, targets and lengths of the synapses by row, and the matrix's shape."""
    require("scipy")
    from scipy.spatial import KDTree

    period = None if period is None else _plain(where, "period", period)
    sources, targets = (_positions(where, *side, period) for side in (("pre", pre), ("post", post)))
    if sources.shape[1] != targets.shape[1]:
        raise ShapeError(
            f"{where}: pre has {sources.shape[1]} coordinates, and post {targets.shape[1]}."
        )
    radius = _plain(where, "radius", radius)
    if radius.shape or not radius >= 0:
        raise ValueError(f"{where}: radius is {radius}; expected one length, from 0.")
    shape, radius = matrix_shape(where, (len(sources), len(targets))), float(radius)
    tree = KDTree(targets, boxsize=period)
    ends = np.cumsum(tree.query_ball_point(sources, radius, return_length=True))
    cuts = np.flatnonzero(np.diff(ends // _PAIRS_AT_ONCE)) + 1

    def draw(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        own = KDTree(sources[rows], boxsize=period)
        pairs = own.sparse_distance_matrix(tree, radius, output_type="ndarray")
        pairs = pairs if self_connections else pairs[rows[pairs["i"]] != pairs["j"]]
        chances = _probabilities(where, prob, np.ascontiguousarray(pairs["v"]))
        pairs = pairs[_uniform(seed, rows[pairs["i"]], pairs["j"]) < chances]
        pairs = pairs[np.lexsort((pairs["j"], pairs["i"]))]
        return (
            np.bincount(pairs["i"], minlength=len(rows)),
            pairs["j"].astype(np.int32),
            pairs["v"].copy(),
        )

    parts = map(draw, np.split(np.arange(shape[0]), cuts))
    counts, indices, distances = map(np.concatenate, zip(*parts, strict=True))
    return np.append(0, np.cumsum(counts)), indices, distances, shape

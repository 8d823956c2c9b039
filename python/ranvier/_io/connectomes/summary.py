"""The statistics of a connectome that `ranvier inspect` reports."""

from pathlib import Path
from typing import Any

import numpy as np


def degrees_of(matrix: Any) -> dict[str, np.ndarray]:
    return {
        "out_degree": np.diff(matrix.indptr),
        "in_degree": np.bincount(matrix.indices, minlength=matrix.shape[1]),
    }


def _summary(values: np.ndarray) -> dict[str, Any]:
    if not values.size:
        return dict.fromkeys(("min", "median", "mean", "max"))
    return {
        "min": values.min().item(),
        "median": float(np.median(values)),
        "mean": float(values.mean(dtype=np.float64)),
        "max": values.max().item(),
    }


def describe(found: Any, path: Path) -> dict[str, Any]:
    """Of a `Connectome`, as plain data."""
    matrix, weights = found.matrix, found.matrix.data
    degrees = degrees_of(matrix)
    report = {
        "file": str(path),
        "read_as": found.how,
        "neurons": len(found.names),
        "shape": list(matrix.shape),
        "edges": found.edges,
        "synapses": matrix.nnz,
        "repeated_pairs": found.edges - matrix.nnz,
        "self_connections": int((matrix.indices == matrix.tocoo(copy=False).row).sum()),
        "weights": _summary(weights)
        | {"sum": float(weights.sum(dtype=np.float64)), "negative": int((weights < 0).sum())},
    }
    for name, counts in degrees.items():
        most = found.names[counts.argmax()] if counts.size else None
        report[name] = _summary(counts) | {"zero": int((counts == 0).sum()), "highest": most}
    return report

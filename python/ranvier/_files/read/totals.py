"""Rows and columns of totals, as pivot tables have them, which would pass for neurons."""

from typing import Any

import numpy as np
import scipy.sparse

from ranvier._files.errors import shown, unclear
from ranvier._files.read.job import Job
from ranvier._files.read.rows import matches

_NO_NEURON = r"(?i)^(?:(?:.* )?(?:sub)?total[es]?(?: .*)?|summe|gesamt\w*|[合总總][计計]):?$"
# Some of these are names too: SUM is a nucleus.
_SUMMARY = "sum|total|mean|average|avg|max|count|mittel(?:wert)?|moyenne|media"
_PERHAPS = rf"(?i)^(?:all|overall|margin|Σ|(?:row|col\w*)?[ _.]?(?:{_SUMMARY})s?):?$"
_TOLERANCE = 1e-4  # Totals are printed with few digits.


def find(ends: Any, weights: Any, names: Any, job: Job, labels: Any = None) -> np.ndarray:
    """Which names to leave out. A table passes `labels`, those of its rows and of its columns."""
    is_total, is_named = matches(names, _NO_NEURON), matches(names, f"{_NO_NEURON}|{_PERHAPS}")
    if job.totals is False or (labels is None and not is_named.any()):
        return np.zeros(len(names), bool)
    matrix = scipy.sparse.csr_array((weights, tuple(ends)), shape=(len(names),) * 2)
    sides = matrix, matrix.T  # Each has a neuron's row, or its column, as a row.
    is_on = [np.isin(np.arange(len(names)), own) for own in labels or ends]
    has_half = np.isclose([2 * side.sum(1) for side in sides], weights.sum(), _TOLERANCE, 0).any(0)
    sums, sizes = [side.sum(0) for side in sides], [abs(side).sum(0) for side in sides]
    for name in np.flatnonzero(is_named | (has_half & (labels is not None))):
        lines = {i: sides[i][[name]].toarray()[0] for i in (0, 1) if is_on[i][name]}
        adds_up = all(np.allclose(2 * line, sums[i], _TOLERANCE, 0) for i, line in lines.items())
        # In a small table, a row may equal the sum of the others by chance.
        additions = sum(matrix.nnz - 2 * np.count_nonzero(line) for line in lines.values())
        is_unpaired = np.flatnonzero(is_on[0] != is_on[1]).tolist() == [name]
        is_evident = adds_up and weights.sum() != 0 and (additions >= 2 or is_unpaired)
        # So would means, maxima and counts.
        spans_all = all(((line != 0) == (sizes[i] != 0)).all() for i, line in lines.items())
        is_total[name] |= is_evident or (is_named[name] and (has_half[name] or spans_all))
        if is_total[name] and not (job.totals or (labels and is_named[name] and is_evident)):
            raise unclear(f"{shown(names[name])} may hold totals", "totals=True", "totals=False")
    return is_total

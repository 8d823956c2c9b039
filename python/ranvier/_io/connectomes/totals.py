"""Rows and columns of totals, as pivot tables have them, which would pass for neurons."""

from typing import Any

import numpy as np
import scipy.sparse

from ranvier._io.connectomes.job import Job
from ranvier._io.connectomes.rows import matches
from ranvier._io.errors import shown, unclear

_NO_NEURON = r"(?i)^(?:(?:.* )?(?:sub)?total[es]?(?: .*)?|summe|gesamt\w*|[合总總][计計]):?$"
# Some of these are names too: SUM is a nucleus.
_SUMMARY = "sum|total|mean|average|avg|max|count|mittel(?:wert)?|moyenne|media"
_PERHAPS = rf"(?i)^(?:\(?all\)?|overall|margin|Σ|(?:row|col\w*)?[ _.]?(?:{_SUMMARY})s?):?$"
_TOLERANCE = 1e-4  # Totals are printed with few digits.


def _is_mean(line: Any, size: int, sums: Any, counts: Any, cells: Any) -> bool:
    """Whether many of its values are means of the other lines, and are none of their `cells`."""
    is_mean = np.isclose([line * counts, line * size], sums, _TOLERANCE, 0).any(0)
    means, needed = line[is_mean & (sums != 0)], max(2, np.count_nonzero(line) / 4)
    return len(means) >= needed and np.isin(means, cells, invert=True).sum() >= needed


def find(ends: Any, weights: Any, names: Any, job: Job, labels: Any = None) -> np.ndarray:
    """Which names to leave out. A table passes `labels`, those of its rows and of its columns."""
    is_total, is_named = matches(names, _NO_NEURON), matches(names, f"{_NO_NEURON}|{_PERHAPS}")
    if not labels and len(weights) > 3 and np.isclose(2 * weights[-1], weights.sum(), 1e-6, 0):
        is_named[ends[:, -1]] |= weights[-1] != 0 and not np.isin(ends[:, :-1], ends[:, -1]).any()
    if job.totals is False or (labels is None and not is_named.any()):
        return np.zeros(len(names), bool)
    matrix = scipy.sparse.csr_array((weights, tuple(ends)), shape=(len(names),) * 2)
    sides = matrix, matrix.T  # Each has a neuron's row, or its column, as a row.
    is_on = [np.isin(np.arange(len(names)), own) for own in labels or ends]
    sums, counts = np.array([x.sum(0) for x in sides]), [(x != 0).sum(0) for x in sides]
    # Totals make up half of a table; a third each, if the corner where they meet is empty.
    is_share = np.isclose([2 * sums, 3 * sums], weights.sum(), _TOLERANCE, 0)
    has_half, has_third = is_share[0].any(0), is_share[1].any(0)
    suspects = [*np.flatnonzero(has_half | has_third), *(x[-1] for x in labels)] if labels else []
    for name in sorted({*np.flatnonzero(is_named), *suspects}):
        lines = {i: sides[i][[name]].toarray()[0] for i in (0, 1) if is_on[i][name]}
        adds_up, additions, averages, spans_all = weights.sum() != 0, 0, bool(labels), True
        for i, line in lines.items():
            is_corner = (line == 0) & np.isclose(sums[i], line.sum(), _TOLERANCE, 0)
            adds_up &= (np.isclose(2 * line, sums[i], _TOLERANCE, 0) | is_corner).all()
            additions += (counts[i][line != 0] - 2).sum()  # With few, it may add up by chance.
            others = sums[i] - line, counts[i] - 1, weights[ends[i] != name]
            averages = averages and _is_mean(line, len(labels[i]) - 1, *others)
            spans_all &= ((line != 0) | (sums[i] == 0)).all()  # As maxima and counts do too.
        is_unpaired = np.flatnonzero(is_on[0] != is_on[1]).tolist() == [name]
        is_evident = averages or (adds_up and (additions >= 2 or is_unpaired))
        is_total[name] |= is_evident or (is_named[name] and (has_half[name] or spans_all))
        if is_total[name] and not (job.totals or (labels and is_named[name] and is_evident)):
            raise unclear(f"{shown(names[name])} may hold totals", "totals=True", "totals=False")
    return is_total

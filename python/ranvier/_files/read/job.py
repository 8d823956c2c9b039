"""One reading of one file: what was asked, what was noticed, and the result."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from ranvier._files.errors import Refusal, shown

MAX_NEURONS = 10_000_000
MAX_EDGES = 1_000_000_000

Column = str | int | None


def check_size(neurons: int = 0, edges: int = 0) -> None:
    for count, limit, what in [(neurons, MAX_NEURONS, "neurons"), (edges, MAX_EDGES, "edges")]:
        if count > limit:
            raise Refusal(
                f"it claims at least {count:,} {what}, and the limit is {limit:,}. If that is no "
                "mistake, read it yourself and call CSR.from_edges."
            )


class Connectome(NamedTuple):
    matrix: scipy.sparse.csr_array  # Sorted, without repeats, in JAX's default float type.
    names: list[str]
    edges: int  # Before repeated pairs were added.
    how: dict[str, Any]
    doubts: list[str]


@dataclasses.dataclass
class Job:
    pre: Column
    post: Column
    weight: Column  # False for none.
    decimal: str | None
    advance: Callable[[float], None]  # Takes the share of the file that has been read.
    dtype: np.dtype = dataclasses.field(
        default_factory=lambda: jax.dtypes.canonicalize_dtype(np.float64)
    )
    how: dict[str, Any] = dataclasses.field(default_factory=dict)  # For `ranvier inspect`.
    doubts: list[str] = dataclasses.field(default_factory=list)  # Each becomes a warning.

    @property
    def names_columns(self) -> bool:
        return any(column is not None for column in (self.pre, self.post, self.weight))

    def is_a_matrix(self, kind: str) -> None:
        self.how["format"] = kind
        if self.names_columns:
            raise Refusal(f"it is no edge list ({kind}), so leave pre, post and weight out.")

    def result(
        self, pre: Any, post: Any, weights: Any, names: list[str], shape: Any = None
    ) -> Connectome:
        """Adds repeated pairs in float64, and rounds once."""
        shape = shape or (len(names), len(names))
        matrix = scipy.sparse.coo_array((weights, (pre, post)), shape=shape).tocsr()
        sums = matrix.data
        with np.errstate(over="ignore"):
            matrix.data = sums.astype(self.dtype)

        def pair(entry: Any) -> str:
            row = np.searchsorted(matrix.indptr, entry, "right") - 1
            ends = shown(names[row]), shown(names[matrix.indices[entry]])
            return f"the weight from {ends[0]} to {ends[1]} comes to {sums[entry]:.17g}"

        if max(sums.max(initial=0), -sums.min(initial=0)) > 2**24:
            if (lost := np.flatnonzero(np.isinf(matrix.data))).size:
                raise Refusal(f"{pair(lost[0])}, which {self.dtype} cannot hold. Rescale it.")
            is_count = (sums == np.rint(sums)) & (np.abs(sums) < 2**63)
            if (lost := np.flatnonzero(is_count & (matrix.data != sums))).size:
                self.doubts.append(
                    f"{pair(lost[0])}, which {self.dtype} rounds. JAX's 64-bit mode keeps it."
                )
        return Connectome(matrix, names, len(weights), self.how, self.doubts)

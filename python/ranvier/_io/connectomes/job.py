"""One reading of one file: what was asked, how it was read, and the result."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from ranvier._io.errors import PathLike, Refusal, shown

MAX_NEURONS = 10_000_000
MAX_EDGES = 1_000_000_000

Column = str | int | None
_FLAGS = ("comments", "totals", "merge_names")
_CHOICES = {"decimal": (".", ","), "rows": ("pre", "post")} | dict.fromkeys(_FLAGS, (True, False))
_OF_SOME_FORMATS = ("pre", "post", "weight", "rows", "skip", "sheet", "edge_types", "population")


def check_size(neurons: int = 0, edges: int = 0) -> None:
    for count, limit, what in [(neurons, MAX_NEURONS, "neurons"), (edges, MAX_EDGES, "edges")]:
        if count > limit:
            cause = f"it claims at least {count:,} {what}, and the limit is {limit:,}"
            raise Refusal(f"{cause}. If that is no mistake, read it yourself for CSR.from_edges.")


class Connectome(NamedTuple):
    matrix: scipy.sparse.csr_array  # Sorted, without repeats, in JAX's default float type.
    names: list[str]
    edges: int  # Before repeated pairs were added.
    how: dict[str, Any]


@dataclasses.dataclass
class Job:
    """The keywords of `read_connectivity`, and what the readers of one file share."""

    advance: Callable[[float], None]  # Takes the share of the file that has been read.
    pre: Column
    post: Column
    weight: Column  # False for none.
    rows: str | None
    skip: int | None
    decimal: str | None
    encoding: str
    comments: bool | None
    totals: bool | None
    merge_names: bool | None
    sheet: Column
    edge_types: PathLike | None
    population: str | None
    how: dict[str, Any] = dataclasses.field(default_factory=dict)  # For `ranvier inspect`.

    def __post_init__(self) -> None:
        self.dtype = jax.dtypes.canonicalize_dtype(np.float64)  # Other threads have another mode.
        for name in ("pre", "post", "weight", "sheet", "skip"):
            value = getattr(self, name)
            is_name = isinstance(value, str) and name != "skip"
            if np.issubdtype(type(value), np.integer) and value >= 0:
                setattr(self, name, int(value))
            elif not (value is None or is_name or (name == "weight" and value is False)):
                wanted = "a number of lines" if name == "skip" else "a name, or a position from 0"
                raise TypeError(f"read_connectivity: {name} is {value!r}; expected {wanted}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"read_connectivity: {name} is {value!r}; expected {choices}.")

    @property
    def names_columns(self) -> bool:
        return any(column is not None for column in (self.pre, self.post, self.weight))

    def set_format(self, kind: str, *keywords: str) -> None:
        """`keywords` are those that mean something for this kind of file."""
        self.how["format"] = kind
        for name in _OF_SOME_FORMATS:
            if name not in keywords and getattr(self, name) is not None:
                raise Refusal(f"{name}= does not apply to its format ({kind}). Leave it out.")

    def result(
        self, pre: Any, post: Any, weights: Any, names: list[str], shape: Any = None
    ) -> Connectome:
        """Adds repeated pairs in float64, and rounds once."""
        entries = scipy.sparse.coo_array((weights, (pre, post)), shape=shape or (len(names),) * 2)
        matrix = (entries.T if self.rows == "post" else entries).tocsr()
        with np.errstate(over="ignore"):
            matrix.data = matrix.data.astype(self.dtype)
        if (lost := np.flatnonzero(np.isinf(matrix.data))).size:
            source, target = (shown(names[ends[lost[0]]]) for ends in matrix.tocoo().coords)
            raise Refusal(f"the weights from {source} to {target} overflow {self.dtype}. Rescale.")
        return Connectome(matrix, names, len(weights), self.how)

"""One reading of one file: what was asked, how it was read, and the result."""

import dataclasses
from collections.abc import Callable, Mapping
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
_OF_SOME_FORMATS = (
    "pre",
    "post",
    "weight",
    "rows",
    "skip",
    "sheet",
    "edge_types",
    "population",
    "columns",
)


def check_size(neurons: int = 0, edges: int = 0) -> None:
    for count, limit, what in [(neurons, MAX_NEURONS, "neurons"), (edges, MAX_EDGES, "edges")]:
        if count > limit:
            cause = f"it claims at least {count:,} {what}, and the limit is {limit:,}"
            raise Refusal(f"{cause}. If that is no mistake, read it yourself for CSR.from_edges.")


class Connectome(NamedTuple):
    # Sorted, in JAX's default float type. It has repeats only if there are `columns`.
    matrix: scipy.sparse.csr_array
    names: list[str]
    edges: int  # Before repeated pairs were added.
    how: dict[str, Any]
    columns: dict[str, np.ndarray]  # In the order of the matrix's entries.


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
    columns: Any = None
    how: dict[str, Any] = dataclasses.field(default_factory=dict)  # For `ranvier inspect`.

    def __post_init__(self) -> None:
        self.dtype = jax.dtypes.canonicalize_dtype(np.float64)  # Other threads have another mode.
        self.proofs: dict[str, str] = {}  # As in `Numbers`, of the columns so far.
        self.either: dict[str, str] = {}
        for name in ("pre", "post", "weight", "sheet", "skip"):
            value = getattr(self, name)
            is_name = isinstance(value, str) and name != "skip"
            if np.issubdtype(type(value), np.integer) and value >= 0:
                setattr(self, name, int(value))
            elif not (value is None or is_name or (name == "weight" and value is False)):
                wanted = "a number of lines" if name == "skip" else "a name, or a position from 0"
                raise TypeError(f"read_connectivity: {name} is {value!r}; expected {wanted}.")
        asked = [self.columns] if isinstance(self.columns, str) else self.columns or []
        # Each column's type, or None if the file is to tell.
        self.extras = dict(asked) if isinstance(asked, Mapping) else dict.fromkeys(asked)
        for name, kind in self.extras.items():
            if not isinstance(name, str) or kind not in (None, int, float, str):
                raise TypeError(
                    f"read_connectivity: columns is {self.columns!r}; expected a list of headings, "
                    "or a dict from each to int, float or str."
                )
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
        self,
        pre: Any,
        post: Any,
        weights: Any,
        names: list[str],
        shape: Any = None,
        extras: Any = None,
    ) -> Connectome:
        """Adds repeated pairs in float64, and rounds once. With other columns they stay apart."""
        shape = shape or (len(names),) * 2
        if extras:
            order = np.lexsort((post, pre))
            indptr = np.append(0, np.cumsum(np.bincount(pre, minlength=shape[0])))
            matrix = scipy.sparse.csr_array((weights[order], post[order], indptr), shape=shape)
            extras = {name: values[order] for name, values in extras.items()}
        else:
            entries = scipy.sparse.coo_array((weights, (pre, post)), shape=shape)
            matrix = (entries.T if self.rows == "post" else entries).tocsr()
        with np.errstate(over="ignore"):
            matrix.data = matrix.data.astype(self.dtype)
        if (lost := np.flatnonzero(np.isinf(matrix.data))).size:
            source, target = (shown(names[ends[lost[0]]]) for ends in matrix.tocoo().coords)
            raise Refusal(f"the weights from {source} to {target} overflow {self.dtype}. Rescale.")
        return Connectome(matrix, names, len(weights), self.how, extras or {})

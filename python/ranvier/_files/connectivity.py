"""`read_connectivity`. The readers behind it, and their packages, are imported on first use."""

import warnings
from typing import Any

from ranvier._custom.packages import require
from ranvier._files.errors import PathLike
from ranvier._matrices import CSR


def read(path: PathLike, **options: Any) -> Any:
    """The file as a `Connectome`, which also says how it was read."""
    require("pyarrow"), require("scipy")
    from ranvier._files.read import formats

    return formats.read(path, **options)


def read_connectivity(
    path: PathLike,
    *,
    pre: str | int | None = None,
    post: str | int | None = None,
    weight: str | int | bool | None = None,
    decimal: str | None = None,
    progress: bool | None = None,
) -> tuple[CSR, list[str]]:
    """The matrix in a file, and the neurons' names in index order. Repeated pairs add.

    It reads edge lists (text, Parquet or Feather), labelled adjacency tables, Matrix Market and
    SciPy's .npz, which it tells apart by their contents. Text may be compressed. An edge list's
    neurons are sorted by name, or by number if all names are integers. The limits are 10 million
    neurons and 1,000 million edges.

    Args:
        pre, post, weight: an edge list's columns, by name or by position from 0. The usual names
            are found without help. `weight=False` counts each row as 1.
        decimal: "." or ",", for a file in which 1,234 or 1.234 could mean two things.
        progress: whether to show a bar. By default a terminal or a notebook gets one for a long
            read, if tqdm is installed.

    Raises:
        FileFormatError: for a damaged or ambiguous file, with the line, the value and the remedy.
    """
    found = read(path, pre=pre, post=post, weight=weight, decimal=decimal, progress=progress)
    for doubt in found.doubts:
        warnings.warn(f"{path}: {doubt}", stacklevel=2)
    return CSR.from_scipy(found.matrix), found.names

"""`read_connectivity`. The readers behind it, and their packages, are imported on first use."""

from collections.abc import Mapping, Sequence
from typing import Any

from ranvier._io.errors import PathLike
from ranvier._matrices.stored.columns import Columns
from ranvier._matrices.stored.compressed import CSR
from ranvier._runtime.packages import require


def read(path: PathLike, **options: Any) -> Any:
    """The file as a `Connectome`, which also says how it was read."""
    require("pyarrow"), require("scipy")
    from ranvier._io.connectomes import formats

    return formats.read(path, **options)


def read_connectivity(
    path: PathLike,
    *,
    pre: str | int | None = None,
    post: str | int | None = None,
    weight: str | int | bool | None = None,
    columns: Sequence[str] | Mapping[str, type] | None = None,
    rows: str | None = None,
    skip: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    comments: bool | None = None,
    totals: bool | None = None,
    merge_names: bool | None = None,
    sheet: str | int | None = None,
    edge_types: PathLike | None = None,
    population: str | None = None,
    progress: bool | None = None,
) -> tuple[CSR, list[str]]:
    """The matrix in a file, and the neurons' names in index order. Repeated pairs add.

    It reads edge lists (text, Excel, Parquet or Feather), adjacency tables and square matrices
    (text or Excel), SONATA, Matrix Market and SciPy's .npz, which it tells apart by their
    contents. Text may be compressed. An edge list's neurons are sorted by name, or by number if
    all names are integers. The limits are 10 million neurons and 1,000 million edges.

    An ordinary file needs no keyword. An unclear one is refused, with the keyword that settles it.

    Args:
        pre, post, weight: an edge list's columns, by name or by position from 0. `weight=False`
            counts each row as 1. In SONATA, `weight` is an attribute, or a product of several:
            by default "nsyns*syn_weight".
        columns: the headings of other columns, such as a delay or a type, which become the
            matrix's `columns`. Repeated pairs then stay apart. A dict gives each its type: int,
            float or str. In SONATA they are numeric attributes, or "edge_type_id".
        rows: "pre" or "post": the file is a matrix, and these are its rows. The result's rows are
            always presynaptic.
        skip: how many lines to leave out at the top.
        decimal: "." or ",", for a file in which 1,234 or 1.234 could mean two things.
        encoding: of text, such as "cp1252" or "utf-16".
        comments: whether a line such as `#3,a,1` is a comment.
        totals: whether what looks like a row or column of totals is one, and is left out.
        merge_names: whether names such as AVAL and aval are one neuron.
        sheet: of a workbook, by name or by position from 0.
        edge_types: SONATA's table of edge types. By default `x_edge_types.csv` for `x_edges.h5`.
        population: one of SONATA's edge populations. By default all are read.
        progress: whether to show a bar. By default a terminal or a notebook gets one for a long
            read, if tqdm is installed.

    Raises:
        FileFormatError: for a damaged or unclear file, with the place, the value and the remedy.
    """
    found = read(**locals())
    columns = Columns._of("read_connectivity", found.columns, found.matrix.data.shape)
    return CSR.from_scipy(found.matrix)._holding(columns), found.names

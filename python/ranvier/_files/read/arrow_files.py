"""Edge lists in Parquet and Feather, whose columns have types."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.ipc

from ranvier._files.errors import PathLike, Refusal, shown
from ranvier._files.read import columns, edges, numbers, rows
from ranvier._files.read.job import Connectome, Job, check_size

_BATCH_ROWS = 1 << 21


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """As a local file: given a name, pyarrow might take it for an address."""
    with pa.OSFile(os.fspath(path)) as file:
        try:
            yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = shown(error, 200)
            raise Refusal(f"it is damaged or cut short ({cause}). Use another copy.") from error


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _is_text(kind: Any) -> bool:
    return any(word in str(kind).partition("<")[0] for word in ("string", "binary"))


def _chosen(schema: Any, job: Job) -> list[int]:
    def may_be_weight(i: int) -> bool:
        return _is_numeric(schema.types[i]) and not schema.names[i].startswith("__index_level_")

    choice = columns.choose([name.strip() for name in schema.names], job, may_be_weight)
    return [i for i in choice if i is not None]


def _ids(column: Any, name: str, where: numbers.Where) -> Any:
    """As int64, or as strings."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        is_exact = (np.abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1)) & (
            values == np.rint(values)
        )
        if not is_exact.all():
            at = int(is_exact.argmin())
            raise Refusal(
                f"{where(at)}: the id {values[at]} is a {values.dtype}, and is no integer or may "
                f"have been rounded. Export the column {shown(name)} as integers or text."
            )
        return pa.array(values.astype(np.int64))
    if pa.types.is_integer(column.type) and column.type != pa.uint64():
        return column.cast(pa.int64())
    if _is_numeric(column.type) or _is_text(column.type):
        return column.cast(pa.string())
    raise Refusal(f"the column {shown(name)} holds {column.type}; expected integers or text.")


def _weights(column: Any, name: str, job: Job, where: numbers.Where) -> numbers.Numbers:
    if _is_text(column.type):
        return numbers.parse(column.cast(pa.string()), job, where)
    if not _is_numeric(column.type) and column.type != pa.bool_():
        raise Refusal(f"the column {shown(name)} holds {column.type}; expected numbers.")
    values = column.cast(pa.float64(), safe=False).to_numpy()
    numbers.check_weights(values, job, lambda at: f"{where(at)}: the weight {values[at]}")
    return numbers.Numbers(values, {}, {})


def _read(tables: Iterable[Any], total: int, job: Job) -> Connectome:
    """Each table has pre, post and perhaps weight, in that order."""
    check_size(edges=total)

    def placed() -> Iterator[tuple[Any, range]]:
        done = 0
        for table in tables:
            if table.num_rows:
                yield table, range(done + 1, done + 1 + table.num_rows)
            done += table.num_rows
            job.advance(done / max(total, 1))
        if done != total:
            raise Refusal(f"it is damaged: it promises {total:,} rows, but has {done:,}.")

    def read_table(part: tuple[Any, range]) -> edges.Batch:
        table, places = part
        table.validate(full=True)

        def where(at: int) -> str:
            return f"row {places[at]}"

        cells = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            if column.null_count:
                at = pc.index(column.is_null(), True).as_py()
                raise Refusal(f"{where(at)}: {shown(name)} is null. Fill it in, or delete the row.")
            cells.append((column, name))
        pre, post = (_ids(*each, where) for each in cells[:2])
        if pre.type != post.type:
            pre, post = pre.cast(pa.string()), post.cast(pa.string())
        return edges.batch(
            pre, post, _weights(*cells[2], job, where) if cells[2:] else None, places
        )

    return edges.Edges(list(rows.in_parallel(read_table, placed())), job, "row").connectome()


def read_parquet(path: PathLike, job: Job) -> Connectome:
    import pyarrow.parquet

    job.how["format"] = "Parquet"
    with _opened(path) as file:
        reader = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        schema = reader.schema_arrow
        names = [schema.names[i] for i in _chosen(schema, job)]
        if any(schema.names.count(name) > 1 for name in names):
            raise Refusal(f"the columns {columns.listed(schema.names)} repeat a name. Rename one.")
        tables = (table.select(names) for table in reader.iter_batches(_BATCH_ROWS, columns=names))
        return _read(tables, reader.metadata.num_rows, job)


def read_feather(path: PathLike, job: Job) -> Connectome:
    job.how["format"] = "Feather"
    with _opened(path) as file:
        chosen = _chosen(pyarrow.ipc.open_file(file).schema, job)
        reader = pyarrow.ipc.open_file(
            file, options=pyarrow.ipc.IpcReadOptions(included_fields=sorted(chosen))
        )
        order = [sorted(chosen).index(i) for i in chosen]

        def tables() -> Iterator[Any]:
            """Feather's batches are small, and each would list nearly all the names again."""
            held: list[Any] = []
            for i in range(reader.num_record_batches):
                held.append(reader.get_batch(i).select(order))
                held[-1].validate(full=True)
                if sum(map(len, held)) >= _BATCH_ROWS or i + 1 == reader.num_record_batches:
                    yield pa.concat_batches(held)
                    held = []

        return _read(tables(), _feather_rows(file), job)


def _feather_rows(file: Any) -> int:
    """From the batches' headers alone."""
    import pyarrow.dataset

    return pyarrow.dataset.IpcFileFormat().make_fragment(file).count_rows()

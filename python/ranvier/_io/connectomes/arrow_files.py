"""Edge lists in Parquet and Feather, whose columns have types."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes import columns, edges, numbers, rows
from ranvier._io.connectomes.job import Connectome, Job, check_size
from ranvier._io.errors import PathLike, Refusal, as_damage, shown

_BATCH_ROWS = 1 << 21


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _chosen(schema: Any, job: Job) -> list[str]:
    numeric = [_is_numeric(x.type) and not x.name.startswith("__index_level_") for x in schema]
    choice = columns.choose([name.strip() for name in schema.names], job, numeric.__getitem__)
    names = [schema.names[i] for i in choice if i is not None]
    names += [schema.names[i] for i in columns.extra(schema.names, job)]
    if any(schema.names.count(name) > 1 for name in names):
        raise Refusal(f"the columns {columns.listed(schema.names)} repeat a name. Rename one.")
    return names


def _ids(column: Any, where: numbers.Where) -> Any:
    """As int64, or as strings."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        limit = 2 ** (np.finfo(values.dtype).nmant + 1)
        if not (is_exact := (np.abs(values) < limit) & (values == np.rint(values))).all():
            at = int(is_exact.argmin())
            cause = f"the id {values[at]} is no integer, or may have been rounded"
            raise Refusal(f"{where(at)}: {cause}. Export the ids as integers or text.")
        return pa.array(values.astype(np.int64))
    is_int64 = pa.types.is_integer(column.type) and column.type != pa.uint64()
    return column.cast(pa.int64() if is_int64 else pa.string())


def _weights(column: Any, job: Job, where: numbers.Where) -> numbers.Numbers:
    if not _is_numeric(column.type) and column.type != pa.bool_():
        return numbers.parse(column.cast(pa.string()), job, where)
    values = column.cast(pa.float64(), safe=False).to_numpy()
    numbers.check_weights(values, job, lambda at: f"{where(at)}: the weight {values[at]}")
    return numbers.Numbers(values, {}, {})


def _merged(tables: Iterable[Any], total: int, job: Job) -> Iterator[tuple[Any, range]]:
    """With their rows' numbers. Each small table would list nearly all the names again."""
    held, start, done = [], 0, 0
    for table in tables:
        table.validate(full=True)
        held.append(table)
        done += len(table)
        if done - start >= _BATCH_ROWS or done == total > start:
            yield pa.concat_batches(held), range(start + 1, done + 1)
            held, start = [], done
            job.advance(done / max(total, 1))
    if done != total:
        raise Refusal(f"it is damaged: it promises {total:,} rows, but has {done:,}.")


def _batch(table: Any, places: range, job: Job) -> edges.Batch:
    """The table has pre, post, perhaps weight, and the other columns, in that order."""

    def where(at: int) -> str:
        return f"row {places[at]}"

    cells: list[Any] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if column.null_count:
            at = pc.index(column.is_null(), True).as_py()
            raise Refusal(f"{where(at)}: {shown(name)} is null. Fill it in, or delete the row.")
        is_text = any(word in str(column.type).partition("<")[0] for word in ("string", "binary"))
        if not (is_text or _is_numeric(column.type) or (cells[1:] and column.type == pa.bool_())):
            raise Refusal(f"the column {shown(name)} holds {column.type}, not numbers or text.")
        cells.append(column)
    sides = [_ids(column, where) for column in cells[:2]]
    count = len(cells) - len(job.extras)
    weights = _weights(cells[2], job, where) if count > 2 else None
    return edges.batch(sides, weights, places)._replace(extras=cells[count:])


def read(path: PathLike, job: Job, kind: str) -> Connectome:
    from pyarrow import dataset

    job.set_format(kind, "pre", "post", "weight", "columns")
    parquet = dataset.ParquetFileFormat(page_checksum_verification=True, pre_buffer=False)
    # As a local file: given a name, pyarrow might take it for an address.
    with pa.OSFile(os.fspath(path)) as file, as_damage("it", pa.ArrowException):
        source = (parquet if kind == "Parquet" else dataset.IpcFileFormat()).make_fragment(file)
        names, total = _chosen(source.physical_schema, job), source.count_rows()
        check_size(edges=total)
        parts = _merged(
            (x.select(names) for x in source.to_batches(columns=list({*names}))), total, job
        )
        batches = list(rows.in_parallel(lambda part: _batch(part[0], part[1], job), parts))
    return edges.Edges(batches, job, "row").connectome()

"""Timings as JSON, CSV and pickle files."""

import csv
import io
import json
import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.compat.benchmark.record import KEYWORD_FIELDS, PLAIN_FIELDS, TIMES, BenchmarkRecord

FORMATS = ("json", "csv", "pkl")
MAX_FILE_BYTES = 64 << 20
_FIELDS = (*PLAIN_FIELDS, *KEYWORD_FIELDS)
# A spreadsheet runs a cell that starts with one of these as a formula, unless "'" precedes it.
_ESCAPED = ("=", "+", "-", "@", "\t", "\r", "'")


def plain(value: Any) -> Any:
    """`value` in the types that strict JSON has. Other objects become their text."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _to_csv(content: dict[str, Any]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, dict):
            return json.dumps(value)
        return f"'{value}" if isinstance(value, str) and value.startswith(_ESCAPED) else value

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*_FIELDS, "primitive_name"])
    for record in content["records"]:
        writer.writerow(map(cell, [*(record[name] for name in _FIELDS), content["primitive_name"]]))
    return text.getvalue()


def write(path: Path, content: dict[str, Any], format: str) -> None:
    """Writes what `BenchmarkResult.to_dict` gave."""
    if format == "pkl":
        data = pickle.dumps(content)
    elif format == "csv":
        data = _to_csv(content).encode()
    elif format == "json":
        data = json.dumps(content, indent=2).encode() + b"\n"
    else:
        raise ValueError(f"BenchmarkResult.save: the format must be in {FORMATS}, got {format!r}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


class _PlainUnpickler(pickle.Unpickler):
    """Reads numbers, text, lists and dicts. Anything else could run code."""

    def find_class(self, module: str, name: str) -> Any:
        raise ValueError(f"it holds a {module}.{name} object, which is not safe to load")


def _from_csv(text: str) -> dict[str, Any]:
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [row for row in reader if "".join(row).strip()]
    header = [name.strip().lower() for name in rows[0]] if rows else []
    if lacking := [name for name in ("platform", "backend", "mean_ms") if name not in header]:
        raise ValueError(f"its first line must be a header that names {lacking}")
    if len(set(filter(None, header))) != len(list(filter(None, header))):
        raise ValueError("its header names a column twice")
    name, records = "", []
    for number, row in enumerate(rows[1:], 1):
        if len(row) != len(header):
            raise ValueError(f"record {number} has {len(row)} cells for {len(header)} columns")
        cells: dict[str, Any] = {
            column: cell.removeprefix("'") for column, cell in zip(header, row, strict=True)
        }
        name = cells.pop("primitive_name", name)
        for field in KEYWORD_FIELDS:
            cells[field] = json.loads(cells.get(field, "").strip() or "{}")
        # brainevent marks a failure in the time column, and gives each keyword a column.
        if cells["mean_ms"] == "FAILED":
            cells.update(mean_ms=None, success=False)
        cells.setdefault("success", True)
        extra = {key: cell for key, cell in cells.items() if key and key not in _FIELDS}
        records.append({**cells, "data_kwargs": {**extra, **cells["data_kwargs"]}})
    return {"primitive_name": name, "records": records}


def _number(fields: Mapping[str, Any], name: str, required: bool) -> float | None:
    value = fields.get(name)
    if not required and (value is None or str(value).strip() == ""):
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(f"{name} must be a number such as 1.25, got {value!r}") from None
    if required and not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value!r}")
    return number


def _to_record(fields: Any) -> BenchmarkRecord:
    if not isinstance(fields, dict):
        raise ValueError(f"expected an object with the fields {_FIELDS}")
    success = {"true": True, "false": False}.get(str(fields.get("success")).strip().lower())
    if success is None:
        raise ValueError(f"success must be true or false, got {fields.get('success')!r}")
    values: dict[str, Any] = {"success": success, "error": fields.get("error") or None}
    for kind, names in ((str, ("platform", "backend", "label")), (dict, KEYWORD_FIELDS)):
        for name in names:
            values[name] = fields.get(name, {})
            if not isinstance(values[name], kind):
                raise ValueError(f"{name} must be a {kind.__name__}, got {fields.get(name)!r}")
    for name in TIMES:
        time = _number(fields, name, required=success)
        values[name] = math.nan if time is None else time
    return BenchmarkRecord(throughput=_number(fields, "throughput", required=False), **values)


def _parse(data: bytes) -> tuple[list[BenchmarkRecord], str]:
    if data.startswith(pickle.PROTO):
        content = _PlainUnpickler(io.BytesIO(data)).load()
    else:
        text = data.decode(json.detect_encoding(data))
        content = json.loads(text) if text.lstrip().startswith(("{", "[")) else _from_csv(text)
    if not isinstance(content, dict) or not isinstance(content.get("records"), list):
        raise ValueError("it has no list named 'records'")
    records = []
    for number, fields in enumerate(content["records"], 1):
        try:
            records.append(_to_record(fields))
        except ValueError as error:
            raise ValueError(f"in record {number}, {error}") from None
    return records, str(content.get("primitive_name") or "")


def read(path: Path) -> tuple[list[BenchmarkRecord], str]:
    """The records and the operation's name. The content, not the suffix, tells the format."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        return _parse(data)
    # Unpickling a damaged file can raise nearly any exception.
    except Exception as error:
        raise ValueError(
            f"Cannot load timings from {path}: {error}. Expected a file that BenchmarkResult.save "
            "wrote."
        ) from error

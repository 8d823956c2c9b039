"""Timings as a text table."""

import ast
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ranvier.compat.benchmark.record import PLAIN_FIELDS, TIMES

Row = dict[str, Any]
Columns = str | Sequence[str] | None
Baseline = str | Callable[[Row], bool] | None


def keyword_columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row if name not in PLAIN_FIELDS))


def check_columns(names: Columns, rows: Sequence[Row]) -> list[str]:
    """`names` as a list, each of them a column of the rows."""
    listed = [names] if isinstance(names, str) else list(names or ())
    known = [*PLAIN_FIELDS, *keyword_columns(rows)]
    for name in listed:
        if name not in known:
            raise ValueError(f"The results have no column {name!r}. Choose among {known}.")
    return listed


def sort_key(row: Row, columns: Sequence[str]) -> tuple[tuple[int, Any], ...]:
    """Orders numbers before text, and NaN last."""

    def rank(value: Any) -> tuple[int, Any]:
        if not isinstance(value, numbers.Real):
            return 1, str(value)
        return (2, 0) if math.isnan(value) else (0, value)

    return tuple(rank(row.get(name)) for name in columns)


def grouped(rows: Sequence[Row], columns: Sequence[str]) -> list[list[Row]]:
    """The rows that agree in `columns`, in the order of those."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(sort_key(row, columns), []).append(row)
    return [groups[key] for key in sorted(groups)]


def _parse_condition(text: str, rows: Sequence[Row]) -> Callable[[Row], bool]:
    """Reads `column == literal and ...`. The text is never run as code."""
    wanted = {}
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        conjunction = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        for term in tree.values if conjunction else [tree]:  # type: ignore[attr-defined]
            match term:
                case ast.Compare(left=ast.Name(id=name), ops=[ast.Eq()], comparators=[value]):
                    wanted[name] = ast.literal_eval(value)
                case _:
                    raise ValueError(ast.unparse(term))
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"compare_by must read like \"backend == 'numba' and n == 100\", got {text!r}. For "
            "any other condition, pass a function of the row."
        ) from error
    check_columns(list(wanted), rows)
    return lambda row: all(row.get(name) == value for name, value in wanted.items())


def _add_speedups(rows: Sequence[Row], column: str, is_baseline: Callable[[Row], bool]) -> None:
    """Compares each row with the first baseline among `rows`."""
    timed = [row for row in rows if row["success"] and row["mean_ms"] > 0]
    if baseline := next(filter(is_baseline, timed), None):
        for row in timed:
            row[column] = f"{baseline['mean_ms'] / row['mean_ms']:.2f}x"


def _cell(row: Row, column: str) -> str:
    value = row.get(column)
    if column in TIMES and not row["success"]:
        return "FAILED" if column == "mean_ms" else ""
    text = "" if value is None else f"{value:.4g}" if column in TIMES else str(value)
    return text if text.isprintable() else repr(text)


def _render(rows: Sequence[Row], columns: Sequence[str]) -> list[str]:
    header = [name if name.isprintable() else repr(name) for name in columns]
    cells = [header, *([_cell(row, name) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" | ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def format_table(
    rows: list[Row],
    *,
    sort_by: Columns = None,
    group_by: Columns = None,
    compare_by: Baseline = None,
    highlight_best: bool = True,
    order_by: Columns = None,
    speedup_vs: Any = None,
    vary_by: Columns = None,
) -> str:
    """See `BenchmarkResult.print`. The rows gain the computed columns."""
    if not rows:
        return "(no records)"
    keys = ["platform", "label", *keyword_columns(rows), "backend"]
    varied = check_columns(vary_by, rows)
    nesting = check_columns(order_by, rows)
    if varied and not nesting:
        nesting = [name for name in keys if name not in varied] + varied
    grouping = check_columns(group_by, rows) or nesting[:-1]
    ordering = [*grouping, *check_columns(sort_by, rows), *nesting]
    rows = sorted(rows, key=lambda row: sort_key(row, ordering))
    # Without groups, rows compete with those that were timed on the same inputs.
    rivals = grouped(rows, grouping or keys[:-1])

    baselines: dict[str, Callable[[Row], bool]] = {}
    if compare_by is not None:
        parsed = _parse_condition(compare_by, rows) if isinstance(compare_by, str) else compare_by
        baselines["speedup"] = parsed
    if speedup_vs is not None:
        innermost = nesting[-1] if nesting else "backend"
        baselines[f"vs_{speedup_vs}"] = lambda row: str(row.get(innermost)) == str(speedup_vs)
    for column, is_baseline in baselines.items():
        matches = list(filter(is_baseline, rows))
        if not matches:
            raise ValueError(f"No record is the baseline of column {column!r}; check its name.")
        # A single baseline, such as one label and backend, serves the whole table.
        for group in rivals if len(matches) > 1 or grouping else [rows]:
            _add_speedups(group, column, is_baseline)

    columns = list(dict.fromkeys([*nesting, *keys, *TIMES]))
    if any(row["throughput"] is not None for row in rows):
        columns.append("throughput")
    columns += baselines
    if highlight_best:
        columns.append("best")
        for group in rivals:
            if timed := [row for row in group if row["success"]]:
                min(timed, key=lambda row: row["mean_ms"])["best"] = "*"
    failures = [
        f"{_cell(row, 'label')} [{_cell(row, 'backend')}]: {_cell(row, 'error')}"
        for row in rows
        if row["error"]
    ]
    return "\n".join([*_render(rows, columns), *failures])

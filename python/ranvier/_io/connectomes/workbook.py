"""Excel workbooks. A sheet is read as the text that it would be saved as, a row to a line."""

import csv
import dataclasses
import io
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

from ranvier._io.connectomes import columns, text
from ranvier._io.connectomes.blocks import BREAK
from ranvier._io.connectomes.job import Connectome, Job
from ranvier._io.errors import Refusal, as_damage, shown
from ranvier._runtime.packages import require

MAX_CELLS = 50_000_000


def _written(value: Any, job: Job) -> str:
    if isinstance(value, str) and re.fullmatch(r"\s*-?\d+\.\d{3}\s*", value):
        job.how["numbers_as_text"] = True
    if type(value) not in (int, float):
        return "" if value is None else BREAK.join(str(value).splitlines())
    # A sheet keeps 15 digits, so a longer id gets an exponent, which marks it as rounded.
    return (repr(value) if value % 1 else f"{value:.15g}").replace(".", job.decimal or ".")


def _rows(sheet: Any, formulas: Any, job: Job) -> Iterator[dict[int, str]]:
    """Each row's filled cells, by their column. `formulas` is the same sheet, without results."""
    for each in (sheet, formulas):
        each.reset_dimensions()  # Some programs state them wrongly.
    for row, sources in zip(sheet.rows, formulas.rows, strict=True):
        for cell, source in zip(row, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                cause = f"the formula in cell {source.coordinate} of {shown(sheet.title)}"
                raise Refusal(f"{cause} has no result. Save it from a spreadsheet program.")
        yield {i: _written(cell.value, job) for i, cell in enumerate(row) if cell.value is not None}


def _chosen(book: Any, formulas: Any, job: Job) -> str:
    """A sheet of one column holds notes, and no data."""
    titles = [sheet.title for sheet in book.worksheets]
    if job.sheet is None:
        found = [t for t in titles if any(len(row) > 1 for row in _rows(book[t], formulas[t], job))]
        cause = f"{len(found)} sheets have data"
    else:
        found = [titles[i] for i in columns.named(job.sheet, titles)]
        cause = f"sheet={job.sheet!r} is not"
    if len(found) != 1:
        raise Refusal(f"{cause} among {columns.listed(titles)}. Pass sheet=, by name or position.")
    return found[0]


def read(file: IO[bytes], job: Job) -> Connectome:
    load = require("openpyxl").load_workbook
    table, width, count = [], 0, 0
    # openpyxl warns of the styles and extensions that it would lose if it saved the workbook.
    with as_damage("the workbook"), warnings.catch_warnings(action="ignore"):
        book, formulas = (load(file, read_only=True, data_only=only) for only in (True, False))
        job.how["sheet"] = title = _chosen(book, formulas, job)
        for row in _rows(book[title], formulas[title], job):
            table.append(row)
            width, count = max(width, max(row, default=-1) + 1), count + bool(row)
            if width * count > MAX_CELLS:
                raise Refusal(f"the sheet spans over {MAX_CELLS:,} cells. Save it as CSV.")
    used = range(min((min(row) for row in table if row), default=0), width)
    saved = io.StringIO()
    csv.writer(saved, "excel-tab").writerows(map(row.get, used if row else ()) for row in table)
    job = dataclasses.replace(job, sheet=None, encoding="utf-8")
    return text.read(io.BytesIO(saved.getvalue().encode()), job, separator="\t")

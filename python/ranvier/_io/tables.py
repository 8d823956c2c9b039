"""Writing a table of results, as CSV or Parquet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ranvier._io.writing import replacing

SUFFIXES = (".csv", ".parquet")
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|(nov|dec)(ember)?"
)
# What a spreadsheet shows as it is: a whole number that a float holds, or a word that is no date.
_UNCHANGED = re.compile(
    rf"0|[1-9][0-9]{{0,14}}|(?!(true|false|({_MONTHS})\W?\d[\d\W]*)\Z)[^\W\d].*", re.I | re.S
)


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula, a date or a float."""
    return f"'{value}" if isinstance(value, str) and not _UNCHANGED.fullmatch(value) else value


def write(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """The format is that of the suffix, one of `SUFFIXES`."""
    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.table(dict(columns)), file)
            return
        text = io.StringIO()
        rows = (map(_cell, row) for row in zip(*columns.values(), strict=True))
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([columns, *rows])
        file.write(text.getvalue().encode())

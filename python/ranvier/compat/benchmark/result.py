"""`BenchmarkResult`: timings to search, print, plot and keep."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from ranvier._runtime.packages import require
from ranvier.compat.benchmark import files
from ranvier.compat.benchmark.plot import draw
from ranvier.compat.benchmark.record import BenchmarkRecord, as_row
from ranvier.compat.benchmark.table import format_table


class BenchmarkResult:
    """The timings of one operation.

    Its columns are the fields of `BenchmarkRecord` and the keys of the records' two dicts.
    """

    def __init__(self, records: Iterable[BenchmarkRecord], primitive_name: str = "") -> None:
        self._records = list(records)
        self.primitive_name = primitive_name

    @property
    def records(self) -> list[BenchmarkRecord]:
        """A new list of the records."""
        return list(self._records)

    def fastest(self, label: str | None = None) -> BenchmarkRecord | None:
        """The successful record of least mean time, among all or those of one label."""
        timed = (r for r in self._records if r.success and label in (None, r.label))
        return min(timed, key=lambda record: record.mean_ms, default=None)

    def _table(self, **options: Any) -> str:
        table = format_table([as_row(record) for record in self._records], **options)
        return f"BenchmarkResult: {self.primitive_name}\n{table}"

    def __repr__(self) -> str:
        return self._table()

    def print(
        self,
        sort_by: Any = None,
        group_by: Any = None,
        compare_by: Any = None,
        highlight_best: bool = True,
        order_by: Any = None,
        speedup_vs: Any = None,
        vary_by: Any = None,
    ) -> None:
        """Prints a table. An option that takes columns takes one name or a list.

        Args:
            sort_by: the columns to sort by, within each group.
            group_by: the columns whose values form groups. By default, a row is compared with the
                others that had the same inputs.
            compare_by: adds each row's speedup over its group's baseline, which is chosen by a
                function of the row (a dict) or by text such as `"backend == 'numba'"`.
            highlight_best: marks the fastest row of each group.
            order_by: puts these columns first, groups by all but the last and sorts by the last.
            speedup_vs: adds the speedup over the row that has this value in the last column of
                `order_by` or `vary_by`, or else as its backend.
            vary_by: as `order_by`, with every other input column placed before these.
        """
        print(
            self._table(
                sort_by=sort_by,
                group_by=group_by,
                compare_by=compare_by,
                highlight_best=highlight_best,
                order_by=order_by,
                speedup_vs=speedup_vs,
                vary_by=vary_by,
            )
        )

    def plot(
        self,
        ax: Any = None,
        x: str | None = None,
        y: str = "mean_ms",
        hue: str | None = None,
        style: str | None = None,
        kind: str = "line",
        show: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Plots the successful records with Matplotlib, and returns the figure.

        Args:
            ax: the axes to draw on; new ones by default.
            x, y: the columns on the axes. `x` is "label" by default.
            hue, style: the columns that choose colour ("backend" by default) and marker.
            kind: "line", "scatter" or "bar". Lines and bars average the records that share a place.
            show: call `pyplot.show()`.
            kwargs: passed to Matplotlib's `plot`, `scatter` or `bar`.
        """
        rows = [as_row(record) for record in self._records if record.success]
        ax = draw(rows, ax, x or "label", y, hue or "backend", style, kind, kwargs)
        ax.set_title(self.primitive_name, parse_math=False)
        if show:
            require("matplotlib.pyplot").show()
        return ax.figure

    def to_dict(self) -> dict[str, Any]:
        """The name and the records, in types that JSON has. NaN becomes `None`."""
        records = [vars(record) for record in self._records]
        return files.plain({"primitive_name": self.primitive_name, "records": records})

    def save(
        self, path: str | os.PathLike[str], format: Literal["json", "csv", "pkl"] = "json"
    ) -> None:
        """Writes `to_dict()` to a file."""
        files.write(Path(path), self.to_dict(), format)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "BenchmarkResult":
        """Reads a file of up to 64 MiB that `save` wrote. Loading never runs code from it."""
        return cls(*files.read(Path(path)))

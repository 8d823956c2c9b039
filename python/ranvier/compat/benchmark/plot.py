"""Timings as a Matplotlib plot."""

import numbers
from typing import Any

import numpy as np

from ranvier._runtime.packages import require
from ranvier.compat.benchmark.table import Row, check_columns, grouped

_KINDS = ("line", "scatter", "bar")
_MARKERS = "os^Dv<>P"


def _text(value: Any) -> str:
    """Keeps Matplotlib from reading a label as mathematics."""
    return str(value).replace("$", r"\$")


def _levels(rows: list[Row], column: str | None) -> list[str]:
    return list(dict.fromkeys(_text(row.get(column or "")) for row in rows))


def draw(
    rows: list[Row],
    ax: Any,
    x: str,
    y: str,
    hue: str,
    style: str | None,
    kind: str,
    options: dict[str, Any],
) -> Any:
    """See `BenchmarkResult.plot`. Returns the axes."""
    if kind not in _KINDS:
        raise ValueError(f"BenchmarkResult.plot: kind must be in {_KINDS}, got {kind!r}.")
    _, _, *split = check_columns([x, y, hue, *filter(None, [style])], rows)
    rows = [row for row in rows if isinstance(row.get(y), numbers.Real)]
    if not rows:
        raise ValueError(f"BenchmarkResult.plot: no successful record has a number for {y!r}.")
    if ax is None:
        _, ax = require("matplotlib.pyplot").subplots()

    numeric = all(isinstance(row.get(x), numbers.Real) for row in rows)
    if numeric:
        rows.sort(key=lambda row: row[x])
    ticks = [] if numeric and kind != "bar" else _levels(rows, x)
    hues, styles = _levels(rows, hue), _levels(rows, style)
    series = grouped(rows, split)
    for index, members in enumerate(series):
        xs = np.array([ticks.index(_text(row.get(x))) if ticks else row[x] for row in members])
        ys = np.array([row[y] for row in members], float)
        names = [_text(members[0].get(column)) for column in split]
        look = {"label": ", ".join(names), "color": f"C{hues.index(names[0])}"}
        marker = _MARKERS[styles.index(names[-1]) % len(_MARKERS) if style else 0]
        places = np.unique(xs)
        means = [ys[xs == place].mean() for place in places]
        if kind == "scatter":
            ax.scatter(xs, ys, **{**look, "marker": marker, **options})
        elif kind == "line":
            ax.plot(places, means, **{**look, "marker": marker, **options})
        else:
            width = 0.8 / len(series)
            places = places + (index + 0.5) * width - 0.4
            ax.bar(places, means, **{**look, "width": width, **options})
    if ticks:
        ax.set_xticks(range(len(ticks)), ticks)
    ax.set(xlabel=_text(x), ylabel=_text(y))
    ax.legend(title=_text(", ".join(split)))
    return ax

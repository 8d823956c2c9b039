"""What the plots share: their axes, and an image that stands in for millions of points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from matplotlib.ticker import FuncFormatter, MaxNLocator

_CHUNK = 1 << 20


def axes_or_current(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def label_neurons(where: str, axis: Axis, count: int, names: Sequence[Any] | None) -> None:
    """Whole-numbered ticks, which show names if there are any."""
    if names is not None and len(names) < count:
        raise ValueError(f"{where}: there are {len(names)} names for {count} neurons.")
    every = names is not None and count <= 30
    axis.set_major_locator(MaxNLocator(max(count, 1) if every else "auto", integer=True))
    if names is not None:

        def name(place: float, _: Any) -> str:
            is_neuron = 0 <= place < count and place == int(place)
            return str(names[int(place)]).replace("$", r"\$") if is_neuron else ""

        axis.set_major_formatter(FuncFormatter(name))


def _cells(view: Any, pixels: float, quantum: float) -> tuple[float, float, int]:
    """The start, width and number of the cells that cover a view.

    On a grid of steps or neurons each cell holds equally many of them, or stripes would appear.
    """
    low, high = sorted(view)
    width = (high - low) / max(pixels, 1)
    if quantum:
        width = math.ceil(width / quantum) * quantum
        low = math.floor((low + quantum / 2) / width) * width - quantum / 2
    return low, width, max(1, math.ceil((high - low) / width))


class Sums(AxesImage):
    """The points' weights, summed in cells of a few pixels. Zooming in resolves them again."""

    def __init__(
        self,
        ax: Axes,
        points: tuple[np.ndarray, np.ndarray],
        quanta: tuple[float, float],
        weights: np.ndarray | None,
        pixels: float,
        **style: Any,
    ) -> None:
        super().__init__(ax, origin="lower", interpolation="nearest", **style)
        self._points, self._quanta, self._weights, self._pixels = points, quanta, weights, pixels
        self._grid: list[tuple[float, float, int]] = []
        self._scales_itself = "norm" not in style
        self._own_limits: tuple[Any, Any] = (None, None)
        self.update_cells()
        ax.add_image(self)
        self.set_clip_path(ax.patch)

    def update_cells(self) -> None:
        ax = self.axes
        assert ax is not None
        sides = zip((ax.get_xlim(), ax.get_ylim()), ax.bbox.size, self._quanta, strict=True)
        grid = [_cells(view, size / self._pixels, quantum) for view, size, quantum in sides]
        if grid == self._grid:
            return
        self._grid = (left, width, columns), (bottom, height, rows) = grid
        sums, is_empty = np.zeros(rows * columns), np.ones(rows * columns, bool)
        for start in range(0, len(self._points[0]), _CHUNK):
            part = slice(start, start + _CHUNK)
            x = np.floor((self._points[0][part] - left) / width)
            y = np.floor((self._points[1][part] - bottom) / height)
            seen = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
            weights = None if self._weights is None else self._weights[part][seen]
            cells = (y * columns + x)[seen].astype(np.intp)
            sums += np.bincount(cells, weights, sums.size)
            if weights is not None:  # A cell whose weights cancel is not empty.
                is_empty[cells[weights != 0]] = False
        self.set_data(np.ma.masked_array(sums, is_empty & (sums == 0)).reshape(rows, columns))
        if self._scales_itself and self.get_clim() == self._own_limits:  # Else a user set them.
            sizes = np.abs(sums[np.isfinite(sums) & (sums != 0)])
            top = np.percentile(sizes, 98) if sizes.size else 1.0
            is_signed = self._weights is not None and bool((self._weights < 0).any())
            self._own_limits = (-top if is_signed else 0, top)
            self.set_clim(*self._own_limits)

    def get_extent(self) -> tuple[float, float, float, float]:
        (left, width, columns), (bottom, height, rows) = self._grid
        return left, left + width * columns, bottom, bottom + height * rows

    def get_window_extent(self, renderer: Any = None) -> Any:
        assert self.axes is not None
        return self.axes.bbox

    def draw(self, renderer: Any) -> None:
        self.update_cells()
        super().draw(renderer)

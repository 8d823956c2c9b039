"""Rasters and population rates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from ranvier._matrices.events.arrays import Events, unwrap
from ranvier._runtime import units
from ranvier._runtime.arguments import check_no_unit
from ranvier._runtime.errors import ShapeError
from ranvier.plot._axes import Sums, axes_or_current, label_neurons
from ranvier.simulation._time import milliseconds, step_ms

MAX_DOTS = 100_000
_MAX_BINS = 10_000_000


class _Spikes(NamedTuple):
    times: np.ndarray  # In steps, or in ms if `quantum` is 0.
    ids: np.ndarray
    neurons: int | None  # None where only a lower bound is known.
    span: tuple[float, float]  # The first time, and the end of the last.
    quantum: int
    recorded: np.ndarray | None = None  # The neurons, if they need not be 0, 1, 2...


def _from_pair(where: str, times: Any, ids: Any) -> _Spikes:
    check_no_unit(where, "ids", ids)
    if not units.same(units.split(times)[1], None):  # Whole numbers with a unit are not steps.
        times = units.linear(lambda plain: np.asarray(plain, np.float64), times)
    times, ids = np.asarray(milliseconds(where, "times", times)), np.asarray(ids)
    if times.ndim != 1 or times.shape != ids.shape:
        raise ShapeError(
            f"{where}: times has shape {times.shape} and ids {ids.shape}; expected two vectors of "
            "one length."
        )
    if not ids.size:
        return _Spikes(times, ids.astype(int), None, (0, 1), int(times.dtype.kind in "iu"))
    if ids.dtype.kind not in "iu" or ids.min() < 0 or not np.isfinite(times).all():
        raise ValueError(
            f"{where}: a pair is (times, ids), with finite times and integer ids from 0; got ids "
            f"of {ids.dtype} from {ids.min()}, and times from {times.min()} to {times.max()}."
        )
    quantum = int(times.dtype.kind in "iu")
    first, last = times.min().item(), times.max().item()
    first = 0 if 0 <= first <= last / 2 else first
    return _Spikes(times, ids, None, (first, last + (quantum or first == last)), quantum)


def _read(where: str, spikes: Any, dt: float | None, neurons: int | None) -> _Spikes:
    check_no_unit(where, "neurons", neurons)
    if isinstance(spikes, tuple) and len(spikes) == 2:
        found = _from_pair(where, *spikes)
    elif hasattr(spikes, "events") and hasattr(spikes, "neurons"):  # A Recording.
        recorded = np.array(spikes.neurons, np.int64)
        times, ids = spikes.events()
        found = _Spikes(times, ids, len(recorded), (0, max(len(spikes), 1)), 1, recorded)
    else:
        dense = np.asarray(units.split(unwrap(spikes) if isinstance(spikes, Events) else spikes)[0])
        if dense.ndim != 2:
            raise ShapeError(
                f"{where}: spikes has shape {dense.shape}; expected (steps, neurons), a recording, "
                "or a tuple (times, ids)."
            )
        places = np.flatnonzero(dense if dense.dtype == bool else dense != 0)
        times, ids = np.divmod(places, max(dense.shape[1], 1))
        found = _Spikes(times, ids, dense.shape[1], (0, max(len(dense), 1)), 1)
    if dt is not None and not found.quantum and found.times.size:
        raise ValueError(
            f"{where}: float times are in ms already, and quantities in their unit. Leave dt out, "
            "or pass steps."
        )
    if neurons is not None and found.ids.size and found.ids.max() >= neurons:
        raise ValueError(f"{where}: neurons is {neurons}, but neuron {found.ids.max()} spikes.")
    return found if neurons is None else found._replace(neurons=neurons)


def raster(
    spikes: Any,
    *,
    dt: Any = None,
    neurons: int | None = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
    color: Any = "black",
    label: str | None = None,
) -> Axes:
    """A mark for each spike. Beyond 100,000, each pixel is shaded by its number of spikes.

    Args:
        spikes: a (steps, neurons) array of events, a recording from `ranvier.simulation`, or a
            tuple (times, ids), whose times are a quantity, or else steps if they are integers
            and ms if they are floats.
        dt: the length of a step, as a quantity or in ms. Without it, time is shown in steps.
        neurons: how many there are, which a tuple does not tell.
        names: the neurons' names, for the axis.
        ax: by default, pyplot's current axes. Several rasters can share them.
        color, label: of the marks, as in matplotlib.
    """
    dt = None if dt is None else step_ms("raster", dt)
    found = _read("raster", spikes, dt, neurons)
    lowest, stride = 0, 1
    count = found.neurons or max(
        int(found.ids.max(initial=0)) + 1, 0 if names is None else len(names)
    )
    if found.recorded is not None and found.recorded.size and neurons is None:
        lowest, count = found.recorded.min(), found.recorded.max() + 1
        stride = max(1, int(np.gcd.reduce(found.recorded - lowest)))
    ax, scale = axes_or_current(ax), dt or 1
    times = found.times * float(scale)
    x_view = (np.array(found.span) - found.quantum / 2) * scale
    y_view = np.array([lowest - stride / 2, count - 1 + stride / 2])
    if ax.has_data():
        x_view, y_view = (
            np.array([min(*ours, *theirs), max(*ours, *theirs)])
            for ours, theirs in [(x_view, ax.get_xlim()), (y_view, ax.get_ylim())]
        )
    label_neurons("raster", ax.yaxis, count, names)
    in_steps = dt is None and found.quantum
    ax.set(xlim=x_view, ylim=y_view, xlabel="Step" if in_steps else "Time (ms)", ylabel="Neuron")
    if len(times) > MAX_DOTS:
        shades = LinearSegmentedColormap.from_list("", [to_rgba(color, 0), to_rgba(color)])
        Sums(ax, (times, found.ids), (found.quantum * scale, stride), None, 1.5, cmap=shades)
        ax.plot([], [], ".", color=color, label=label)  # For the legend.
        return ax
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi  # In points.
    row = stride * height / np.ptp(y_view)
    if row > 3:
        style = {"marker": "|", "markersize": min(0.8 * row, 20), "markeredgewidth": 1}
    else:  # Dots, which cover at most a fifth of the axes.
        size = min(2.5, math.sqrt(0.2 * width * height / max(len(times), 1)))
        style = {"marker": "o", "markersize": size, "markeredgewidth": 0}
    many = len(times) > 10_000  # A PDF of them would be slow to open.
    ax.plot(times, found.ids, linestyle="", color=color, label=label, rasterized=many, **style)
    return ax


def rate(
    spikes: Any,
    *,
    dt: Any = None,
    bin_ms: Any = None,
    neurons: int | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The mean rate of a neuron in Hz, bin by bin.

    Args:
        spikes, dt, neurons, ax: as for `raster`. Steps need `dt`, and a tuple needs `neurons`.
            Of a recording, the mean is over the recorded neurons.
        bin_ms: a quantity or ms, rounded to whole steps. By default there are about 200 bins.
        style: for matplotlib's `stairs`, such as `color` and `label`.
    """
    dt = None if dt is None else step_ms("rate", dt)
    bin_ms = milliseconds("rate", "bin_ms", bin_ms)
    bin_ms = None if bin_ms is None else float(bin_ms)
    found = _read("rate", spikes, dt, neurons)
    if found.quantum and dt is None:
        raise ValueError("rate: the spikes are counted in steps; pass dt, a step's length in ms.")
    count = found.neurons if found.recorded is None else len(found.recorded)
    if not count:
        raise ValueError("rate: pass neurons, the size of the population, silent ones included.")
    (first, end), scale = found.span, dt or 1
    if bin_ms is not None and not (end - first) * scale / _MAX_BINS <= bin_ms < math.inf:
        raise ValueError(f"rate: bin_ms is {bin_ms}; expected from 1 to {_MAX_BINS:,} bins.")
    width = (end - first) / 200 if bin_ms is None else bin_ms / scale
    width = max(1, round(width)) if found.quantum else width
    bins = max(1, math.ceil((end - first) / width - 1e-9))
    if isinstance(spikes, tuple):  # A bin that ended at the last spike would overstate the rate.
        end = first + bins * width
    places = np.minimum((found.times.astype(float) - first) // width, bins - 1).astype(np.intp)
    edges = np.append(first + width * np.arange(bins), end) * scale  # The last may be short.
    hertz = np.bincount(places, minlength=bins) / count / np.diff(edges) * 1000
    ax = axes_or_current(ax)
    ax.stairs(hertz, edges, **{"baseline": None, **style}).sticky_edges.y.append(0)
    ax.update_datalim([(edges[0], 0)])
    ax.margins(x=0)
    ax.set(xlabel="Time (ms)", ylabel="Rate (Hz)")
    return ax

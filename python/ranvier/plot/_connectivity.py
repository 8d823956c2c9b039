"""A matrix as a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._matrices.stored.dense import Dense
from ranvier._runtime import units
from ranvier.plot._axes import Sums, axes_or_current, label_neurons
from ranvier.sharding import ShardedMatrix
from ranvier.simulation import DelayedMatrix

MAX_GENERATED = 200_000_000


def connectivity(
    matrix: Any,
    *,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
    colorbar: bool = True,
    **style: Any,
) -> Axes:
    """The weights, with presynaptic neurons down and postsynaptic ones across.

    Where neurons outnumber pixels, each cell shows the sum of a block of weights. The colours
    saturate at the 98th percentile, so that a few strong synapses do not hide the rest.

    Args:
        matrix: any of Ranvier's matrices, or a 2-D array or quantity.
        names: the neurons' names, for both axes.
        ax: by default, pyplot's current axes.
        style: for matplotlib's image, such as `cmap`, `norm` and `clim`. Plain limits are in
            the weights' unit, and `clim` may also be quantities.
    """
    matrix = matrix.matrix if isinstance(matrix, DelayedMatrix) else matrix
    matrix = matrix.gather() if isinstance(matrix, ShardedMatrix) else matrix
    matrix = matrix if isinstance(matrix, DataRepresentation) else Dense(matrix)
    if isinstance(matrix, JITCMatrix) and matrix.size * float(matrix.prob) > MAX_GENERATED:
        raise ValueError(
            f"connectivity: this generated matrix has over {MAX_GENERATED:,} entries, all of which "
            "would have to be drawn and held. Plot one of a smaller shape."
        )
    entries = matrix.tocoo()
    data, unit = units.split(entries.data)
    weights = np.broadcast_to(np.asarray(data, np.float64).ravel(), entries.nse)
    if not np.isfinite(weights).all():  # It would be drawn as no synapse.
        at = np.isfinite(weights).argmin()
        raise ValueError(
            f"connectivity: the weight from neuron {entries.row[at]} to {entries.col[at]} is "
            f"{weights[at]}. To plot the others, use matrix.apply(jax.numpy.nan_to_num)."
        )
    if style.get("clim") is not None:
        style["clim"] = tuple(
            x if units.split(x)[1] is None else float(units.in_unit(x, unit, "connectivity: clim"))
            for x in style["clim"]
        )
    rows, cols = matrix.shape
    ax = axes_or_current(ax)
    label_neurons("connectivity", ax.yaxis, rows, names)
    label_neurons("connectivity", ax.xaxis, cols, names)
    if names is not None:
        ax.tick_params("x", labelrotation=90)
    ax.set(xlim=(-0.5, max(cols, 1) - 0.5), ylim=(max(rows, 1) - 0.5, -0.5))
    ax.set(xlabel="Postsynaptic", ylabel="Presynaptic", aspect="equal" if rows == cols else "auto")
    # No weight is as white as the absence of one.
    positive = LinearSegmentedColormap.from_list("", colormaps["Blues"](np.linspace(0.3, 1, 8)))
    signed = colormaps["coolwarm"]
    style.setdefault("cmap", signed if (weights < 0).any() else positive)
    points = np.asarray(entries.col), np.asarray(entries.row)
    image = Sums(ax, points, (1, 1), weights, 2, **style)
    if colorbar:
        label = "Weight, summed in each cell" + ("" if unit is None else f" ({unit})")
        extend = "both" if (weights < 0).any() else "max"
        ax.figure.colorbar(image, ax=ax, label=label, extend=extend, shrink=0.8)
    return ax

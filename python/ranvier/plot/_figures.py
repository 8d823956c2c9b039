"""The whole figures that the `ranvier` command saves."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ranvier import simulation
from ranvier._io.connectomes.summary import degrees_of
from ranvier._matrices.stored.compressed import CSR
from ranvier.models._networks.connectome import Named, responders
from ranvier.models._networks.network import STEP_MS, Network
from ranvier.plot._connectivity import connectivity
from ranvier.plot._spikes import raster

_NAMED_NEURONS = 30


def _literal(text: object) -> str:
    """For matplotlib, which reads mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def connectome_figure(found: Any, title: str) -> Figure:
    """A `Connectome`'s matrix, degrees and weights."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplot_mosaic("ab;ac", width_ratios=[2, 1])
    is_legible = max(map(len, found.names), default=0) <= 12
    matrix = CSR.from_scipy(found.matrix)
    connectivity(matrix, names=found.names if is_legible else None, ax=axes["a"])
    axes["a"].set_title(_literal(title))
    degrees = degrees_of(found.matrix)
    most = max(counts.max(initial=0) for counts in degrees.values())
    edges = np.arange(0, most + 2 + most // 50, 1 + most // 50) - 0.5
    for label, counts in zip(("out", "in"), degrees.values(), strict=True):
        axes["b"].stairs(np.histogram(counts, edges)[0], edges, label=label)
    axes["b"].set(xlabel="Degree", ylabel="Neurons")
    axes["b"].legend(frameon=False)
    if found.matrix.nnz:
        weights = found.matrix.data.astype(np.float64)
        low, high = weights.min(), weights.max()
        margin = 0 if high > low else max(abs(low), 1) / 2
        axes["c"].stairs(*np.histogram(weights, 50, (low - margin, high + margin)), fill=True)
        axes["c"].set(yscale="log")
    axes["c"].set(xlabel="Weight", ylabel="Synapses")
    return figure


def _draw_populations(network: Network, recording: simulation.Recording, axes: Any) -> None:
    steps, ids = recording.events(start=1)
    population = np.searchsorted(np.cumsum(list(network.populations.values())), ids, "right")
    for k, name in enumerate(network.populations):
        own = steps[population == k], ids[population == k]
        raster(own, dt=STEP_MS, neurons=network.neurons, ax=axes, color=f"C{k}", label=name)
    title = f"{network.title}: {len(recording.neurons)} of {network.neurons:,} neurons"
    axes.set(title=_literal(title), xlim=(0, len(recording) * STEP_MS))


def _draw_responders(network: Named, recording: simulation.Recording, axes: Any) -> None:
    """A raster of the stimulated neurons and those that respond most, from a recording of all."""
    stimulated = np.array(network.stimulated[: _NAMED_NEURONS // 3])
    shown = np.append(stimulated, responders(network, recording.counts()))[:_NAMED_NEURONS]
    spikes = (recording.words[:, shown // 32] >> shown % 32 & 1).astype(bool)
    options: dict[str, Any] = {
        "dt": STEP_MS,
        "names": [network.names[i] for i in shown],
        "ax": axes,
    }
    is_driven = np.isin(shown, stimulated)
    raster(spikes & is_driven, color="C3", label="stimulated", **options)
    raster(spikes & ~is_driven, color="C0", label="responding", **options)
    axes.invert_yaxis()
    axes.tick_params("y", labelsize=7)
    axes.set_title(_literal(network.title))


def raster_figure(network: Network, recording: simulation.Recording) -> Figure:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    if isinstance(network, Named):
        _draw_responders(network, recording, figure.subplots())
    else:
        _draw_populations(network, recording, figure.subplots())
    legend = figure.legend(loc="outside upper right", ncols=8, frameon=False)
    for mark in legend.get_lines():
        mark.set_markersize(7)
    return figure

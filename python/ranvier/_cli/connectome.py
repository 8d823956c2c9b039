"""Stimulate some neurons of your own connectome, and list those that respond.

The stimulated neurons fire at random; the others integrate and fire. A spike arrives after 1 ms,
and adds the synapse's share of all the weight that its target receives, so the weights may be in
any unit. Firing subtracts 1, and only a positive potential leaks (20 ms), so a neuron cannot keep
firing faster than its inputs do on average.
"""

import argparse
import dataclasses
import difflib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ranvier
from ranvier import simulation
from ranvier._cli import files
from ranvier.models._networks.network import STEP_MS, Network, number

TAU_MS = 20
DELAY_MS = 1
PLOTTED = 30


@dataclasses.dataclass(frozen=True)
class Named(Network):
    names: list[str] = dataclasses.field(default_factory=list)
    stimulated: list[int] = dataclasses.field(default_factory=list)


class State(NamedTuple):
    v: jax.Array
    clock: simulation.Clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    add = parser.add_argument
    add("--stimulate", nargs="+", action="extend", required=True, metavar="NAME", help="neurons")
    add("--rate", type=number(float, 0, 1000), default=200, help="of the stimulus, in Hz (200)")
    add("--threshold", type=number(float, 1e-6, 1), default=0.5, help="as a share of input (0.5)")
    add("--top", type=number(int, 0, 10**9), default=20, help="how many to list; JSON has all (20)")


def _nearest(name: str, names: list[str]) -> list[str]:
    """Those that contain it, such as AVAL and AVAR for `ava`; else the most alike."""
    wanted = name.casefold()
    if longer := [other for other in names if wanted and wanted in other.casefold()]:
        return sorted(
            longer, key=lambda other: (not other.casefold().startswith(wanted), len(other))
        )[:5]
    # difflib is too slow for a whole brain, so shared runs of three characters make a short list.
    runs = {wanted[i : i + 3] for i in range(min(len(wanted), 40))}
    shortlist = sorted(names, key=lambda other: -sum(map(other.casefold().__contains__, runs)))
    folded = {other.casefold(): other for other in shortlist[:2000]}
    return [folded[other] for other in difflib.get_close_matches(wanted, folded, 5, cutoff=0)]


def _numbers(wanted: list[str], names: list[str]) -> list[int]:
    numbers = {name: i for i, name in enumerate(names)}
    for name in wanted:
        if name.strip() not in numbers:
            nearest = ", ".join(map(repr, _nearest(name.strip(), names)))
            raise files.UsageError(f"there is no neuron {name!r}. The nearest are {nearest}.")
    return sorted({numbers[name.strip()] for name in wanted})


def network(args: argparse.Namespace) -> Named:
    found = files.read_file(args)
    stimulated, neurons = _numbers(args.stimulate, found.names), len(found.names)
    shares = found.matrix
    shares.resize((neurons, neurons))
    totals = np.bincount(shares.indices, np.abs(shares.data), neurons)
    shares.data = (shares.data / np.where(totals, totals, 1)[shares.indices]).astype(np.float32)
    ids = jnp.arange(neurons, dtype=np.int32)
    params = ranvier.CSR.from_scipy(shares), jnp.asarray(np.isin(ids, stimulated)), ids
    mean = -math.log1p(-args.rate * STEP_MS / 1000)  # Of events, one or more of which are a spike.

    def step(params: Any, state: State, arrived: jax.Array) -> tuple[State, jax.Array]:
        matrix, is_stimulated, ids = params
        v = jnp.minimum(state.v, math.exp(-STEP_MS / TAU_MS) * state.v)
        v += ranvier.BinaryArray(arrived) @ matrix
        is_driven = simulation.poisson(args.seed, state.clock, ids, mean) > 0
        spikes = jnp.where(is_stimulated, is_driven, v >= args.threshold)
        return State(jnp.where(spikes, v - 1, v), state.clock.tick()), spikes

    state = State(jnp.zeros(neurons, np.float32), simulation.Clock.at(0))
    delay = simulation.to_steps(DELAY_MS, STEP_MS)
    parts = {"all": neurons}, shares.nnz, step, params, state, delay
    return Named(args.file.name, *parts, found.names, stimulated)


def _responders(network: Named, counts: np.ndarray) -> np.ndarray:
    """The most active first."""
    active = np.setdiff1d(np.flatnonzero(counts), network.stimulated)
    return active[np.argsort(-counts[active], stable=True)]


def findings(
    network: Named, counts: np.ndarray, seconds: float, args: argparse.Namespace
) -> tuple[dict[str, Any], list[str]]:
    """What the report gains, as JSON and as lines."""

    def listed(neurons: Any) -> list[dict[str, Any]]:
        pairs = ((network.names[i], int(counts[i])) for i in neurons)
        return [{"name": name, "spikes": n, "rate_hz": n / seconds} for name, n in pairs]

    responders = listed(_responders(network, counts))
    lines = [f"{len(responders):,} neurons respond to {len(network.stimulated):,}"]
    lines += ["  {rate_hz:8.1f} Hz  {name}".format(**each) for each in responders[: args.top]]
    if len(responders) > args.top:
        lines.append(f"  and {len(responders) - args.top:,} more; see --top")
    if not responders:
        lines.append("  Try a lower --threshold, a higher --rate, or more neurons.")
    return {"stimulated": listed(network.stimulated), "responders": responders}, lines


def draw(network: Named, recording: simulation.Recording, axes: Any) -> None:
    """A raster of the stimulated neurons and those that respond most, from a recording of all."""
    stimulated = np.array(network.stimulated[: PLOTTED // 3])
    shown = np.append(stimulated, _responders(network, recording.counts()))[:PLOTTED]
    spikes = (recording.words[:, shown // 32] >> shown % 32 & 1).astype(bool)
    options: dict[str, Any] = {
        "dt": STEP_MS,
        "names": [network.names[i] for i in shown],
        "ax": axes,
    }
    is_driven = np.isin(shown, stimulated)
    ranvier.plot.raster(spikes & is_driven, color="C3", label="stimulated", **options)
    ranvier.plot.raster(spikes & ~is_driven, color="C0", label="responding", **options)
    axes.invert_yaxis()
    axes.tick_params("y", labelsize=7)
    axes.set_title(files.literal(network.title))

"""Simulate a spiking network, and report its rate and speed."""

import argparse
import importlib.util
import json
import math
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier._cli import coba

MAX_SCALE = 2000  # 8 million neurons, and 2.6 GB of indices.
MAX_MS = 1e7
RASTER_NEURONS = 400
RASTER_MS = 10_000


def _number(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", choices=["coba"], help="the benchmark of Vogels and Abbott")
    parser.add_argument(
        "--scale", type=_number(float, 0.01, MAX_SCALE), default=1, help="4,000 neurons each (1)"
    )
    parser.add_argument(
        "--ms", type=_number(float, coba.STEP_MS, MAX_MS), default=1000, help="model time (1000)"
    )
    parser.add_argument("--seed", type=_number(int, 0, 2**63), default=0, help="of the network (0)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a raster of the spikes")


def _with_progress(lengths: list[int], hidden: bool) -> Iterable[int]:
    if importlib.util.find_spec("tqdm") is None:
        print("Install tqdm for a progress bar.", file=sys.stderr)
        yield from lengths
        return
    from tqdm import tqdm

    with tqdm(total=sum(lengths), unit="step", unit_scale=True, disable=hidden or None) as bar:
        for length in lengths:
            yield length
            bar.update(length)


def _simulate(neurons: int, steps: int, args: argparse.Namespace) -> tuple[int, float, list[Any]]:
    """The number of spikes, the seconds that stepping took, and the raster's pieces."""
    matrices, state = coba.build(neurons, args.seed)
    stride = math.ceil(neurons / RASTER_NEURONS)

    def advance(matrices: Any, state: coba.State, length: int) -> tuple[coba.State, Any]:
        def one_step(state: coba.State, _: None) -> tuple[coba.State, Any]:
            state = coba.step(matrices, state)
            return state, state.spikes[::stride] if args.plot else None

        # Counting at every step would cost as much as the synapses. A neuron is refractory from
        # each spike for a whole period, so one look per period sees every spike once.
        def period(state: coba.State, size: int) -> tuple[coba.State, Any]:
            state, raster = jax.lax.scan(one_step, state, length=size)
            return state, ((state.refractory > coba.REFRACTORY_STEPS - size).sum(), raster)

        size = min(length, coba.REFRACTORY_STEPS)
        return jax.lax.scan(lambda state, _: period(state, size), state, length=length // size)

    periods, rest = divmod(steps, coba.REFRACTORY_STEPS)
    per_piece = max(1, min(periods // 20, 100))
    pieces = [per_piece] * (periods // per_piece) + [periods % per_piece]
    lengths = [n for n in (*(p * coba.REFRACTORY_STEPS for p in pieces), rest) if n > 0]
    jitted = jax.jit(advance, static_argnums=2)
    programs = {n: jitted.lower(matrices, state, n).compile() for n in set(lengths)}
    spikes, seconds, raster = 0, 0.0, []
    for length in _with_progress(lengths, hidden=args.json):
        start = time.perf_counter()
        state, (counts, piece) = jax.block_until_ready(programs[length](matrices, state))
        seconds += time.perf_counter() - start
        spikes += int(np.sum(np.asarray(counts), dtype=np.int64))
        if args.plot:
            raster.append(np.asarray(piece).reshape(length, -1))
    return spikes, seconds, raster


def _plot(raster: np.ndarray, neurons: int, path: Path) -> None:
    from matplotlib.figure import Figure

    steps, shown = np.nonzero(raster)
    ids = shown * math.ceil(neurons / RASTER_NEURONS)
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    inhibits = ids >= coba.excitatory_count(neurons)
    for chosen, label in [(~inhibits, "excitatory"), (inhibits, "inhibitory")]:
        axes.plot((steps[chosen] + 1) * coba.STEP_MS, ids[chosen], ".", markersize=1.5, label=label)
    title = f"COBA: {raster.shape[1]} of {neurons:,} neurons"
    axes.set(title=title, xlabel="Time (ms)", ylabel="Neuron", ylim=(0, neurons))
    axes.set_xlim(0, len(raster) * coba.STEP_MS)
    figure.legend(loc="outside upper right", ncols=2, markerscale=6, frameon=False)
    figure.savefig(path, dpi=130)


def _why_no_plot(path: Path, ms: float) -> str | None:
    if importlib.util.find_spec("matplotlib") is None:
        return "it needs matplotlib: pip install matplotlib"
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        return f"{path} has no picture's extension; use .png, .pdf or .svg"
    if not path.parent.is_dir() or path.is_dir():
        return f"{path} is not a file in a folder that exists"
    return f"a raster holds at most {RASTER_MS} ms; lower --ms" if ms > RASTER_MS else None


def run(args: argparse.Namespace) -> int:
    if args.plot and (reason := _why_no_plot(args.plot, args.ms)):
        print(f"ranvier demo: --plot: {reason}.", file=sys.stderr)
        return 2
    neurons, steps = round(args.scale * coba.NEURONS_PER_SCALE), round(args.ms / coba.STEP_MS)
    spikes, seconds, raster = _simulate(neurons, steps, args)
    report = {
        "network": args.network,
        "device": jax.devices()[0].device_kind,
        "neurons": neurons,
        "synapses": neurons * coba.FAN_OUT,
        "steps": steps,
        "seed": args.seed,
        "spikes": spikes,
        "rate_hz": spikes / neurons / (steps * coba.STEP_MS / 1000),
        "us_per_step": seconds / steps * 1e6,
    }
    if args.json:
        print(json.dumps(report))
    else:
        print(
            "COBA on {device}: {neurons:,} neurons, {synapses:,} synapses, {steps:,} steps\n"
            "Mean rate      {rate_hz:.1f} Hz\nTime per step  {us_per_step:.1f} us".format(**report)
        )
    if args.plot:
        try:
            _plot(np.concatenate(raster), neurons, args.plot)
        except OSError as error:
            print(f"ranvier demo: --plot: {error}.", file=sys.stderr)
            return 1
    return 0

"""Simulate a spiking network, and report its rate and speed."""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ranvier
from ranvier import simulation
from ranvier._cli import connectome, devices, files
from ranvier._fuse.loop import CANNOT_FUSE
from ranvier.models._networks import brunel, coba, cobahh, cuba, microcircuit
from ranvier.models._networks.network import STEP_MS, Network, number

# Each has `network(args)`, and perhaps `add_arguments(parser)`, MAX_SCALE and WARMUP_MS.
# One with `findings` adds to the report; one with `draw` draws its own raster, of any neurons.
NETWORKS: dict[str, Any] = {
    "coba": coba,
    "cuba": cuba,
    "cobahh": cobahh,
    "brunel": brunel,
    "microcircuit": microcircuit,
    "connectome": connectome,
}
MAX_MS = 1e7
RASTER_NEURONS = 400
RASTER_MS = 10_000
INTERRUPTED = 130


class Outcome(NamedTuple):
    counts: np.ndarray  # Of each neuron's spikes.
    steps: int
    seconds: float
    is_fused: bool
    recording: simulation.Recording | None


def _add_common(parser: argparse.ArgumentParser, max_scale: float | None, inner: bool) -> None:
    """These may stand before or after the network's name, so only the outer parser has defaults."""

    def add(flag: str, default: Any, **options: Any) -> None:
        parser.add_argument(flag, default=argparse.SUPPRESS if inner else default, **options)

    if max_scale is not None:
        add("--scale", 1, type=number(float, 0.01, max_scale), help="times the usual size (1)")
    add("--ms", 1000, type=number(float, STEP_MS, MAX_MS), help="model time (1000)")
    warmup = "model time before that, which is not reported (500 for microcircuit, else 0)"
    add("--warmup", None, type=number(float, 0, MAX_MS), metavar="MS", help=warmup)
    add("--seed", 0, type=number(int, 0, 2**63), help="of the network (0)")
    add("--no-fuse", False, action="store_true", help="step with lax.scan, not fused_scan")
    add("--json", False, action="store_true", help="print the report as JSON")
    add("--plot", None, type=Path, metavar="FILE", help="save a raster of the spikes")
    devices.add_arguments(add)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_common(parser, coba.MAX_SCALE, inner=False)
    subparsers = parser.add_subparsers(dest="network", metavar="NETWORK", required=True)
    for name, module in NETWORKS.items():
        summary = module.__doc__.partition("\n")[0]
        own = subparsers.add_parser(name, help=summary, description=module.__doc__)
        _add_common(own, getattr(module, "MAX_SCALE", None), inner=True)
        if hasattr(module, "add_arguments"):
            module.add_arguments(own)


def _simulate(network: Network, warmup: int, steps: int, args: argparse.Namespace) -> Outcome:
    """After Ctrl-C, the outcome has fewer steps."""
    draws = hasattr(NETWORKS[args.network], "draw")
    stride = 1 if draws else math.ceil(network.neurons / RASTER_NEURONS)
    if args.mesh is not None:
        return Outcome(*devices.simulate(network, warmup, steps, stride if args.plot else 0, args))
    shown = slice(None, None, stride)
    times: list[float] = []

    def step(carry: Any, _: None) -> Any:
        carry, counts = carry
        carry, spikes = network.advance(carry)
        return (carry, counts + spikes), simulation.record(spikes, shown) if args.plot else None

    def run(carry: Any, length: int) -> Any:
        times.clear()
        return simulation.run(
            step,
            (carry, jnp.zeros(network.neurons, np.int32)),
            length=length,
            fuse=not args.no_fuse,
            progress=False if args.json else None,
            watch=lambda *_: times.append(time.perf_counter()),
        )

    carry = run(network.start(), warmup)[0][0] if warmup else network.start()
    try:
        (_, counts), recording = run(carry, steps)
    except simulation.Interrupted as stop:
        if stop.steps == 0:
            raise
        (_, counts), recording, steps = stop.state, stop.outputs, stop.steps
    return Outcome(np.asarray(counts), steps, times[-1] - times[0], not args.no_fuse, recording)


def _simulate_somehow(
    network: Network, warmup: int, steps: int, args: argparse.Namespace
) -> Outcome:
    try:
        return _simulate(network, warmup, steps, args)
    except CANNOT_FUSE as error:
        if args.no_fuse:
            raise
        reason = error.args[0].partition(" Pass fallback=")[0]
        print(f"ranvier demo: running lax.scan, which is slower: {reason}", file=sys.stderr)
    args.no_fuse = True
    return _simulate(network, warmup, steps, args)


def _draw(network: Network, recording: simulation.Recording, axes: Any) -> None:
    steps, ids = recording.events(start=1)
    population = np.searchsorted(np.cumsum(list(network.populations.values())), ids, "right")
    for k, name in enumerate(network.populations):
        own = steps[population == k], ids[population == k]
        ranvier.plot.raster(
            own, dt=STEP_MS, neurons=network.neurons, ax=axes, color=f"C{k}", label=name
        )
    title = f"{network.title}: {len(recording.neurons)} of {network.neurons:,} neurons"
    axes.set(title=title.replace("$", r"\$"), xlim=(0, len(recording) * STEP_MS))


def _plot(network: Network, recording: simulation.Recording, args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    getattr(NETWORKS[args.network], "draw", _draw)(network, recording, figure.subplots())
    legend = figure.legend(loc="outside upper right", ncols=8, frameon=False)
    for mark in legend.get_lines():
        mark.set_markersize(7)
    figure.savefig(args.plot, dpi=130)


def _report(network: Network, outcome: Outcome, args: argparse.Namespace) -> str:
    spikes, model_seconds = int(outcome.counts.sum(dtype=np.int64)), outcome.steps * STEP_MS / 1000
    report: dict[str, Any] = {
        "network": args.network,
        "device": jax.devices()[0].device_kind,
        "devices": 1 if args.mesh is None else args.mesh.size,
        "processes": jax.process_count(),
        "neurons": network.neurons,
        "synapses": network.synapses,
        "steps": outcome.steps,
        "seed": args.seed,
        "spikes": spikes,
        "rate_hz": spikes / network.neurons / model_seconds,
        "us_per_step": outcome.seconds / outcome.steps * 1e6,
        "fused": outcome.is_fused,
        "wall_over_model_time": outcome.seconds / model_seconds,
        "population_rates_hz": network.rates(outcome.counts, outcome.steps),
    }
    findings: Any = getattr(NETWORKS[args.network], "findings", lambda *_: ({}, []))
    more, more_lines = findings(network, outcome.counts, model_seconds, args)
    if args.json:
        return json.dumps(report | more)
    if report["devices"] > 1:
        report["device"] = "{devices} x {device}".format(**report)
    rates = report["population_rates_hz"] if len(network.populations) > 1 else {}
    lines = [
        network.title
        + " on {device}: {neurons:,} neurons, {synapses:,} synapses, {steps:,} steps".format(
            **report
        ),
        "Mean rate      {rate_hz:.1f} Hz".format(**report),
        *(f"  {name:12} {rate:.2f} Hz" for name, rate in rates.items()),
        "Time per step  {us_per_step:.1f} us".format(**report),
    ]
    return "\n".join(lines + more_lines)


def run(args: argparse.Namespace) -> int:
    module = NETWORKS[args.network]
    if args.plot:
        files.check_plot(args.plot)
        if args.ms > RASTER_MS:
            raise files.UsageError(f"--plot: a raster holds at most {RASTER_MS} ms; lower --ms.")
    if args.scale > (most := getattr(module, "MAX_SCALE", 1)):
        print(f"ranvier demo: --scale: {args.network} goes up to {most}.", file=sys.stderr)
        return 2
    warmup_ms = getattr(module, "WARMUP_MS", 0) if args.warmup is None else args.warmup
    warmup = simulation.to_steps(warmup_ms, STEP_MS) if warmup_ms >= STEP_MS / 2 else 0
    steps = simulation.to_steps(args.ms, STEP_MS)
    try:
        with devices.failing_fast():
            args.mesh = devices.start(args)
            network = module.network(args) if args.mesh is None else devices.build(module, args)
            outcome = _simulate_somehow(network, warmup, steps, args)
    except KeyboardInterrupt:
        print("ranvier demo: interrupted before there was anything to report.", file=sys.stderr)
        return INTERRUPTED
    if jax.process_index() > 0:
        return 0
    print(_report(network, outcome, args))
    if outcome.recording is not None:
        try:
            _plot(network, outcome.recording, args)
        except OSError as error:
            print(f"ranvier demo: --plot: {error}.", file=sys.stderr)
            return 1
    return 0 if outcome.steps == steps else INTERRUPTED

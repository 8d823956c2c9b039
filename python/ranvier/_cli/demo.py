"""Simulate a spiking network, and report its rate and speed."""

import argparse
import ctypes
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier import simulation
from ranvier._cli import connectome as connectome_arguments
from ranvier._cli import devices, files, fly
from ranvier._cli.numbers import number
from ranvier._fuse.loop import CANNOT_FUSE
from ranvier._runtime.errors import UsageError
from ranvier.models._networks import brunel, coba, cobahh, connectome, cuba, microcircuit
from ranvier.models._networks import fly as fly_model
from ranvier.models._networks.network import STEP_MS, Network
from ranvier.models._networks.run import Outcome, on_one_device
from ranvier.models._networks.run_sharded import on_mesh

# Each has `network`, and perhaps MAX_SCALE and WARMUP_MS. Its docstring is its help.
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
_M_MMAP_THRESHOLD = -3  # An option of glibc's mallopt.


def _add_common(add: Callable[..., None], max_scale: float | None) -> None:
    """`add(flag, default, **options)` gets each option that all networks share."""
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


def _add_brunel(parser: argparse.ArgumentParser) -> None:
    strength, drive = "inhibition over excitation (5)", "external rate over the threshold rate (2)"
    parser.add_argument("--g", type=number(float, 0, 100), default=5, help=strength)
    parser.add_argument("--eta", type=number(float, 0, 1000), default=2, help=drive)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Shared options may stand before or after the network's name. Those before have defaults."""

    def add_outer(flag: str, default: Any, **options: Any) -> None:
        parser.add_argument(flag, default=default, **options)

    def add_inner(flag: str, _: Any, **options: Any) -> None:
        if name != "fly" or flag in fly.COMMON:
            own.add_argument(flag, default=argparse.SUPPRESS, **options)

    _add_common(add_outer, coba.MAX_SCALE)
    subparsers = parser.add_subparsers(dest="network", metavar="NETWORK", required=True)
    for name, module in (NETWORKS | {"fly": fly_model}).items():
        summary = module.__doc__.partition("\n")[0]
        own = subparsers.add_parser(name, help=summary, description=module.__doc__)
        _add_common(add_inner, getattr(module, "MAX_SCALE", None))
    fly.add_arguments(subparsers.choices["fly"])
    _add_brunel(subparsers.choices["brunel"])
    connectome_arguments.add_arguments(subparsers.choices["connectome"])


def _build(args: argparse.Namespace) -> Network:
    if args.network == "connectome":
        return connectome_arguments.network(args)
    own = {"g": args.g, "eta": args.eta} if args.network == "brunel" else {}
    return NETWORKS[args.network].network(args.scale, args.seed, args.mesh, **own)


def _simulate(network: Network, warmup: int, steps: int, args: argparse.Namespace) -> Outcome:
    # A connectome's raster shows the neurons that respond, which may be any.
    stride = 1 if args.network == "connectome" else math.ceil(network.neurons / RASTER_NEURONS)
    options: dict[str, Any] = {
        "stride": stride if args.plot else 0,
        "fuse": not args.no_fuse,
        "progress": False if args.json else None,
    }
    if args.mesh is None:
        return on_one_device(network, warmup, steps, **options)
    return on_mesh(network, warmup, steps, args.mesh, devices.checkpoints(args, warmup), **options)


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
    more: dict[str, Any] = {}
    more_lines: list[str] = []
    if isinstance(network, connectome.Named):
        more, more_lines = connectome_arguments.findings(
            network, outcome.counts, model_seconds, args
        )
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


def _run_fly(args: argparse.Namespace) -> int:
    def refuse(flag: str, default: Any, **_: Any) -> None:
        if flag not in fly.COMMON and getattr(args, flag[2:].replace("-", "_")) != default:
            raise UsageError(f"{flag} does not apply to fly. Leave it out.")

    _add_common(refuse, coba.MAX_SCALE)
    return 0 if fly.run(args) else INTERRUPTED


def run(args: argparse.Namespace) -> int:
    try:
        return _run_fly(args) if args.network == "fly" else _run_network(args)
    except KeyboardInterrupt:
        print("ranvier demo: interrupted before there was anything to report.", file=sys.stderr)
        return INTERRUPTED


def _run_network(args: argparse.Namespace) -> int:
    module = NETWORKS[args.network]
    if args.plot:
        files.check_plot(args.plot)
        if args.ms > RASTER_MS:
            raise UsageError(f"--plot: a raster holds at most {RASTER_MS} ms; lower --ms.")
    if args.scale > (most := getattr(module, "MAX_SCALE", 1)):
        raise UsageError(f"--scale: {args.network} goes up to {most}.")
    warmup_ms = getattr(module, "WARMUP_MS", 0) if args.warmup is None else args.warmup
    warmup = simulation.to_steps(warmup_ms, STEP_MS) if warmup_ms >= STEP_MS / 2 else 0
    steps = simulation.to_steps(args.ms, STEP_MS)
    # Or each thread's heap would keep several copies of a large queue after they are freed.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 << 20)
    with devices.failing_fast():
        args.mesh = devices.start(args)
        network = _build(args) if args.mesh is None else devices.build(lambda: _build(args))
        outcome = _simulate_somehow(network, warmup, steps, args)
    if jax.process_index() > 0:
        return 0
    print(_report(network, outcome, args))
    if outcome.recording is not None:
        from ranvier.plot._figures import raster_figure  # It needs matplotlib.

        try:
            raster_figure(network, outcome.recording).savefig(args.plot, dpi=130)
        except OSError as error:
            print(f"ranvier demo: --plot: {error}.", file=sys.stderr)
            return 1
    return 0 if outcome.steps == steps else INTERRUPTED

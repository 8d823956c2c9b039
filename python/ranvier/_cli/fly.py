"""`ranvier demo fly`: trials of a stimulated connectome, and each neuron's rate."""

import argparse
import functools
import importlib.util
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier import simulation
from ranvier._cli import files
from ranvier._cli.numbers import number
from ranvier._fuse.scan import fused_scan
from ranvier._io import tables
from ranvier._runtime.errors import UsageError
from ranvier.models._networks import fly
from ranvier.models._networks.connectome import numbers_of
from ranvier.models._networks.network import STEP_MS

# The options of `ranvier demo` that apply here.
COMMON = ("--ms", "--seed", "--no-fuse", "--json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    add = parser.add_argument
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--stimulate", required=True, help="neurons that get random kicks", **names)
    add("--silence", default=[], help="neurons whose spikes reach no other", **names)
    add("--rate", type=number(float, 0, 5000), default=150, help="of the kicks, in Hz (150)")
    add("--trials", type=number(int, 1, 10**6), default=30, help="each of --ms, from rest (30)")
    add("--output", type=Path, metavar="FILE", help="a .csv or .parquet for every neuron's rate")
    add("--top", type=number(int, 0, 10**9), default=20, help="how many to list; JSON has all (20)")


def _check_output(path: Path, edges: Path) -> None:
    """Refuses a file that could not be written, before any work is done."""
    if path.suffix.lower() not in tables.SUFFIXES:
        raise UsageError(f"--output: {path} ends in neither .csv nor .parquet.")
    if path.suffix.lower() == ".parquet" and importlib.util.find_spec("pyarrow") is None:
        raise UsageError("--output: Parquet needs pyarrow: pip install pyarrow.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"--output: {path} is not a file that can be written. Name another.")
    if path.exists() and edges.exists() and path.samefile(edges):
        raise UsageError(f"--output: {path} holds the connectome. Name another file.")


def _trials(brain: fly.Brain, args: argparse.Namespace) -> tuple[int, np.ndarray, np.ndarray]:
    """How many ran before any Ctrl-C, and the mean and standard deviation of each rate."""
    steps = simulation.to_steps(args.ms, STEP_MS)
    scan = jax.lax.scan if args.no_fuse else functools.partial(fused_scan, fallback=True)
    options = {"scan": scan, "seed": args.seed, "rate": args.rate, "steps": steps}
    done, sums = 0, np.zeros((2, brain.synapses.shape[0]))
    try:
        while done < args.trials:
            counts = np.asarray(fly.count_spikes(brain, np.uint32(done), **options), np.float64)
            done, sums = done + 1, sums + np.stack([counts, counts**2])
    except KeyboardInterrupt:
        if not done:
            raise
        print(f"ranvier demo: interrupted; the rates are of {done} trials.", file=sys.stderr)
    mean, squares = sums / done
    hertz = 1000 / (steps * STEP_MS)
    return done, hertz * mean, hertz * np.sqrt(np.maximum(squares - mean**2, 0))


def run(args: argparse.Namespace) -> bool:
    """Whether all the trials ran."""
    if args.output:
        _check_output(args.output, args.file)
    found = files.read_file(args)
    names, counts = found.names, found.matrix
    counts.resize((len(names),) * 2)
    stimulated, silenced = (numbers_of(x, names) for x in (args.stimulate, args.silence))
    if not (inhibitory := int(np.count_nonzero(counts.data < 0))):
        print(
            "ranvier demo: no weight is negative, so every synapse excites. For inhibition, give "
            "the counts their signs, and name that column with --weight.",
            file=sys.stderr,
        )
    brain, start = fly.build(counts, stimulated, silenced), time.perf_counter()
    trials, rates, deviations = _trials(brain, args)
    active = np.argsort(-rates, stable=True)[: np.count_nonzero(rates)]
    report = {
        "network": "fly",
        "neurons": len(names),
        "synapses": counts.nnz,
        "inhibitory": inhibitory,
        "trials": trials,
        "ms": args.ms,
        "seed": args.seed,
        "seconds": time.perf_counter() - start,
        "active": [{"name": names[i], "rate_hz": rates[i]} for i in active],
    }
    lines = [
        "{neurons:,} neurons, {synapses:,} connections, of which {inhibitory:,} inhibit: "
        "{trials:,} trials of {ms:g} ms in {seconds:.1f} s".format(**report),
        f"{len(active):,} neurons fire, with {len(stimulated):,} stimulated",
        *(f"  {rates[i]:8.1f} Hz  {names[i]}" for i in active[: args.top]),
    ]
    if len(active) > args.top:
        lines.append(f"  and {len(active) - args.top:,} more; see --top and --output")
    print(json.dumps(report) if args.json else "\n".join(lines))
    if args.output:
        columns = {"neuron": names, "rate_hz": rates.tolist(), "std_hz": deviations.tolist()}
        try:
            tables.write(args.output, columns)
        except OSError as error:
            raise UsageError(f"--output: {error}. Nothing was changed.") from error
    return trials == args.trials

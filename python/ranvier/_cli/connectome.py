"""The arguments and the report of `ranvier demo connectome`."""

import argparse
from typing import Any

import numpy as np

from ranvier._cli import files
from ranvier._cli.numbers import number
from ranvier.models._networks import connectome
from ranvier.models._networks.connectome import Named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    add = parser.add_argument
    add("--stimulate", nargs="+", action="extend", required=True, metavar="NAME", help="neurons")
    add("--rate", type=number(float, 0, 1000), default=200, help="of the stimulus, in Hz (200)")
    add("--threshold", type=number(float, 1e-6, 1), default=0.5, help="as a share of input (0.5)")
    add("--top", type=number(int, 0, 10**9), default=20, help="how many to list; JSON has all (20)")


def network(args: argparse.Namespace) -> Named:
    options = {"seed": args.seed, "rate": args.rate, "threshold": args.threshold}
    return connectome.network(files.read_file(args), args.file.name, args.stimulate, **options)


def findings(
    network: Named, counts: np.ndarray, seconds: float, args: argparse.Namespace
) -> tuple[dict[str, Any], list[str]]:
    """What the report gains, as JSON and as lines."""

    def listed(neurons: Any) -> list[dict[str, Any]]:
        pairs = ((network.names[i], int(counts[i])) for i in neurons)
        return [{"name": name, "spikes": n, "rate_hz": n / seconds} for name, n in pairs]

    responders = listed(connectome.responders(network, counts))
    lines = [f"{len(responders):,} neurons respond to {len(network.stimulated):,}"]
    lines += ["  {rate_hz:8.1f} Hz  {name}".format(**each) for each in responders[: args.top]]
    if len(responders) > args.top:
        lines.append(f"  and {len(responders) - args.top:,} more; see --top")
    if not responders:
        lines.append("  Try a lower --threshold, a higher --rate, or more neurons.")
    return {"stimulated": listed(network.stimulated), "responders": responders}, lines

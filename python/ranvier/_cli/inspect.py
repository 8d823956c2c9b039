"""Describe a connectome file: its neurons, synapses, degrees and weights, and how it was read."""

import argparse
import json
from pathlib import Path
from typing import Any

from ranvier._cli import files
from ranvier._io.connectomes.summary import describe
from ranvier._runtime.errors import UsageError

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the matrix and the degrees")


def _how(how: dict[str, Any]) -> str:
    parts = [how["format"], how.get("symmetry"), how.get("compression")]
    if "sheet" in how:
        parts.append(f"sheet {how['sheet']!r}")
    elif "separator" in how:
        parts.append(f"separated by {_SEPARATORS[how['separator']]}")
    if "header_line" in how:
        parts.append(f"header on line {how['header_line']}" if how["header_line"] else "no header")
    if how.get("decimal") == ",":
        parts.append("decimal commas")
    if how.get("edge_types"):
        parts.append(f"edge types from {how['edge_types']}")
    return ", ".join(filter(None, parts))


def _spread(summary: dict[str, Any]) -> str:
    if summary["min"] is None:
        return "none"
    return "{min:,.6g} to {max:,.6g}, median {median:,.6g}, mean {mean:,.4g}".format(**summary)


def _text(report: dict[str, Any]) -> str:
    how, weights, (rows, cols) = report["read_as"], report["weights"], report["shape"]
    lines = {"Read as": _how(how)}
    if "columns" in how:
        lines["Columns"] = ", ".join(
            "each row counts 1" if column is None else f"{role} is {column!r}"
            for role, column in how["columns"].items()
        )
    lines["Neurons"] = f"{report['neurons']:,}" + f" ({rows:,} x {cols:,})" * (rows != cols)
    lines["Synapses"] = (
        "{synapses:,} from {edges:,} edges; {repeated_pairs:,} repeats added, "
        "{self_connections:,} self-connections".format(**report)
    )
    lines["Weights"] = _spread(weights) + "; sum {sum:,.10g}, {negative:,} negative".format(
        **weights
    )
    for label, name in [("Out-degree", "out_degree"), ("In-degree", "in_degree")]:
        rest = "; {zero:,} with none, most at {highest!r}".format(**report[name])
        lines[label] = _spread(report[name]) + rest
    return "\n".join(f"{label:11} {line}" for label, line in lines.items())


def run(args: argparse.Namespace) -> int:
    if args.plot:
        files.check_plot(args.plot)
    found = files.read_file(args)
    report = describe(found, args.file)
    print(json.dumps(report) if args.json else _text(report))
    if args.plot:
        from ranvier.plot._figures import connectome_figure  # It needs matplotlib.

        try:
            connectome_figure(found, args.file.name).savefig(args.plot, dpi=130)
        except OSError as error:
            raise UsageError(f"--plot: {error}.") from error
    return 0

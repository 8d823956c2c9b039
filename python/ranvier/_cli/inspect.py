"""Describe a connectome file: its neurons, synapses, degrees and weights, and how it was read."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

import ranvier
from ranvier._cli import files

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_file_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the matrix and the degrees")


def _degrees(matrix: Any) -> dict[str, np.ndarray]:
    return {
        "out_degree": np.diff(matrix.indptr),
        "in_degree": np.bincount(matrix.indices, minlength=matrix.shape[1]),
    }


def _summary(values: np.ndarray) -> dict[str, Any]:
    if not values.size:
        return dict.fromkeys(("min", "median", "mean", "max"))
    return {
        "min": values.min().item(),
        "median": float(np.median(values)),
        "mean": float(values.mean(dtype=np.float64)),
        "max": values.max().item(),
    }


def _report(found: Any, path: Path) -> dict[str, Any]:
    matrix, weights = found.matrix, found.matrix.data
    degrees = _degrees(matrix)
    report = {
        "file": str(path),
        "read_as": found.how,
        "neurons": len(found.names),
        "shape": list(matrix.shape),
        "edges": found.edges,
        "synapses": matrix.nnz,
        "repeated_pairs": found.edges - matrix.nnz,
        "self_connections": int((matrix.indices == matrix.tocoo(copy=False).row).sum()),
        "weights": _summary(weights)
        | {"sum": float(weights.sum(dtype=np.float64)), "negative": int((weights < 0).sum())},
    }
    for name, counts in degrees.items():
        most = found.names[counts.argmax()] if counts.size else None
        report[name] = _summary(counts) | {"zero": int((counts == 0).sum()), "highest": most}
    return report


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


def _plot(found: Any, source: Path) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplot_mosaic("ab;ac", width_ratios=[2, 1])
    is_legible = max(map(len, found.names), default=0) <= 12
    matrix = ranvier.CSR.from_scipy(found.matrix)
    ranvier.plot.connectivity(matrix, names=found.names if is_legible else None, ax=axes["a"])
    axes["a"].set_title(files.literal(source.name))
    degrees = _degrees(found.matrix)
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


def run(args: argparse.Namespace) -> int:
    if args.plot:
        files.check_plot(args.plot)
    found = files.read_file(args)
    report = _report(found, args.file)
    print(json.dumps(report) if args.json else _text(report))
    if args.plot:
        try:
            _plot(found, args.file).savefig(args.plot, dpi=130)
        except OSError as error:
            raise files.UsageError(f"--plot: {error}.") from error
    return 0

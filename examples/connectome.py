"""Stimulates some neurons of a connectome, and shows the activity spread.

    python examples/connectome.py EDGES [--stimulate NAME ...] [--plot FILE]

EDGES is UTF-8 text with one synapse a line: source, target and optionally a weight, separated by
commas, semicolons, tabs or spaces. A header and lines that start with # are skipped. Neurons may
have any names. Every product is checked against SciPy.
"""

import argparse
import csv
import math
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import ranvier

SOURCE_HEADINGS = {"source", "pre", "from", "src", "presynaptic", "pre_id"}
TARGET_HEADINGS = {"target", "post", "to", "dst", "postsynaptic", "post_id"}


def read_edges(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The neurons' names, and each edge's source, target and weight."""
    lines = enumerate(path.read_text("utf-8-sig").splitlines(), 1)
    rows = [(n, line) for n, line in lines if line.strip(" \t,;") and not line.startswith("#")]
    if not rows:
        raise ValueError("it has no edges")
    delimiter = next((mark for mark in "\t;," if mark in rows[0][1]), " ")
    ends, weights, width = [], [], 0
    for number, line in rows:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in cells]
        if not width:
            width = len(cells)
            headings = [cell.lower() for cell in cells[:2]]
            if headings[0] in SOURCE_HEADINGS and headings[-1] in TARGET_HEADINGS:
                continue
            if {*headings} & (SOURCE_HEADINGS | TARGET_HEADINGS):
                raise ValueError(f"its header is {line[:60]!r}; expected source, target, weight")
        try:
            weight = float(cells[2]) if width > 2 and len(cells) == width else 1.0
        except ValueError:
            weight = math.nan
        if len(cells) != width or width < 2 or not all(cells[:2]) or not math.isfinite(weight):
            raise ValueError(
                f"line {number} is {line[:60]!r}; expected a source, a target and a weight such as "
                "2.5, in as many columns as the first line has. A header is source, target, ..."
            )
        ends.append(cells[:2])
        weights.append(weight)
    if not ends:
        raise ValueError("it has a header but no edges")
    names, numbers = np.unique(ends, return_inverse=True)
    return names, *numbers.reshape(-1, 2).T, np.array(weights)


def spread(
    matrix: ranvier.CSR, stimulated: jax.Array, threshold: jax.Array, steps: int
) -> tuple[jax.Array, jax.Array]:
    """Each step's spikes and the input that they cause. Neurons leak, and then fire only once."""

    def step(state: tuple[jax.Array, ...], _: None) -> tuple[tuple[jax.Array, ...], tuple]:
        v, spikes, spent = state
        arriving = ranvier.BinaryArray(spikes) @ matrix
        v, spent = 0.8 * v + arriving, spent | spikes
        return (v, (v > threshold) & ~spent, spent), (spikes, arriving)

    start = jnp.zeros(len(stimulated)), stimulated, jnp.zeros_like(stimulated)
    return jax.lax.scan(step, start, length=steps)[1]


def plot(spikes: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.bar(range(len(spikes)), spikes.sum(1), label="firing")
    axes.plot(spikes.sum(1).cumsum(), "C1", label="reached so far")
    axes.set(xlabel="Step", ylabel="Neurons", ylim=(0, spikes.shape[1]))
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("edges", type=Path, help="the edge list")
    parser.add_argument("--stimulate", nargs="+", metavar="NAME", help="default: the 20 strongest")
    parser.add_argument("--share", type=float, default=0.1, help="of its input that fires a neuron")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    if not 1 <= args.steps <= 10_000:
        parser.error("--steps must be from 1 to 10000")
    try:
        names, pre, post, weights = read_edges(args.edges)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot read {args.edges}: {error}.")
    if unknown := sorted(set(args.stimulate or ()) - set(names)):
        sys.exit(f"{args.edges} has no neuron {unknown[0]!r}.")

    n = len(names)
    matrix = ranvier.CSR.from_edges(pre, post, weights, shape=(n, n))
    print(f"{n:,} neurons, {matrix.nse:,} edges, total weight {weights.sum():,.10g}")
    inputs, outputs = jnp.ones(n) @ matrix, matrix @ jnp.ones(n)
    chosen = args.stimulate or names[np.argsort(-outputs, stable=True)[:20]]
    stimulated = jnp.asarray(np.isin(names, chosen))
    threshold = args.share * abs(inputs)
    spikes, arriving = map(np.asarray, spread(matrix, stimulated, threshold, args.steps))
    for step, (firing, reached) in enumerate(
        zip(spikes.sum(1), spikes.sum(1).cumsum(), strict=True)
    ):
        print(
            f"step {step:3} {firing:6,} fire {reached:7,} reached {'#' * round(50 * reached / n)}"
        )

    reference = scipy.sparse.csr_array((weights, (pre, post)), shape=(n, n))
    for ours, theirs in [
        (arriving, spikes.astype(float) @ reference),
        (inputs, reference.sum(0)),
        (outputs, reference.sum(1)),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 * np.abs(weights).max())
    print("All products agree with SciPy.")
    if args.plot:
        plot(spikes, args.plot)


if __name__ == "__main__":
    main()

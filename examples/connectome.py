"""Stimulates some neurons of a connectome, and shows the activity spread.

    python examples/connectome.py EDGES [--stimulate NAME ...] [--plot FILE]

EDGES is any file that `ranvier.read_connectivity` reads, and that function's keywords are options.
Every product is checked against SciPy.
"""

import argparse
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ranvier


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


def add_reading_options(parser: argparse.ArgumentParser) -> list[str]:
    """Returns their keywords."""

    def name_or_number(text: str) -> str | int:
        return int(text) if text.isdecimal() else text

    add = parser.add_argument_group("keywords of read_connectivity").add_argument
    options = [
        *(add(flag, type=name_or_number) for flag in ("--pre", "--post", "--weight", "--sheet")),
        add("--no-weight", dest="weight", action="store_const", const=False),
        add("--skip", type=int),
        *map(add, ("--rows", "--decimal", "--edge-types", "--population")),
        add("--encoding", default="utf-8"),
    ]
    for flag in ("--comments", "--totals", "--merge-names"):
        options.append(add(flag, action=argparse.BooleanOptionalAction))
    return [option.dest for option in options]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("edges", type=Path, help="the edge list")
    parser.add_argument("--stimulate", nargs="+", metavar="NAME", help="default: the 20 strongest")
    parser.add_argument("--share", type=float, default=0.1, help="of its input that fires a neuron")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    keywords = add_reading_options(parser)
    args = parser.parse_args()
    if not 1 <= args.steps <= 10_000:
        parser.error("--steps must be from 1 to 10000")
    options = {keyword: getattr(args, keyword) for keyword in keywords}
    try:
        matrix, names = ranvier.read_connectivity(args.edges, **options)
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"Cannot read the edges: {error}")
    if matrix.shape[0] != matrix.shape[1] or not matrix.nse:
        sys.exit(f"{args.edges} holds {matrix}; expected a square matrix with some synapses.")
    if unknown := sorted(set(args.stimulate or ()) - set(names)):
        sys.exit(f"{args.edges} has no neuron {unknown[0]!r}.")

    n, reference = len(names), matrix.to_scipy().astype(float)
    weights = reference.data
    print(f"{n:,} neurons, {matrix.nse:,} edges, total weight {weights.sum():,.10g}")
    inputs, outputs = jnp.ones(n) @ matrix, matrix @ jnp.ones(n)
    chosen = args.stimulate or [
        names[i] for i in np.argsort(-np.asarray(outputs), stable=True)[:20]
    ]
    stimulated = jnp.asarray(np.isin(names, chosen))
    threshold = args.share * abs(inputs)
    spikes, arriving = map(np.asarray, spread(matrix, stimulated, threshold, args.steps))
    for step, (firing, reached) in enumerate(
        zip(spikes.sum(1), spikes.sum(1).cumsum(), strict=True)
    ):
        print(
            f"step {step:3} {firing:6,} fire {reached:7,} reached {'#' * round(50 * reached / n)}"
        )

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

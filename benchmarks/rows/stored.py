"""Row B1: products with a stored matrix."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from benchmarks import floor, harness, matrix, plain

FORMATS = {"CSR": matrix.csr, "fixed": matrix.fixed}


def _tiled(library: Any) -> Any:
    return library.TCSR(matrix.csr(library))


def _row(
    name: str, pushes: bool, xs: Any, targets: harness.Targets, work: floor.Work
) -> Iterator[harness.Record]:
    def product(library: Any, w: Any, x: Any) -> Any:
        return library.BinaryArray(x) @ w if pushes else w @ x

    def workload(make: Callable[[Any], Any], by_vector: bool = False) -> harness.Workload:
        def build(library: Any) -> Any:
            step = functools.partial(product, library)
            return harness.in_scan(jax.vmap(step, (None, 0)) if by_vector else step), (
                make(library),
                xs,
            )

        return build

    reference = matrix.reference()
    verify = harness.by_last_input(
        lambda x: matrix.pushed(x, reference) if pushes else reference @ x
    )
    entries = reference.nnz * xs[0].size // reference.shape[0]
    for form, make in FORMATS.items():
        if xs.ndim == 3 and form == "fixed":
            xs = xs[:6]  # The peer takes half a second for each.
        others = {"TCSR": workload(_tiled)} if form == "CSR" else {}
        if xs.ndim == 3:
            others["vmap"] = workload(make, by_vector=True)
        baseline = harness.last_steps(workload(make), len(xs), entries, verify)
        if pushes:
            baseline = baseline._replace(libraries=plain.for_pushes())
        yield harness.compare(
            f"{name}, {form}",
            workload(make),
            len(xs),
            targets,
            work,
            verify,
            baseline,
            peer_forms=others,
        )


def measure() -> Iterator[harness.Record]:
    side, length = matrix.sizes()
    for activity, steps, targets in [
        (0.001, 5000, harness.Targets(3.5, 6, 1.2, 2)),
        (0.01, 1500, harness.Targets(2.5, 4, 1.2, 2)),
        (0.1, 200, harness.Targets(2, 3, 1, 1.5)),
    ]:
        spikes = matrix.events(activity, steps, side)
        work = floor.push(side, length, activity)
        yield from _row(f"spikes @ W, {activity:.1%} active", True, spikes, targets, work)
    batches = matrix.events(0.01, 60, 32, side)
    targets, work = harness.Targets(2.5, 5, 1.2, 3), floor.push(side, length, 0.01, 32)
    yield from _row("spikes @ W, batch of 32, 1% active", True, batches, targets, work)
    targets, work = harness.Targets(2, 4, 1, 1.2), floor.push(side, length, 1)._replace(added=0)
    yield from _row("W @ x", False, matrix.values(15, side), targets, work)


measure_gpu = measure

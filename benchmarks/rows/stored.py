"""Row B1: products with a stored matrix."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from benchmarks import floor, harness, matrix

FORMATS = {"CSR": matrix.csr, "fixed": matrix.fixed}


def _tiled(library: Any) -> Any:
    return library.TCSR(matrix.csr(library))


def _row(
    name: str, product: Callable[..., Any], xs: Any, targets: harness.Targets, work: floor.Work
) -> list[harness.Record]:
    def workload(make: Callable[[Any], Any], by_vector: bool = False) -> harness.Workload:
        def build(library: Any) -> Any:
            step = functools.partial(product, library)
            return harness.in_scan(jax.vmap(step, (None, 0)) if by_vector else step), (
                make(library),
                xs,
            )

        return build

    records = []
    for form, make in FORMATS.items():
        if xs.ndim == 3 and form == "fixed":
            xs = xs[:6]  # The peer takes half a second for each.
        others = {"TCSR": workload(_tiled)} if form == "CSR" else {}
        if xs.ndim == 3:
            others["vmap"] = workload(make, by_vector=True)
        records.append(
            harness.compare(
                f"{name}, {form}", workload(make), len(xs), targets, work, peer_forms=others
            )
        )
    return records


def _spikes_first(library: Any, w: Any, x: Any) -> Any:
    return library.BinaryArray(x) @ w


def measure() -> list[harness.Record]:
    side, length = matrix.sizes()
    records = []
    for activity, steps, targets in [
        (0.001, 5000, harness.Targets(3.5, 6, 1.2, 2)),
        (0.01, 1500, harness.Targets(2.5, 4, 1.2, 2)),
        (0.1, 200, harness.Targets(2, 3, 1, 1.5)),
    ]:
        spikes = matrix.events(activity, steps, side)
        work = floor.push(side, length, activity)
        records += _row(f"spikes @ W, {activity:.1%} active", _spikes_first, spikes, targets, work)
    batches = matrix.events(0.01, 60, 32, side)
    targets, work = harness.Targets(2.5, 5, 1.2, 3), floor.push(side, length, 0.01, 32)
    records += _row("spikes @ W, batch of 32, 1% active", _spikes_first, batches, targets, work)
    targets, work = harness.Targets(2, 4, 1, 1.2), floor.push(side, length, 1)._replace(added=0)
    return records + _row("W @ x", lambda _, w, x: w @ x, matrix.values(15, side), targets, work)


measure_gpu = measure

"""Row B1: products with a stored matrix."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from benchmarks import harness, matrix

FORMATS = {"CSR": matrix.csr, "fixed": matrix.fixed}


def _tiled(library: Any) -> Any:
    return library.TCSR(matrix.csr(library))


def _row(
    name: str, product: Callable[..., Any], xs: Any, bars: tuple[float, float]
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
            harness.compare(f"{name}, {form}", workload(make), len(xs), bars, peer_forms=others)
        )
    return records


def _spikes_first(library: Any, w: Any, x: Any) -> Any:
    return library.BinaryArray(x) @ w


def measure() -> list[harness.Record]:
    side, _ = matrix.sizes()
    records = []
    for activity, steps, bars in [
        (0.001, 5000, (3.5, 1.2)),
        (0.01, 1500, (2.5, 1.2)),
        (0.1, 200, (2, 1)),
    ]:
        spikes = matrix.events(activity, steps, side)
        records += _row(f"spikes @ W, {activity:.1%} active", _spikes_first, spikes, bars)
    batches = matrix.events(0.01, 60, 32, side)
    records += _row("spikes @ W, batch of 32, 1% active", _spikes_first, batches, (2.5, 1.2))
    return records + _row("W @ x", lambda _, w, x: w @ x, matrix.values(15, side), (2, 1))


measure_gpu = measure

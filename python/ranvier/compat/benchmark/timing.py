"""Timing a function, and each backend of an operation."""

import dataclasses
import functools
import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ranvier._runtime.errors import KernelExecutionError, KernelNotAvailableError
from ranvier.compat.benchmark.record import BenchmarkRecord


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic)


@dataclasses.dataclass
class BenchmarkConfig:
    """One set of inputs to time.

    Attributes:
        name: the label of its records.
        args: the positional arguments of the operation's call function.
        kernel_kwargs: that function's keywords.
        data_kwargs: facts about the inputs, such as their density, for tables and plots only.
    """

    name: str
    args: tuple[Any, ...]
    kernel_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    data_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def put_args(self, device: Any = None) -> "BenchmarkConfig":
        """A copy whose arrays are on `device`."""
        args = jax.tree.map(lambda x: jax.device_put(x, device) if _is_array(x) else x, self.args)
        return dataclasses.replace(self, args=args)


def check_counts(n_warmup: int, n_runs: int, n_batch_per_run: int) -> None:
    for name, count, least in (
        ("n_warmup", n_warmup, 0),
        ("n_runs", n_runs, 1),
        ("n_batch_per_run", n_batch_per_run, 1),
    ):
        if operator.index(count) < least:
            raise ValueError(f"{name} must be at least {least}, got {count}.")


def benchmark_function(
    fn: Callable[..., Any],
    n_warmup: int,
    n_runs: int,
    n_batch_per_run: int = 1,
    data: tuple[Any, ...] = (),
) -> tuple[float, float, float, float, Any]:
    """Times `fn(*data)`, waiting for its results.

    Args:
        n_warmup: untimed calls, which absorb compilation.
        n_runs: the number of timings.
        n_batch_per_run: the calls in one timing, which waits only after the last is issued.

    Returns:
        The mean, standard deviation, minimum and maximum seconds per call, and the last output.
    """
    check_counts(n_warmup, n_runs, n_batch_per_run)
    for _ in range(n_warmup):
        jax.block_until_ready(fn(*data))
    seconds = np.empty(n_runs)
    for run in range(n_runs):
        start = time.perf_counter()
        for _ in range(n_batch_per_run):
            output = fn(*data)
        jax.block_until_ready(output)
        seconds[run] = (time.perf_counter() - start) / n_batch_per_run
    mean, std, least, most = (float(f(seconds)) for f in (np.mean, np.std, np.min, np.max))
    return mean, std, least, most, output


def device_of(platform: str) -> Any:
    try:
        return jax.devices(platform)[0]
    except RuntimeError as error:
        raise KernelNotAvailableError(
            f"Cannot benchmark on {platform!r}: JAX finds no such device. Its default platform "
            f"is {jax.default_backend()!r}."
        ) from error


def _compile(call: Callable[..., Any], config: BenchmarkConfig, backend: str) -> Callable[[], Any]:
    """The call under `jit`. Arrays are arguments, so that XLA cannot fold the work away."""
    leaves, tree = jax.tree.flatten(tuple(config.args))
    arrays = {index: leaf for index, leaf in enumerate(leaves) if _is_array(leaf)}

    def run(traced: dict[int, Any]) -> Any:
        args = jax.tree.unflatten(tree, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
        return call(*args, **{**config.kernel_kwargs, "backend": backend})

    return functools.partial(jax.jit(run), arrays)


def _agree(output: Any, expected: Any, rtol: float, atol: float) -> bool:
    ours, theirs = jax.tree.leaves(output), jax.tree.leaves(expected)
    return len(ours) == len(theirs) and all(
        np.shape(a) == np.shape(b) and jax.numpy.allclose(a, b, rtol, atol, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )


def benchmark_backends(
    call: Callable[..., Any],
    configs: Iterable[BenchmarkConfig],
    platform: str,
    backends: Sequence[str],
    *,
    counts: tuple[int, int, int],
    tolerances: tuple[float, float] | None,
    verbose: bool,
    catch_errors: bool,
) -> list[BenchmarkRecord]:
    """One record per configuration and backend; see `XLACustomKernel.benchmark`."""
    check_counts(*counts)
    device = device_of(platform)
    records = []
    for config in configs:
        if not isinstance(config, BenchmarkConfig):
            raise TypeError(f"Benchmark data must be BenchmarkConfig objects, got {config!r}.")
        config = config.put_args(device)
        first: tuple[str, Any] | None = None
        for backend in backends:
            times, failure = [math.nan] * 3, None
            try:
                with jax.default_device(device):
                    run = _compile(call, config, backend)
                    output = jax.block_until_ready(run())
                    if first and tolerances and not _agree(output, first[1], *tolerances):
                        raise KernelExecutionError(
                            f"On {config.name!r}, the results of {backend!r} differ from those of "
                            f"{first[0]!r} by more than rtol={tolerances[0]}, atol={tolerances[1]}."
                        )
                    first = first or (backend, output)
                    times = [1e3 * seconds for seconds in benchmark_function(run, *counts)[:3]]
            except Exception as error:
                if not catch_errors:
                    raise
                failure = f"{type(error).__name__}: {error}"
            mean, std, least = times
            record = BenchmarkRecord(
                *(platform, backend, config.name, mean, std, least, None, not failure, failure),
                kernel_kwargs=dict(config.kernel_kwargs),
                data_kwargs=dict(config.data_kwargs),
            )
            records.append(record)
            if verbose:
                print(f"{config.name} [{backend}]: {failure or f'{mean:.4g} ms'}")
    return records

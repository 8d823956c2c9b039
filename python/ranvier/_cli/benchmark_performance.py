"""Time every backend of the registered operations, and name the fastest."""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from ranvier._kernels.registry import get_registry
from ranvier._runtime.errors import BenchmarkDataFnNotProvidedError, KernelNotAvailableError
from ranvier._runtime.platforms import PLATFORMS
from ranvier.compat.benchmark.result import BenchmarkResult
from ranvier.compat.benchmark.timing import check_counts, device_of
from ranvier.compat.custom_kernel import XLACustomKernel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--platform", required=True, choices=PLATFORMS, help="where to run")
    parser.add_argument(
        "--data",
        default="all",
        metavar="TAGS",
        help="time the operations that have any of these comma-separated tags (default: all)",
    )
    parser.add_argument("--n-warmup", type=int, default=5, help="untimed calls (default: 5)")
    parser.add_argument("--n-runs", type=int, default=20, help="timed calls (default: 20)")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also write the times as JSON")


def _select(data: str) -> list[XLACustomKernel]:
    operations = [op for _, op in sorted(get_registry().items())]
    tags = {tag.strip() for tag in data.split(",")}
    chosen = [op for op in operations if "all" in tags or op.tags & tags]
    if not chosen:
        known = sorted({tag for op in operations for tag in op.tags})
        raise ValueError(f"No operation has a tag in {data!r}. The tags are: {', '.join(known)}.")
    return chosen


def _best_backend(result: BenchmarkResult) -> str | None:
    """Of the backends that never failed, the one whose times have the least geometric mean."""
    failed = {record.backend for record in result.records if not record.success}
    times: dict[str, list[float]] = {}
    for record in result.records:
        if record.backend not in failed:
            times.setdefault(record.backend, []).append(record.mean_ms)
    return min(times, key=lambda name: statistics.geometric_mean(times[name]), default=None)


def _measure(operations: list[XLACustomKernel], args: argparse.Namespace) -> dict[str, Any]:
    results, best = [], {}
    for op in operations:
        if not op.available_backends(args.platform):
            print(f"{op.name}: skipped, since it has no {args.platform} backend.")
            continue
        try:
            result = op.benchmark(
                platform=args.platform, n_warmup=args.n_warmup, n_runs=args.n_runs
            )
        except BenchmarkDataFnNotProvidedError:
            print(f"{op.name}: skipped, since it has no benchmark data.")
            continue
        except Exception as error:  # One operation's fault must not lose the others' times.
            print(f"{op.name}: {type(error).__name__}: {error}", file=sys.stderr)
            result = BenchmarkResult([], op.name)
        print(result, end="\n\n", flush=True)
        results.append(result.to_dict())
        if backend := _best_backend(result):
            best[op.name] = backend
    return {"platform": args.platform, "results": results, "optimal_defaults": best}


def run(args: argparse.Namespace) -> int:
    """Returns 0 if each operation that could be timed had a backend that always worked."""
    try:
        check_counts(args.n_warmup, args.n_runs, 1)
        operations = _select(args.data)
        device_of(args.platform)
        if args.output:
            # Fail now, not after the timings. An earlier report stays until there is a new one.
            args.output.open("a").close()
        report = _measure(operations, args)
        for name, backend in report["optimal_defaults"].items():
            print(f"Fastest for {name}: {backend}")
        if args.output:
            args.output.write_text(json.dumps(report, indent=2) + "\n")
    except (ValueError, KernelNotAvailableError, OSError) as error:
        print(f"benchmark-performance: {error}", file=sys.stderr)
        return 1
    return 0 if 0 < len(report["results"]) == len(report["optimal_defaults"]) else 1

"""Show the versions, compilers, GPUs and cache that Ranvier finds, and check its results."""

import argparse
import sys
import time

import jax

import ranvier
from ranvier._runtime.errors import UsageError
from ranvier._selftest.checks import Checks, judge
from ranvier._selftest.device import choose_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare the native kernels with NumPy, in about a minute; exit with 1 if any differs",
    )
    parser.add_argument(
        "--platform", choices=["cpu", "gpu"], help="where --check runs; JAX's default device"
    )


def _check(device: jax.Device) -> int:
    print(f"Checking {device.device_kind} against NumPy in float64", flush=True)
    start, verdicts = time.perf_counter(), []
    for name, check in Checks("cpu" if device.platform == "cpu" else "cuda"):
        print(f"{name:34}", end="", flush=True)  # First, so that a crash or a hang has a name.
        verdict, details = judge(check)
        print(f"{verdict:8}{details}", flush=True)
        verdicts.append(verdict)
    passed, failed, skipped = map(verdicts.count, ["ok", "FAILED", "skipped"])
    seconds = time.perf_counter() - start
    print(f"{passed} passed, {failed} failed, {skipped} skipped, in {seconds:.0f} s")
    return int(failed > 0)


def run(args: argparse.Namespace) -> int:
    if args.platform and not args.check:
        raise UsageError("--platform chooses where --check runs; add --check.")
    ranvier.print_diagnostics()
    if not args.check:
        return 0
    print(flush=True)
    try:
        device = choose_device(args.platform, print)
    except ranvier.CUDANotInstalledError as error:
        print(f"ranvier doctor: no GPU can be checked. {error}", file=sys.stderr)
        return 1
    with jax.default_device(device):
        return _check(device)

"""Show the versions, compilers, GPUs and cache that Ranvier finds, and check its results."""

import argparse
import sys
import time

import jax

import ranvier
from ranvier._cli.files import UsageError
from ranvier._runtime import cuda
from ranvier._selftest.checks import Checks
from ranvier._selftest.references import WrongResultError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare the native kernels with NumPy, in about a minute; exit with 1 if any differs",
    )
    parser.add_argument(
        "--platform", choices=["cpu", "gpu"], help="where --check runs; JAX's default device"
    )


def _wants_a_gpu() -> bool:
    if {"cuda", "gpu"} & set((jax.config.values["jax_platforms"] or "").split(",")):
        return True
    try:
        return jax.default_backend() != "cpu"
    except RuntimeError:  # JAX has its CUDA plugin, which cannot start, as under an old driver.
        return True


def _choose_device(platform: str | None) -> jax.Device:
    """Raises if a GPU was asked for, or is JAX's default, and the kernels cannot run there."""
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return jax.devices("cpu")[0]
    if platform == "gpu" or _wants_a_gpu():
        return cuda.usable_gpu()
    try:
        cuda.usable_gpu()
    except ranvier.CUDANotInstalledError as error:
        print(f"No GPU is checked. {error}")
    return jax.devices()[0]


def _check(device: jax.Device) -> int:
    print(f"Checking {device.device_kind} against NumPy in float64", flush=True)
    start, verdicts = time.perf_counter(), []
    for name, check in Checks("cpu" if device.platform == "cpu" else "cuda"):
        print(f"{name:34}", end="", flush=True)  # First, so that a crash or a hang has a name.
        try:
            verdict, details = "ok", check()
        except ranvier.NvccNotFoundError:
            verdict, details = "skipped", "nvcc was not found; only users' .cu files need it"
        except WrongResultError as error:
            verdict, details = "FAILED", str(error)
        except Exception as error:
            verdict, details = "FAILED", f"{type(error).__name__}: {error}"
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
        device = _choose_device(args.platform)
    except ranvier.CUDANotInstalledError as error:
        print(f"ranvier doctor: no GPU can be checked. {error}", file=sys.stderr)
        return 1
    with jax.default_device(device):
        return _check(device)

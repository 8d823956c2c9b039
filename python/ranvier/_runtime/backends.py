"""Whether an operation runs on the engine or as plain JAX."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from jax.interpreters import mlir

from ranvier._runtime import cuda, placement, settings
from ranvier._runtime.errors import KernelFallbackExhaustedError, PerformanceWarning
from ranvier._runtime.jax_private import Primitive, lower_with_devices
from ranvier._runtime.platforms import check_backend

PLAIN = "jax_raw"
# The others are brainevent's names for its kernels, which existing scripts pass.
NATIVE = ("native", "numba", "warp", "pallas", "cuda_raw", "cusparse")


def check(backend: str | None) -> None:
    if backend is None:
        return
    check_backend(backend)
    if backend != PLAIN and backend not in NATIVE:
        raise KernelFallbackExhaustedError(
            f"There is no backend {backend!r}. Leave it out for the native kernels, which "
            f"{', '.join(NATIVE)} also mean, or pass {PLAIN!r} for plain JAX."
        )


@functools.cache
def say_once(message: str) -> None:
    warnings.warn(message, PerformanceWarning, stacklevel=2)


def runs_natively(platform: str | None, backend: str | None) -> bool:
    """`platform` is "cpu", "cuda", or None for any other."""
    if (backend or settings.get_backend(platform or "tpu")) == PLAIN:
        return False
    if platform == "cpu":
        return True
    reason: str | None = "it has kernels for CPUs and NVIDIA GPUs only"
    if platform == "cuda":
        reason = cuda.unavailable_reason()
    if reason is not None:
        say_once(
            "Ranvier runs its operators as plain JAX on this device, at a cost that does not "
            f"follow the spikes: {reason}"
        )
    return reason is None


def register(
    primitive: Primitive, trace: Callable[..., Any], spread: Callable[..., Any] | None = None
) -> None:
    """Lowers `primitive` to `trace(platform, *arrays, **params)`, which returns its results.

    `spread` takes its place in a program that XLA partitions over devices.
    """
    if spread is not None:
        lower_with_devices(primitive)
    for platform in (None, "cpu", "cuda"):
        rule = placement.lowering(
            *(functools.partial(f, platform) for f in (trace, spread or trace))
        )
        mlir.register_lowering(primitive, rule, platform)

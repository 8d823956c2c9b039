"""The names of platforms and backends."""

from typing import Any

PLATFORMS = ("cpu", "gpu", "tpu")


def platform_of(name: str) -> str:
    """The platform that `name` spells. JAX's "cuda" and "rocm" are both "gpu"."""
    if not isinstance(name, str):
        raise TypeError(f"A platform is a string such as 'cpu' or 'gpu', got {name!r}.")
    return "gpu" if name in ("cuda", "rocm") else name


def lowering_platform(ctx: Any) -> str:
    """The platform that a lowering rule was called for."""
    return platform_of((ctx.platforms or ctx.module_context.platforms)[0])


def check_backend(backend: object) -> None:
    if not isinstance(backend, str):
        raise TypeError(f"A backend is a string such as 'numba', got {backend!r}.")
    if not backend:
        raise ValueError("A backend's name cannot be empty. Pass None to use the default.")

"""The device on which the checks run."""

from collections.abc import Callable

import jax

from ranvier._runtime import cuda
from ranvier._runtime.errors import CUDANotInstalledError


def _wants_a_gpu() -> bool:
    if {"cuda", "gpu"} & set((jax.config.values["jax_platforms"] or "").split(",")):
        return True
    try:
        return jax.default_backend() != "cpu"
    except RuntimeError:  # JAX has its CUDA plugin, which cannot start, as under an old driver.
        return True


def choose_device(platform: str | None, say: Callable[[str], None]) -> jax.Device:
    """Raises if a GPU was asked for, or is JAX's default, and the kernels cannot run there."""
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return jax.devices("cpu")[0]
    if platform == "gpu" or _wants_a_gpu():
        return cuda.usable_gpu()
    try:
        cuda.usable_gpu()
    except CUDANotInstalledError as error:
        say(f"No GPU is checked. {error}")
    return jax.devices()[0]

"""Which compiler builds users' kernels, and for which GPUs."""

from collections.abc import Sequence

from ranvier._kernels.cpp import engine
from ranvier._runtime import native

__all__ = ["get_compute_capability", "prefer_system_nvcc", "set_compute_capability"]


def prefer_system_nvcc(enable: bool = True) -> None:
    """Looks for nvcc on `PATH` before NVIDIA's wheels, or with False the other way round."""
    engine.set_toolchain(b"nvcc_preference", engine.c_list([b"system" if enable else b"pip"]))


def set_compute_capability(value: str | Sequence[str] | None = None) -> None:
    """Builds for these GPUs: "8.6", "sm_86", "8.0,9.0" or a list. None detects them."""
    names = engine.encode_each(engine.architecture_list(value), "value")
    engine.set_toolchain(b"architectures", engine.c_list(names))


def get_compute_capability() -> list[str] | None:
    """What `set_compute_capability` chose, such as ["sm_86"], or None."""
    return native.ask(engine.chosen_architectures) or None

"""Optional packages, imported on first use."""

import importlib
from typing import Any

from ranvier._runtime.errors import KernelNotAvailableError

_DISTRIBUTIONS = {"numba.cuda": "numba-cuda", "warp": "warp-lang", "cupy": "cupy-cuda13x"}


class MissingPackageError(KernelNotAvailableError, ImportError):
    """An optional package is absent or broken."""


def require(module: str) -> Any:
    """Imports `module`, or says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        distribution = _DISTRIBUTIONS.get(module, module.partition(".")[0])
        raise MissingPackageError(
            f"Cannot import {module} ({error}). Install it with `pip install {distribution}`."
        ) from error

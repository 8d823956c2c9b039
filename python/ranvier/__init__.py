"""Ranvier: event-driven (spiking) computation for JAX, on a C++ and CUDA engine."""

import importlib as _importlib
from typing import Any as _Any

from ranvier import (
    _cuda,
    _custom,
    _errors,
    _events,
    _files,
    _functions,
    _fuse,
    _generated,
    _jit,
    _matrices,
    _native,
    compat,
    config,
)
from ranvier import random as random
from ranvier._custom import *
from ranvier._errors import *
from ranvier._events import *
from ranvier._files import *
from ranvier._functions import *
from ranvier._fuse import *
from ranvier._generated import *
from ranvier._jit import *
from ranvier._matrices import *
from ranvier.compat import *
from ranvier.compat import renamed as _renamed

__version__ = "0.1.0"
__version_info__ = tuple(int(part) for part in __version__.split("."))

# Each part lists its own public names. `random` is left out: `import *` would hide Python's.
__all__ = ["config"]
__all__ += _custom.__all__
__all__ += _errors.__all__
__all__ += _events.__all__
__all__ += _files.__all__
__all__ += _functions.__all__
__all__ += _fuse.__all__
__all__ += _generated.__all__
__all__ += _jit.__all__
__all__ += _matrices.__all__
__all__ += compat.__all__

# An exported program needs these, and does nothing in Python that could set them up.
if _native.is_built():
    _native.register_handlers()
    _cuda.locate_nvrtc()

# Imported on first use, so that `import ranvier` stays quick.
_SUBMODULES = ("layout", "pararnn", "plot", "sharding", "simulation")


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ranvier.{name}")
    return globals()[_renamed.successor(name)]

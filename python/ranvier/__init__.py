"""Ranvier: event-driven (spiking) computation for JAX, on a C++ and CUDA engine."""

import importlib as _importlib
from typing import Any as _Any

from ranvier import _fuse, _io, _kernels, _matrices, _runtime, compat, config
from ranvier import random as random
from ranvier._fuse import *
from ranvier._io import *
from ranvier._io import pickles as _pickles
from ranvier._kernels import *
from ranvier._kernels.cpp import *
from ranvier._matrices import *
from ranvier._matrices.events import *
from ranvier._matrices.generated import *
from ranvier._runtime import cuda as _cuda
from ranvier._runtime import native as _native
from ranvier._runtime.errors import *
from ranvier._runtime.public import publish as _publish
from ranvier._runtime.version import __version__
from ranvier.compat import *
from ranvier.compat import renamed as _renamed
from ranvier.compat.benchmark import *
from ranvier.compat.custom_kernel import *
from ranvier.compat.functions import *
from ranvier.compat.functions.generated import *

__version_info__ = tuple(int(part) for part in __version__.split("."))

# Each part lists its own public names. `random` is left out: `import *` would hide Python's.
__all__ = ["config"]
__all__ += _runtime.errors.__all__
__all__ += _matrices.__all__
__all__ += _matrices.events.__all__
__all__ += _matrices.generated.__all__
__all__ += _fuse.__all__
__all__ += _kernels.__all__
__all__ += _kernels.cpp.__all__
__all__ += _io.__all__
__all__ += compat.__all__
__all__ += compat.benchmark.__all__
__all__ += compat.custom_kernel.__all__
__all__ += compat.functions.__all__
__all__ += compat.functions.generated.__all__

_publish(globals())
_pickles.register_old_paths({name: globals()[name] for name in __all__})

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

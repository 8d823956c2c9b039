"""Ranvier: event-driven (spiking) computation for JAX, on a C++ and CUDA engine."""

from ranvier import _custom, _errors, _events, _functions, _jit, _matrices, compat, config
from ranvier._custom import *
from ranvier._errors import *
from ranvier._events import *
from ranvier._functions import *
from ranvier._jit import *
from ranvier._matrices import *
from ranvier.compat import *

__version__ = "0.1.0"
__version_info__ = tuple(int(part) for part in __version__.split("."))

# Each part lists its own public names.
__all__ = ["config"]
__all__ += _custom.__all__
__all__ += _errors.__all__
__all__ += _events.__all__
__all__ += _functions.__all__
__all__ += _jit.__all__
__all__ += _matrices.__all__
__all__ += compat.__all__

"""Ranvier, under the name brainevent.

This folder is on the module search path only after `ranvier.alias_as_brainevent()`, or under
`ranvier run`. The .egg-info file beside this one answers those who ask for brainevent's
distribution; the wheel builder would leave out a .dist-info folder.
"""

import importlib as _importlib
import os as _os
import sys as _sys
from types import ModuleType as _ModuleType
from typing import Any as _Any

import ranvier as _ranvier
from ranvier._fuse.everywhere import fuse_scripts as _fuse_scripts

_fuse_scripts(_os.environ.get("RANVIER_FUSE") != "0")

# The release of brainevent whose interface Ranvier has. Packages compare it with their minimum.
__version__ = "0.4.2"
__version_info__ = tuple(int(part) for part in __version__.split("."))

__all__ = list(_ranvier.__all__)
# A folder of its own, so that no submodule can come from the original.
__path__ = [_os.path.join(_os.path.dirname(__file__), "submodules")]


def __getattr__(name: str) -> _Any:
    if name == "pararnn":
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _ranvier._SUBMODULES:
        return getattr(_ranvier, name)
    return getattr(_ranvier, _ranvier._renamed.successor(name))


for _name, _value in list(vars(_ranvier).items()):
    if not _name.startswith("_") and _name not in ("compat", "pararnn"):
        globals()[_name] = _value
        if isinstance(_value, _ModuleType):
            _sys.modules[f"{__name__}.{_name}"] = _value

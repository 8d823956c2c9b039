"""Ranvier, under the name brainevent.

This folder is on the module search path only after `ranvier.alias_as_brainevent()`, or under
`ranvier run`. The .egg-info file beside this one answers those who ask for brainevent's
distribution; the wheel builder would leave out a .dist-info folder.
"""

import sys as _sys
from types import ModuleType as _ModuleType

import ranvier as _ranvier

# The release of brainevent whose interface Ranvier has. Packages compare it with their minimum.
__version__ = "0.4.2"
__version_info__ = tuple(int(part) for part in __version__.split("."))

__all__ = list(_ranvier.__all__)
__getattr__ = _ranvier.__getattr__
# A package with no folder, so that no submodule can come from the original.
__path__: list[str] = []

for _name, _value in list(vars(_ranvier).items()):
    if not _name.startswith("_") and _name != "compat":
        globals()[_name] = _value
        if isinstance(_value, _ModuleType):
            _sys.modules[f"{__name__}.{_name}"] = _value

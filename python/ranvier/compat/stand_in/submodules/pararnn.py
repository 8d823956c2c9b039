"""`ranvier.pararnn` as `brainevent.pararnn`. With brainstate, the cells are its modules."""

import importlib.util as _util

from ranvier import pararnn as _pararnn

__all__ = list(_pararnn.__all__)
globals().update({name: getattr(_pararnn, name) for name in __all__})

if _util.find_spec("brainstate") is not None:
    from ranvier.compat.brainstate_cells import GRUDiagMH, LSTMCIFGDiagMH  # noqa: F401

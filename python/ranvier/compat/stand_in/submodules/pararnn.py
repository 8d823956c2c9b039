"""`ranvier.pararnn` as `brainevent.pararnn`. With brainstate, the cells are its modules."""

import importlib.util as _util

from ranvier.pararnn import *  # noqa: F403
from ranvier.pararnn import __all__ as __all__  # type: ignore[attr-defined]

if _util.find_spec("brainstate") is not None:
    from ranvier.compat.brainstate_cells import GRUDiagMH, LSTMCIFGDiagMH  # noqa: F401

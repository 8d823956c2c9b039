"""Users' files: connectomes to read, and checkpoints to save and load."""

from ranvier._io.checkpoints.archive import load, save
from ranvier._io.connectivity import read_connectivity
from ranvier._io.errors import FileFormatError

__all__ = ["FileFormatError", "load", "read_connectivity", "save"]

"""Users' files: connectomes to read, and checkpoints to save and load."""

from ranvier._files.connectivity import read_connectivity
from ranvier._files.errors import FileFormatError
from ranvier._files.store.archive import load, save

__all__ = ["FileFormatError", "load", "read_connectivity", "save"]

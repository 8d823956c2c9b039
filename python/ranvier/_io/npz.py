"""Arrays from an .npz, whose claims are checked before any memory is allocated."""

import math
import zipfile
from typing import IO

import numpy as np

from ranvier._io.errors import Refusal, as_damage, shown

MAX_HEADER = 1 << 20  # NumPy's own limit is too low for an array with a few hundred fields.
_BEST_DEFLATE_RATIO = 1032
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # The same, with field names in UTF-8.
}


class Npz:
    """An open archive. Each member's CRC-32 is verified as it is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._size = file.seek(0, 2)
        file.seek(0)
        if file.read(2) != b"PK":
            raise Refusal("it is not an .npz archive." if self._size else "it is empty.")
        with as_damage("the archive"):
            self._zip = zipfile.ZipFile(file)
        self._members = {entry.filename: entry for entry in self._zip.infolist()}

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._members

    def shape(self, name: str) -> tuple[int, ...]:
        """An array's shape, from its header alone."""
        if name not in self:
            raise Refusal(f"it is damaged: the array {shown(name)} is missing. Use another copy.")
        entry = self._members[f"{name}.npy"]
        with as_damage(f"the array {shown(name)}"), self._zip.open(entry) as member:
            if (read_header := _HEADER_READERS.get(np.lib.format.read_magic(member))) is None:
                raise ValueError("unknown .npy version")
            shape, _, dtype = read_header(member, max_header_size=MAX_HEADER)
            if dtype.hasobject:
                raise Refusal(f"the array {shown(name)} is a pickle, which is never loaded.")
            claimed = member.tell() + math.prod(shape) * dtype.itemsize
            ratio = 1 if entry.compress_type == zipfile.ZIP_STORED else _BEST_DEFLATE_RATIO
            if claimed != entry.file_size or claimed > self._size * ratio:
                raise ValueError(f"its header claims {claimed:,} bytes")
        return shape

    def read(self, name: str) -> np.ndarray:
        self.shape(name)
        with as_damage(f"the array {shown(name)}"), self._zip.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False, max_header_size=MAX_HEADER)

"""A file for h5py to read, which refuses the damage that would hang it."""

import io
import os
import struct
from typing import Any


class CheckedFile(io.FileIO):
    """HDF5 never returns from a table of texts (a "global heap") with an entry of no length.

    One wrong bit can cause that, so each table is checked as HDF5 asks for it.
    """

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer) or 0
        if count >= 16 and (header := bytes(buffer[:16])).startswith(b"GCOL\1"):
            at, end = start + 16, start + int.from_bytes(header[8:], "little")
            while at + 16 <= end:
                entry = os.pread(self.fileno(), 16, at).ljust(16, b"\0")
                index, size = struct.unpack("<H6xQ", entry)
                length = 16 + (size + 7) // 8 * 8 if index else size  # Index 0 is the free space.
                if not 0 < length <= end - at:
                    raise OSError(f"bad table of texts at byte {start}")
                at += length
        return count

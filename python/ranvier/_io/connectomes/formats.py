"""Chooses a reader by what the file holds, whatever its name says."""

import os
import stat
import zipfile
from typing import IO, Any

from ranvier._io.connectomes import arrow_files, scipy_npz, sonata, text, workbook
from ranvier._io.connectomes.job import Connectome, Job
from ranvier._io.errors import PathLike, Refusal, as_damage, naming
from ranvier._runtime.progress import bar

_UNREAD = {
    b"\xd0\xcf\x11\xe0": "it is an .xls workbook, or has a password. Save it as a plain .xlsx.",
    b"MATLAB ": "it is a MATLAB file. Export the matrix as CSV.",
    b"FEA1": "it is in version 1 of Feather. Export the edges as CSV or Parquet.",
    b"\x93NUMPY": "it is a NumPy array. Use ranvier.CSR.fromdense(numpy.load(path)).",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it first.",
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`.",
}


def _by_contents(path: PathLike, file: IO[bytes], job: Job) -> Connectome:
    start = file.read(256)
    for magic, cause in _UNREAD.items():
        if start.startswith(magic) and (b"\0" in start or not start.isascii() or b"lfs" in magic):
            raise Refusal(cause)
    if start.startswith((b"PAR1\x15", b"ARROW1\0")):
        return arrow_files.read(path, job, "Parquet" if start.startswith(b"P") else "Feather")
    if start.startswith(b"\x89HDF"):
        return sonata.read(path, job)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        with as_damage("the archive"), zipfile.ZipFile(file) as archive:
            is_workbook = "xl/workbook.xml" in archive.namelist()
        return (workbook if is_workbook else scipy_npz).read(file, job)
    return text.read(file, job, is_named_mtx=".mtx" in os.path.basename(path).lower())


def read(path: PathLike, *, progress: bool | None, **keywords: Any) -> Connectome:
    status = os.stat(os.fspath(path))
    size = status.st_size
    with naming(path):
        if not stat.S_ISREG(status.st_mode):
            raise Refusal("it is a folder, a pipe or a device. Name a regular file.")
        options = {"desc": os.path.basename(path), "unit": "B", "delay": 0 if progress else 0.5}
        with open(path, "rb") as file, bar(size, progress, **options) as reach:
            return _by_contents(path, file, Job(lambda share: reach(share * size), **keywords))

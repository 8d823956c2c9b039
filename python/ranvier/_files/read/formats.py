"""Chooses a reader by what the file holds, whatever its name says."""

import contextlib
import importlib.util
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from ranvier._files.errors import PathLike, Refusal, naming
from ranvier._files.read import arrow_files, scipy_npz, text
from ranvier._files.read.job import Column, Connectome, Job

_EXPORT = "Export the edges as CSV or Parquet."
_UNREAD = {
    b"\xd0\xcf\x11\xe0": f"it is an Excel workbook. {_EXPORT}",
    b"\x89HDF": f"it is an HDF5 file. {_EXPORT}",
    b"MATLAB ": f"it is a MATLAB file. {_EXPORT}",
    b"FEA1": f"it is in version 1 of Feather. {_EXPORT}",
    b"\x93NUMPY": "it is a NumPy array. Use ranvier.CSR.fromdense(numpy.load(path)).",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it first.",
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`.",
}


@contextlib.contextmanager
def _progress(path: PathLike, size: int, show: bool | None) -> Iterator[Callable[[float], None]]:
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched and importlib.util.find_spec("tqdm") if show is None else show):
        yield lambda share: None
        return
    from tqdm import tqdm

    options: dict[str, Any] = {"unit": "B", "unit_scale": True, "delay": 0 if show else 0.5}
    with tqdm(desc=os.path.basename(path), total=size, **options) as bar:
        yield lambda share: bar.update(round(share * size) - bar.n)


def _column(name: str, value: Any) -> Column:
    if value is None or isinstance(value, str) or (name == "weight" and value is False):
        return value
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
        raise TypeError(
            f"read_connectivity: {name} is {value!r}; expected a column's name, or its position "
            "from 0."
        )
    return int(value)


def _by_contents(path: PathLike, file: IO[bytes], job: Job) -> Connectome:
    start = file.read(32)
    for magic, cause in _UNREAD.items():
        if start.startswith(magic) and (b"\0" in start + file.read(256) or b"lfs" in magic):
            raise Refusal(cause)
    if start.startswith(b"PAR1\x15"):
        return arrow_files.read_parquet(path, job)
    if start.startswith(b"ARROW1\0"):
        return arrow_files.read_feather(path, job)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return scipy_npz.read(file, job)
    return text.read(file, job, ".mtx" in os.path.basename(path).lower())


def read(
    path: PathLike, *, pre: Any, post: Any, weight: Any, decimal: str | None, progress: bool | None
) -> Connectome:
    columns = _column("pre", pre), _column("post", post), _column("weight", weight)
    if decimal not in (None, ".", ","):
        raise ValueError(f"read_connectivity: decimal is {decimal!r}; expected '.' or ','.")
    status = os.stat(os.fspath(path))
    with naming(path):
        if not stat.S_ISREG(status.st_mode):
            raise Refusal("it is a folder, a pipe or a device. Name a regular file.")
        with open(path, "rb") as file, _progress(path, status.st_size, progress) as advance:
            return _by_contents(path, file, Job(*columns, decimal, advance))

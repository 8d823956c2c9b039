"""What `scipy.sparse.save_npz` writes."""

import math
from typing import IO

import numpy as np
import scipy.sparse

from ranvier._io.connectomes import numbers
from ranvier._io.connectomes.job import Connectome, Job, check_size
from ranvier._io.errors import Refusal, as_damage
from ranvier._io.npz import Npz
from ranvier._product import structure

_INDEX_ARRAYS = ("indices", "indptr", "row", "col", "coords", "offsets")


def read(file: IO[bytes], job: Job) -> Connectome:
    archive = Npz(file)
    if "ranvier" in archive:
        raise Refusal("it is a checkpoint. Open it with ranvier.load.")
    if not all(name in archive for name in ("format", "shape", "data")):
        raise Refusal("it is a zip archive, but no .xlsx workbook and no .npz of scipy.sparse.")
    job.set_format("SciPy .npz", "rows")
    if archive.shape("shape") != (2,) or (shape := archive.read("shape")).dtype.kind not in "iu":
        raise Refusal("its shape is not two integers, so it is no matrix.")
    check_size(neurons=int(shape.max()))
    for name in ("format", "data", *_INDEX_ARRAYS):
        if name in archive:
            check_size(edges=math.prod(archive.shape(name)) // (2 if name == "coords" else 1))
    if any(archive.read(name).dtype.kind not in "iu" for name in _INDEX_ARRAYS if name in archive):
        raise Refusal("the matrix is damaged: its indices are not integers.")
    with as_damage("the matrix"):
        # SciPy's conversions trust the indices, and would write wherever they point.
        if "indptr" in archive:
            structure.check_offsets("offsets", archive.read("indptr"), archive.shape("indices")[0])
        file.seek(0)
        matrix = scipy.sparse.load_npz(file)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        entries = matrix.tocoo()
    if entries.dtype.kind not in "biuf":
        raise Refusal(f"its values are {entries.dtype}, and weights must be real.")
    pre, post, weights = entries.row, entries.col, entries.data.astype(np.float64)
    form = "row {}, column {}: the weight {}"
    numbers.check_weights(weights, job, lambda at: form.format(pre[at], post[at], weights[at]))
    return job.result(pre, post, weights, list(map(str, range(max(entries.shape)))), entries.shape)

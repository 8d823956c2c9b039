"""Matrix Market files. SciPy's reader is not used, since it reads `1,5` and `1x` as 1."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranvier._io.connectomes import names, numbers, rows
from ranvier._io.connectomes.blocks import Block
from ranvier._io.connectomes.job import Connectome, Job, check_size
from ranvier._io.errors import Refusal, shown

Lines = list[tuple[int, str]]

_BANNER = re.compile(
    r"\s*%%?MatrixMarket\s+matrix\s+(coordinate|array)\s+"
    r"(real|double|(?:unsigned-)?integer|pattern|complex)\s+"
    r"(general|symmetric|skew-symmetric|hermitian)\s*",
    re.IGNORECASE,
)


def banner_line(lines: Lines) -> tuple[int, str] | None:
    form = re.compile(r"(?i)\W*%\s*MatrixMarket|\s*%%\S*\s+matrix\s+(?:coordinate|array)")
    return next((line for line in lines if form.match(line[1])), None)


def _head(lines: Lines) -> tuple[list[str], list[int], int]:
    """The banner's three words, the sizes, and their line."""
    number, text = banner_line(lines) or lines[0]
    if not (banner := _BANNER.fullmatch(text)):
        example = "%%MatrixMarket matrix coordinate real general"
        raise Refusal(f"line {number}: {shown(text)} is not a valid banner, such as {example!r}.")
    words = banner[0].lower().split()[2:]
    if words[1] == "complex":
        raise Refusal(f"line {number}: its values are complex, and weights must be real.")
    rest = (x for x in lines if x[0] > number and not x[1].lstrip().startswith(("%", "#")))
    number, text = next(rest, (number + 1, ""))
    sizes = names.restored(pa.array(text.split(), pa.string())).to_pylist()
    count = 3 if words[0] == "coordinate" else 2
    if len(sizes) != count or not all(re.fullmatch(r"[0-9]{1,30}", size) for size in sizes):
        raise Refusal(f"line {number}: {shown(text)} should be the size, as {count} integers.")
    if words[2] != "general" and int(sizes[0]) != int(sizes[1]):
        raise Refusal(f"line {number}: a {words[2]} matrix must be square, not {shown(text)}.")
    return words, list(map(int, sizes)), number


def _indices(cells: Any, size: int, lines: Any, side: str) -> np.ndarray:
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        cells = names.restored(cells.combine_chunks())
    if (is_valid := rows.matches(cells, "^[0-9]{1,18}$")).all():
        values = cells.cast(pa.int64()).to_numpy()
        if (is_valid := (values >= 1) & (values <= size)).all():
            return (values - 1).astype(np.int32)
    at = int(is_valid.argmin())
    raise Refusal(f"line {lines[at]}: the {side} {shown(cells[at])} is not from 1 to {size}.")


def read(lines: Lines, source: Iterable[Block], job: Job) -> Connectome:
    job.set_format("Matrix Market", "rows", "skip")
    (form, field, symmetry), (m, n, *claimed), size_line = _head(lines)
    job.how["symmetry"] = symmetry
    is_sparse, is_skew = form == "coordinate", symmetry == "skew-symmetric"
    has_values = field != "pattern" or not is_sparse
    dense_count = m * n if symmetry == "general" else n * (n + (-1 if is_skew else 1)) // 2
    expected = claimed[0] if is_sparse else dense_count
    check_size(max(m, n), expected)
    grid = rows.Grid(" ", 2 * is_sparse + has_values, size_line + 1, has_marked_rows=False)

    def read_block(block: Block) -> tuple[Any, Any, int] | None:
        if (part := rows.split(block, grid, range(grid.width))) is None:
            return None
        cells, at, _ = part
        sides = [(0, m, "row"), (1, n, "column")] if is_sparse else []
        ends = [_indices(cells[i], size, at, side) for i, size, side in sides]
        weights = numbers.parse(cells[-1], job, lambda i: f"line {at[i]}") if has_values else None
        return ends, weights, len(at)

    parts = list(rows.in_parallel(read_block, source))
    if (count := sum(part[2] for part in parts)) != expected:
        cause = ": it is truncated." if count < expected else ". Correct either."
        raise Refusal(f"it promises {expected:,} entries, but {count:,} follow{cause}")
    weights = numbers.settle([part[1] for part in parts], job) if has_values else np.ones(count)
    if is_sparse:
        pre, post = np.concatenate([np.zeros((2, 0), np.int32), *(part[0] for part in parts)], 1)
    else:  # Column by column; if it has a symmetry, from the diagonal down.
        places = np.flatnonzero(weights)
        if symmetry != "general":
            places = np.flatnonzero(~np.tri(n, k=is_skew - 1, dtype=bool))[places]
        (post, pre), weights = np.divmod(places, max(m, 1)), weights[weights != 0]
    if symmetry != "general":
        off = pre != post
        if is_skew and weights[~off].any():
            raise Refusal("it is skew-symmetric, but has a value on the diagonal.")
        keys = [a[a > b].astype(np.int64) * n + b[a > b] for a, b in [(pre, post), (post, pre)]]
        if keys[1].size and np.isin(*keys).any():
            raise Refusal(f"it is {symmetry}, but lists a pair both ways. Call it 'general'.")
        pre, post = np.append(pre, post[off]), np.append(post, pre[off])
        weights = np.append(weights, -weights[off] if is_skew else weights[off])
    return job.result(pre, post, weights, list(map(str, range(1, max(m, n) + 1))), (m, n))

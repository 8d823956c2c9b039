"""The stored fields of matrices, events and generators: what defines them, not how they are held.

Indexes that can be derived are stored as a flag, and built again. Loading goes through the
constructors, which check the structure.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ranvier._matrices.stored.columns import Columns
from ranvier._product import structure
from ranvier._runtime.arguments import check_weights

Fields = dict[str, Any]


class Form(NamedTuple):
    fields: Callable[[Any], Fields]
    build: Callable[[Any, Fields], Any]  # From the class and the fields.


def _matrix(own: Callable[[Any], Fields], build: Callable[[Any, Fields], Any]) -> Form:
    """Adds what all matrices have."""

    def fields(matrix: Any) -> Fields:
        try:
            found = own(matrix)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(
                f"this {type(matrix).__name__} is not a valid matrix ({error}). Of a gradient or a "
                "stack of matrices, store the data alone."
            ) from error
        known = {*found, "shape", "backend", *matrix.buffers, *getattr(matrix, "_attributes", ())}
        if extra := [name for name in vars(matrix) if name not in known and name[0] != "_"]:
            raise TypeError(f"its attribute {extra[0]!r} would be lost. Use register_buffer.")
        return found | {"shape": matrix.shape, "backend": matrix.backend, "buffers": matrix.buffers}

    def built(cls: Any, fields: Fields) -> Any:
        matrix = build(cls, fields)
        for name, value in fields["buffers"].items():
            matrix.register_buffer(name, value)
        return matrix

    return Form(fields, built)


def _stored(arrays: tuple[str, ...], flags: tuple[str, ...] = ()) -> Form:
    def own(matrix: Any) -> Fields:
        structure.verify(matrix._conn)
        check_weights("weights", "data", matrix.data, matrix._stored_shape())
        fields = {name: getattr(matrix, name) for name in (*arrays, *flags)}
        fields |= {"indexed": matrix._is_indexed, "static_structure": matrix._is_static}
        Columns._of("columns", matrix._columns, matrix._stored_shape())
        return fields | ({"columns": matrix._columns} if matrix._columns else {})

    def build(cls: Any, fields: Fields) -> Any:
        options = {name: fields[name] for name in ("shape", "backend", *flags)}
        if "indptr" in fields and fields["indptr"].dtype == np.int64:
            options["indptr_dtype"] = np.int64
        matrix = cls(*(fields[name] for name in arrays), **options)._replace(data=fields["data"])
        columns = Columns._of("columns", fields.get("columns", {}), matrix._stored_shape())
        matrix = matrix._holding(columns)
        matrix = matrix.build_weight_indices() if fields["indexed"] else matrix
        return matrix.with_static_structure() if fields["static_structure"] else matrix

    return _matrix(own, build)


def _dense_fields(matrix: Any) -> Fields:
    if matrix.data.shape != matrix.shape:
        raise ValueError(f"data has shape {matrix.data.shape}; expected {matrix.shape}")
    return {"data": matrix.data}


def _dense(cls: Any, fields: Fields) -> Any:
    matrix = cls(fields["data"], shape=fields["shape"], backend=fields["backend"])
    return matrix._replace(data=fields["data"])


def _generated_fields(matrix: Any) -> Fields:
    matrix._drawn("generator")
    matrix._checked("weights", matrix._parameters)
    fields = dict(zip(matrix._arguments, matrix._parameters, strict=True))
    fields |= {name: getattr(matrix, name) for name in ("prob", "seed", "corder")}
    return fields | {"prepared": matrix.structure is not None}


def _generated(cls: Any, fields: Fields) -> Any:
    # Not the constructor: a negated uniform matrix has `low` above `high`, and must stay so.
    matrix = object.__new__(cls)
    values = [fields[name] for name in (*cls._arguments, "prob", "seed")]
    matrix._define(cls.__name__, values, fields["shape"], fields["corder"], None, fields["backend"])
    return matrix.prepare_structure() if fields["prepared"] else matrix


_TILED_OPTIONS = ("binary_backend", "backward_algorithm")


def _tiled_fields(matrix: Any) -> Fields:
    inner = matrix._matrix
    fields = {"source": inner.T if inner._flipped else inner, "transposed": inner._flipped}
    return fields | {name: getattr(matrix, name) for name in _TILED_OPTIONS}


def _tiled(cls: Any, fields: Fields) -> Any:
    matrix = cls(fields["source"], **{name: fields[name] for name in ("backend", *_TILED_OPTIONS)})
    return matrix.T if fields["transposed"] else matrix


def _arguments(*names: str) -> Form:
    """A class whose attributes are its constructor's arguments."""
    return Form(
        lambda value: {name: getattr(value, name) for name in names},
        lambda cls, fields: cls(*(fields[name] for name in names)),
    )


_BY_BASE = {
    "CompressedSparseData": _stored(("data", "indices", "indptr")),
    "COO": _stored(("data", "row", "col"), ("rows_sorted", "cols_sorted")),
    "FixedNumConn": _stored(("data", "indices")),
    "Dense": _matrix(_dense_fields, _dense),
    "JITCMatrix": _matrix(_generated_fields, _generated),
    "TCSR": _matrix(_tiled_fields, _tiled),
    "EventRepresentation": _arguments("value"),
    "CompactBinary": _arguments(
        "packed", "active_ids", "n_active", "value", "n_orig", "batch_size"
    ),
    "LFSRGenerator": Form(
        lambda generator: {"key": generator.key},
        lambda cls, fields: cls.tree_unflatten(None, (fields["key"],)),
    ),
}


def form_of(cls: type) -> Form | None:
    """The form of one of Ranvier's public classes."""
    return next(
        (_BY_BASE[base.__name__] for base in cls.__mro__ if base.__name__ in _BY_BASE), None
    )

"""What every matrix has: a shape, buffers, `@` and arithmetic."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np

from ranvier._matrices.events.arrays import matmul, unwrap
from ranvier._product.spec import Operand
from ranvier._runtime import units
from ranvier._runtime.arguments import matrix_shape, weight_type
from ranvier._runtime.errors import DTypeError, ShapeError

Binary = Callable[[Any, Any], Any]


class Root:
    """A slot in the hierarchy, which brainunit's SparseMatrix takes once that is imported.

    Python can exchange any base but `object`.
    """


def _operator(fn: Binary, *, reverse: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "DataRepresentation", other: Any) -> Any:
        return self._arithmetic(other, fn, reverse)

    return method


def _is_leaf_data(value: Any) -> bool:
    return all(isinstance(leaf, jax.Array | np.ndarray) for leaf in jax.tree.leaves(value))


def is_array_like(value: Any) -> bool:
    """Leaves may also be placeholders, such as masks, shardings or a checkpoint's options."""
    return all(hasattr(value, name) for name in ("shape", "dtype", "size"))


class DataRepresentation(Root):
    """Base of the matrices. Rows are presynaptic and columns postsynaptic.

    Matrices are pytrees. No operation changes one: each returns a new matrix.
    """

    # NumPy then leaves `array @ matrix` and `array * matrix` to the reflected methods.
    __array_ufunc__ = None
    __hash__ = object.__hash__  # SparseMatrix has none.

    # The attributes that pickles hold in another form.
    _internal: ClassVar[tuple[str, ...]] = ("_buffers", "_static_buffers")

    _needs_floats: ClassVar[bool] = False  # Whether it cannot hold integer weights.

    shape: tuple[int, int]
    backend: str | None = None

    def __init__(self, *args: Any, shape: Any, buffers: dict[str, Any] | None = None) -> None:
        self.shape = matrix_shape(type(self).__name__, shape)
        self._buffers: dict[str, Any] = {}
        self._static_buffers: frozenset[str] = frozenset()
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not support {what}.")

    def _replace(self, cls: Any = None, **fields: Any) -> Any:
        """An unchecked copy with other attributes, and perhaps of another class."""
        copy = object.__new__(cls or type(self))
        copy.__dict__.update(self.__dict__, **fields)
        return copy

    def __copy__(self) -> Self:
        return self._replace()

    def __getstate__(self) -> dict[str, Any]:
        """Plain containers and arrays, which name no private class. Later releases read this."""
        attributes = {name: v for name, v in vars(self).items() if name not in self._internal}
        static = vars(self).get("_static_buffers", ())
        return {
            "attributes": attributes,
            "buffers": {name: name in static for name in self.buffers},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Checks nothing: the leaves may be a gradient's, a stack's or an optimiser's."""
        vars(self).update(state["attributes"])
        self._buffers = dict.fromkeys(state["buffers"])
        self._static_buffers = frozenset(name for name, flag in state["buffers"].items() if flag)

    @property
    def ndim(self) -> int:
        return 2

    @property
    def size(self) -> int:
        """Rows times columns."""
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def _described(self, data: Any, nse: int, *more: str | bool) -> str:
        """The repr: type, shape and entries, and then whatever is out of the ordinary."""
        plain, unit = units.split(data)
        notes = [
            unit is not None and f"unit={unit}",
            *more,
            self.backend is not None and f"backend={self.backend!r}",
            bool(self.buffers) and f"buffers={list(self.buffers)}",
        ]
        start = (
            f"{plain.dtype if is_array_like(plain) else repr(plain)}{list(self.shape)}, nse={nse}"
        )
        return f"{type(self).__name__}({', '.join(map(str, filter(None, [start, *notes])))})"

    def block_until_ready(self) -> Self:
        return jax.block_until_ready(self)

    # Buffers. Copies share the dict, so it is replaced and never edited.

    @property
    def buffers(self) -> dict[str, Any]:
        """Named extra attributes, which pass through pytree operations with the matrix."""
        return {name: getattr(self, name) for name in self.__dict__.get("_buffers", ())}

    def register_buffer(self, name: str, value: Any = None) -> None:
        """Adds a buffer. Arrays become leaves; any other value is static, and must be hashable."""
        buffers = self.__dict__.get("_buffers", {})
        # Checkpoints may hold a buffer named `columns`, which then hides that attribute.
        if name not in buffers and name != "columns" and hasattr(self, name):
            raise ValueError(f"{type(self).__name__} has an attribute {name!r}; rename the buffer.")
        static = self.__dict__.get("_static_buffers", frozenset()) - {name}
        self._static_buffers = static if _is_leaf_data(value) else static | {name}
        self._buffers = {**buffers, name: None}
        vars(self)[name] = value

    def set_buffer(self, name: str, value: Any) -> None:
        if name not in self.buffers:
            raise ValueError(f"There is no buffer {name!r}; add it with register_buffer.")
        self.register_buffer(name, value)

    # As a pytree. A kind of matrix supplies `_take_apart` and `_put_together`.

    def _take_apart(self) -> tuple[dict[str, Any], Any]:
        """Its own children by name, and what is static about it besides the shape and backend."""
        raise self._lacks("flattening")

    def _put_together(self, children: dict[str, Any], static: Any) -> None:
        """The inverse. The children may be any objects, so it must not look at them."""
        raise self._lacks("unflattening")

    def _child_names(self) -> tuple[str, ...]:
        own, buffers, *_ = self.tree_flatten()[1]
        return (*own, *buffers)

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        own, static = self._take_apart()
        buffers = dict(sorted(self.buffers.items()))
        static_buffers = tuple((name, buffers.pop(name)) for name in sorted(self._static_buffers))
        aux_data = tuple(own), tuple(buffers), static, static_buffers, self.shape, self.backend
        return (*own.values(), *buffers.values()), aux_data

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        matrix = object.__new__(cls)
        own, names, static, static_buffers, matrix.shape, matrix.backend = aux_data
        children = tuple(children)
        matrix._put_together(dict(zip(own, children, strict=False)), static)
        buffers = dict(zip(names, children[len(own) :], strict=True)) | dict(static_buffers)
        matrix._buffers = dict.fromkeys(buffers)
        matrix._static_buffers = frozenset(dict(static_buffers))
        vars(matrix).update(buffers)
        return matrix

    # Products

    def _multiply(self, where: str, x: Operand, *, from_rows: bool) -> Any:
        """x W, batch first, if `from_rows`; else W x, batch last."""
        raise self._lacks("@")

    def _matmul(self, other: Any, *, from_rows: bool) -> Any:
        name = type(self).__name__
        where = f"x @ {name}" if from_rows else f"{name} @ x"
        if hasattr(other, "todense"):
            raise NotImplementedError(f"{where}: x is a sparse matrix too; pass x.todense().")
        shape = unwrap(other).shape if not hasattr(other, "shape") else other.shape
        if not shape:
            raise NotImplementedError(f"{where}: x has shape (); to scale the weights, use *.")
        return matmul(where, self._multiply, self.shape, other, from_rows=from_rows)

    def __matmul__(self, other: Any) -> Any:
        """The matrix times (n,) or (..., n, batch) values or events, as in `numpy.matmul`."""
        return self._matmul(other, from_rows=False)

    def __rmatmul__(self, other: Any) -> Any:
        """(..., m) values or events through the matrix, with any number of batch axes."""
        return self._matmul(other, from_rows=True)

    # Arithmetic

    def apply(self, fn: Callable[[Any], Any]) -> Any:
        """The matrix with `fn` applied to its stored values."""
        raise self._lacks("apply")

    def astype(self, dtype: Any) -> Self:
        """The matrix with its weights converted to `dtype`, as by an array's `astype`.

        The structure, the reverse index, the columns, the buffers and the unit stay as they are. A
        generated matrix converts its parameters, and draws the same entries.

        Args:
            dtype: float16, bfloat16, float32 or float64. A matrix that stores its weights also
                takes integers, though products with events need floats.
        """
        dtype = weight_type(f"{type(self).__name__}.astype", dtype, floats_only=self._needs_floats)
        return self.apply(lambda weights: weights.astype(dtype))

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Any:
        """The matrix with the stored values `fn(values, other)`, or `fn(other, values)`."""
        raise self._lacks("apply2")

    def _arithmetic(self, other: Any, fn: Binary, reverse: bool) -> Any:
        return self.apply2(other, fn, reverse=reverse)

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, reverse=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reverse=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, reverse=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, reverse=True)
    __truediv__ = _operator(operator.truediv)
    __rtruediv__ = _operator(operator.truediv, reverse=True)

    def __floordiv__(self, other: Any) -> Any:
        raise self._lacks("//; use apply")

    __rfloordiv__ = __floordiv__

    def __abs__(self) -> Any:
        return self.apply(operator.abs)

    def __neg__(self) -> Any:
        return self.apply(operator.neg)

    def __pos__(self) -> Any:
        return self.apply(operator.pos)

    # What each kind of matrix supplies

    @property
    def T(self) -> Any:
        """The transpose, which shares this matrix's arrays."""
        return self.transpose()

    def transpose(self, axes: Any = None) -> Any:
        """The transpose, which shares this matrix's arrays."""
        if axes is not None and tuple(axes) != (1, 0):
            raise ShapeError(f"transpose: axes is {axes!r}; expected None or (1, 0).")
        return self._transposed()

    def _transposed(self) -> Any:
        raise self._lacks("transpose")

    @classmethod
    def fromdense(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{cls.__name__} does not support fromdense.")

    def todense(self) -> Any:
        """The matrix as a plain array, in which repeated entries are summed."""
        raise self._lacks("todense")

    def tocoo(self) -> Any:
        raise self._lacks("tocoo")

    def tocsr(self) -> Any:
        return self.tocoo().tocsr()

    def tocsc(self) -> Any:
        return self.tocoo().tocsc()

    def with_data(self, data: Any) -> Any:
        raise self._lacks("with_data")

    def sum(self, axis: Any = None) -> Any:
        raise self._lacks("sum")

    def dt2t(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        """w * y[row] for each stored entry."""
        raise self._lacks("dt2t")

    def dt2t_transposed(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        """w * y[column] for each stored entry."""
        raise self._lacks("dt2t_transposed")

    def yw_to_w(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        """The former name of `dt2t`."""
        warnings.warn("yw_to_w is now dt2t.", DeprecationWarning, stacklevel=2)
        return self.dt2t(y_dim_arr, w_dim_arr)

    def yw_to_w_transposed(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        """The former name of `dt2t_transposed`."""
        warnings.warn(
            "yw_to_w_transposed is now dt2t_transposed.", DeprecationWarning, stacklevel=2
        )
        return self.dt2t_transposed(y_dim_arr, w_dim_arr)

    def update_on_pre(
        self, pre_spike: Any, post_trace: Any, w_min: Any = None, w_max: Any = None
    ) -> Any:
        """A matrix in which each synapse (i, j) of a spiking i has gained `post_trace[j]`.

        All weights, touched or not, are then clipped to [w_min, w_max].
        """
        return self._update(pre_spike, post_trace, (w_min, w_max), on_pre=True)

    def update_on_post(
        self, pre_trace: Any, post_spike: Any, w_min: Any = None, w_max: Any = None
    ) -> Any:
        """A matrix in which each synapse (i, j) of a spiking j has gained `pre_trace[i]`.

        All weights, touched or not, are then clipped to [w_min, w_max].
        """
        return self._update(post_spike, pre_trace, (w_min, w_max), on_pre=False)

    def _update(self, spikes: Any, trace: Any, limits: tuple[Any, Any], *, on_pre: bool) -> Any:
        raise self._lacks("plasticity")


def check_broadcast(matrix: DataRepresentation, other: Any) -> None:
    try:
        np.broadcast_shapes(matrix.shape, other.shape)
    except ValueError:
        raise ShapeError(
            f"{type(matrix).__name__} arithmetic: the operand has shape {other.shape}, which does "
            f"not broadcast with {matrix.shape}."
        ) from None


def same_kind_of_data(where: str, old: Any, new: Any) -> Any:
    """`new` as an array or quantity, which must have the shape, type and unit of `old`."""
    new = unwrap(new)
    (was, old_unit), (now, new_unit) = units.split(old), units.split(new)
    if now.shape != was.shape:
        raise ShapeError(f"{where}: data has shape {now.shape}; expected {was.shape}.")
    if now.dtype != was.dtype or not units.same(old_unit, new_unit):
        raise DTypeError(
            f"{where}: data is {now.dtype} in {new_unit or 'no unit'}; expected {was.dtype} in "
            f"{old_unit or 'no unit'}. To change either, use apply."
        )
    return new

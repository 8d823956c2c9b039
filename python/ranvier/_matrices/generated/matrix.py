"""What all generated matrices do. A family supplies its parameters and their arithmetic."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.base import DataRepresentation, same_kind_of_data
from ranvier._matrices.generated import exports
from ranvier._matrices.generated.generator import generator_of, probability, refuse_bad, seed_leaf
from ranvier._matrices.stored.compressed import CSR
from ranvier._product import checked
from ranvier._product.spec import Connectivity, Format, Operand, Reading, WeightKind
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import Array, check_real, split_array
from ranvier._runtime.errors import ShapeError, UnsupportedOperationError


def _corder(where: str, corder: bool | None, event_side: str | None) -> bool:
    if event_side not in (None, "left", "right"):
        raise ValueError(f"{where}: event_side is {event_side!r}; expected 'left' or 'right'.")
    if corder is None:
        return event_side != "right"
    if event_side is not None and bool(corder) != (event_side == "left"):
        raise ValueError(
            f"{where}: event_side={event_side!r} contradicts corder={corder}. Pass only one."
        )
    return bool(corder)


def _parameter(where: str, name: str, value: Any) -> Any:
    """One number, as a floating-point array or quantity."""
    array, unit = split_array(value)
    check_real(where, name, array)
    if array.size != 1:
        raise ShapeError(
            f"{where}: {name} has shape {array.shape}; expected one value. For a weight per "
            "synapse, store the matrix with tocsr()."
        )
    if not jnp.issubdtype(array.dtype, jnp.floating):
        with jax.ensure_compile_time_eval():
            array = array.astype(float)
    return units.restore(array, unit)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _coefficients(kind: WeightKind, *parameters: Any) -> Array:
    if any(parameter.size != 1 for parameter in parameters):
        raise ShapeError("A generated matrix's parameters were stacked; use the stack inside vmap.")
    values = [jnp.reshape(parameter, ()) for parameter in parameters]
    if jnp.result_type(*values).itemsize < 4:  # high - low may not fit in 16 bits.
        values = [value.astype(np.float32) for value in values]
    if kind == WeightKind.UNIFORM:
        values[1] = values[1] - values[0]
    return jnp.stack(values)


class JITCMatrix(DataRepresentation):
    """Base of the generated matrices, which are drawn from a seed whenever they are read.

    Each entry is present with probability `prob`, independently. Seed, shape, `prob` and `corder`
    fix one matrix for all products, gradients, exports and devices.

    Args:
        prob: from 0 to 1; it is rounded to float32. The weight parameters, `prob` and `seed` may
            also come as one tuple.
        seed: an integer of up to 64 bits, or a JAX key. None draws one.
        shape: (presynaptic, postsynaptic) neurons.
        corder: True, the default, makes `spikes @ W` event-driven; False makes `W @ spikes`
            do so. The two are different matrices.
        event_side: "left" for `corder=True`, or "right" for `corder=False`.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        buffers: extra attributes; see `register_buffer`.
    """

    _kind: ClassVar[WeightKind]
    _arguments: ClassVar[tuple[str, ...]]  # The weight parameters' names in the constructor,
    _attributes: ClassVar[tuple[str, ...]]  # and as attributes.
    _twin: ClassVar[type]  # The class of the transpose.

    _internal = (*DataRepresentation._internal, "_structure")
    _needs_floats = True

    prob: Any
    seed: Any
    corder: bool
    _structure: exports.JITCStructure | None = None

    def _define(
        self,
        where: str,
        values: Sequence[Any],
        shape: Any,
        corder: bool | None,
        event_side: str | None = None,
        backend: str | None = None,
        buffers: dict[str, Any] | None = None,
    ) -> None:
        """`values` are the parameters, `prob` and `seed`; or a tuple of those, and then None."""
        count = len(values)
        if isinstance(values[0], tuple | list) and all(value is None for value in values[1:]):
            values = values[0]
        if len(values) != count or any(value is None for value in values[:-1]):
            names = ", ".join(self._arguments)
            raise ShapeError(f"{where} takes {names}, prob, seed: as arguments, or as one tuple.")
        *parameters, self.prob, seed = values
        probability(where, self.prob)
        self.seed, self.backend = seed_leaf(where, seed), backend
        self.corder = _corder(where, corder, event_side)
        self.__dict__.update(self._checked(where, parameters))
        super().__init__(shape=shape, buffers=buffers)

    def _checked(self, where: str, parameters: Sequence[Any]) -> dict[str, Any]:
        """The parameters by attribute, all in the unit of the first."""
        unit = units.split(parameters[0])[1]
        rest = (
            units.restore(units.in_unit(value, unit, f"{where}: {name}"), unit)
            for name, value in zip(self._arguments[1:], parameters[1:], strict=True)
        )
        named = zip(self._attributes, self._arguments, (parameters[0], *rest), strict=True)
        return {attribute: _parameter(where, name, value) for attribute, name, value in named}

    @property
    def _parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._attributes)

    def _with_parameters(self, *parameters: Any) -> Self:
        return self._replace(**self._checked(type(self).__name__, parameters))

    @property
    def data(self) -> Any:
        """The weight, or the pair of parameters."""
        return self._parameters if len(self._attributes) > 1 else self._parameters[0]

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(*(units.split(value)[0] for value in self._parameters))

    @property
    def event_side(self) -> str:
        """The side of `@` on which events cost only their own rows or columns."""
        return "left" if self.corder else "right"

    @property
    def mv(self) -> Self:
        """The matrix itself: vectors and batches see the same one."""
        return self

    mm = mv

    def __repr__(self) -> str:
        names = ("shape", *self._attributes, "prob", "seed", "corder")
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)}' for n in names)})"

    # As a pytree and a pickle

    def _take_apart(self) -> tuple[dict[str, Any], Any]:
        children = {name: getattr(self, name) for name in (*self._attributes, "prob", "seed")}
        prepared = {} if self._structure is None else {"structure": self._structure}
        return children | prepared, self.corder

    def _put_together(self, children: dict[str, Any], static: Any) -> None:
        self.corder, self._structure = static, children.pop("structure", None)
        vars(self).update(children)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"prepared": bool(self._structure)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._structure = self._entries("unpickling") if state["prepared"] else None

    # Products

    def _drawn(self, where: str) -> Connectivity:
        """The generator's rows, which are the matrix's columns unless `corder`."""
        rows, cols = self.shape if self.corder else self.shape[::-1]
        generator = generator_of(where, self.prob, self.seed)
        return Connectivity(Format.GENERATED, rows, cols, generator=generator)

    def _weights(self) -> tuple[Array, units.Unit]:
        """The coefficients of a + b u, or a alone, and their unit."""
        unit = units.split(self._parameters[0])[1]
        plain = (jnp.asarray(units.in_unit(value, unit)) for value in self._parameters)
        return _coefficients(self._kind, *plain), unit

    def _multiply(
        self,
        where: str,
        x: Operand,
        *,
        from_rows: bool,
        ranks: tuple[int, ...] = (1, 2),
        conn: Connectivity | None = None,
    ) -> Any:
        """`conn` is a shard of `_drawn`."""
        conn, (coefficients, unit) = conn or self._drawn(where), self._weights()
        product = checked.product(
            where,
            Wiring(conn),
            units.restore(refuse_bad(conn.generator, coefficients), unit),
            x,
            on_rows=from_rows == self.corder,
            batch_last=not from_rows,
            ranks=ranks,
            kind=self._kind,
            backend=self.backend,
        )
        if coefficients.dtype == self.dtype:
            return product
        values = [split_array(x.value)[0]] if x.reading == Reading.VALUES else []
        return product.astype(jnp.result_type(self.dtype, *values))

    def sum(self, axis: int | None = None) -> Any:
        """The total of all entries, or the totals along an axis."""
        if axis not in (None, -2, -1, 0, 1):
            raise ShapeError(f"{type(self).__name__}.sum: axis is {axis!r}; expected None, 0 or 1.")
        along = int(self.corder) if axis is None else axis % 2
        ones = jnp.ones(self.shape[along], np.float64 if self.dtype == np.float64 else np.float32)
        sums = self @ ones if along else ones @ self
        return units.linear(lambda s: (s.sum() if axis is None else s).astype(self.dtype), sums)

    def _transposed(self) -> Any:
        fields = {"shape": self.shape[::-1], "corder": not self.corder, "_structure": None}
        return self._replace(self._twin, **fields)

    # Other weights

    def with_data(self, data: Any = None, *rest: Any, **named: Any) -> Self:
        """The same draw with other parameters, of the same shape and unit.

        Pass what `data` holds, or the parameters one by one, as to the constructor.
        """
        where = f"{type(self).__name__}.with_data"
        given = data if isinstance(data, tuple | list) else () if data is None else (data,)
        values = [*given, *rest]
        values += [named.pop(name) for name in self._arguments[len(values) :] if name in named]
        if named or len(values) != len(self._arguments):
            raise ShapeError(f"{where} takes {' and '.join(self._arguments)}.")
        matrix = self._with_parameters(*values)
        for old, new in zip(self._parameters, matrix._parameters, strict=True):
            same_kind_of_data(where, old.astype(new.dtype), new)
        return matrix

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """The same draw with `fn` applied to each parameter."""
        return self._with_parameters(*map(fn, self._parameters))

    # Other forms

    def todense(self) -> Any:
        coefficients, unit = self._weights()
        conn = self._drawn(f"{type(self).__name__}.todense")
        options = {"kind": self._kind, "flipped": not self.corder, "backend": self.backend}
        return units.restore(exports.dense(conn, coefficients, **options).astype(self.dtype), unit)

    def _entries(self, where: str) -> exports.JITCStructure:
        if self._structure is not None:
            return self._structure
        return exports.structure(where, self._drawn(where), self._kind, not self.corder)

    @property
    def structure(self) -> exports.JITCStructure | None:
        """The entries that `prepare_structure` stored, or None."""
        return self._structure

    def prepare_structure(self) -> Self:
        """An equal matrix that also holds its entries, as leaves.

        The sparse exports and `dt2t` then work where `prob` and `seed` are traced. Other weights
        keep the entries; `T` drops them.
        """
        return self._replace(_structure=self._entries(f"{type(self).__name__}.prepare_structure"))

    def tocsr(self) -> CSR:
        """The entries, each with its own weight; the columns of a row ascend."""
        entries = self._entries(f"{type(self).__name__}.tocsr")
        coefficients, unit = self._weights()
        weights = exports.weights_of(coefficients, entries.draws).astype(self.dtype)
        data = units.restore(jnp.broadcast_to(weights, entries.nnz), unit)
        options = {"shape": self.shape, "backend": self.backend, "buffers": self.buffers}
        return CSR((data, entries.indices, entries.indptr), check_structure=False, **options)  # type: ignore[arg-type]

    def tocsc(self) -> Any:
        return self.T.tocsr().T if self._structure is None else self.tocsr().tocsc()

    def tocoo(self) -> Any:
        return self.tocsr().tocoo()

    def dt2t(self, y_dim_arr: Any, w_dim_arr: Any = None) -> Any:
        """Each weight times y[row], in the order of `tocsr`. `w_dim_arr` is not used."""
        stored = self.tocsr()
        return stored.dt2t(y_dim_arr, stored.data)

    def dt2t_transposed(self, y_dim_arr: Any, w_dim_arr: Any = None) -> Any:
        """Each weight times y[column], in the order of `tocsr`. `w_dim_arr` is not used."""
        stored = self.tocsr()
        return stored.dt2t_transposed(y_dim_arr, stored.data)

    # What needs stored entries

    def __getitem__(self, index: Any) -> NoReturn:
        raise self._lacks("indexing; use tocsr() or todense() first")

    @classmethod
    def fromdense(cls, dense: Any = None, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperationError(
            f"{cls.__name__} is drawn from a seed and cannot hold a given matrix. Use CSR."
        )

    def update_on_pre(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperationError(
            f"{type(self).__name__} stores no weights for plasticity to change. Use tocsr() first."
        )

    update_on_post = update_on_pre

"""A matrix with a delay for each synapse."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.stored.application import Rule
from ranvier._matrices.stored.columns import Columns
from ranvier._matrices.stored.compressed import CSR
from ranvier._matrices.stored.fixed import FixedNumPerPre
from ranvier._matrices.stored.matrix import StoredMatrix
from ranvier._product import reorder
from ranvier._product.delays import check_delays
from ranvier._runtime import traced
from ranvier._runtime.arguments import (
    MAX_NEURONS,
    as_array,
    check_no_unit,
    check_weights,
    is_traced,
    weight_type,
    whole,
)
from ranvier._runtime.errors import DTypeError
from ranvier.simulation._state import state_class, static


def _rule(longest: int) -> str:
    return f"expected 1 to {longest} steps."


def _real_delays(where: str, delays: Any, shape: tuple[int, ...], longest: int) -> jax.Array:
    """Flat. `split` checks traced ones."""
    check_weights(where, "delays", delays, shape)
    xp: Any = jnp if is_traced(delays) else np
    flat = xp.broadcast_to(xp.ravel(delays), math.prod(shape))
    if xp is np and (bad := np.flatnonzero(~((flat >= 1) & (flat <= longest)))).size:
        raise ValueError(f"{where}: delays[{bad[0]}] is {flat[bad[0]]}; {_rule(longest)}")
    return as_array(flat)


@state_class
class DelayedMatrix:
    """A matrix with a delay for each synapse, for `Queue.send`. Make one with `from_edges`.

    Attributes:
        matrix: a `CSR` or `FixedNumPerPre`.
        delays: in steps, flat, in the order of the matrix's indices.
        max_delay: their limit. It is static, so that a short queue is always noticed.
    """

    matrix: Any
    delays: jax.Array
    max_delay: int = static()

    @classmethod
    def from_edges(
        cls,
        pre: Any,
        post: Any,
        weights: Any,
        delays: Any,
        *,
        shape: tuple[int, int] | None = None,
        max_delay: int | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> Self:
        """As `CSR.from_edges` and then `build`, with `delays` in the order of the edges."""
        where = "DelayedMatrix.from_edges"
        check_no_unit(where, "delays", delays)
        check_no_unit(where, "max_delay", max_delay)
        matrix = CSR.from_edges(pre, post, weights, shape=shape, columns=columns)
        order = reorder.sort_by_key(as_array(pre), matrix.shape[0])[1]
        given = Columns._of(where, {"delays": delays}, order.shape)
        given = jax.tree.map(as_array, given) if is_traced(order) else given
        if given.labels:
            raise DTypeError(f"{where}: delays holds text; expected steps.")
        return cls.build(matrix, given._taken(order)["delays"], max_delay=max_delay)

    @classmethod
    def build(cls, matrix: Any, delays: Any, *, max_delay: int | None = None) -> Self:
        """Gives a matrix its delays, in steps from 1.

        Args:
            delays: the name of one of the matrix's columns; an array in the order of its indices,
                which is not that of the edges that it was made from; or one for all.
            max_delay: by default the longest. With it, delays may be traced, and real numbers: a
                delay of 2.25 sends three quarters of the weight in 2 steps, and the rest in 3.
        """
        where = "DelayedMatrix.build"
        if isinstance(delays, str) and isinstance(matrix, StoredMatrix):
            matrix = matrix if isinstance(matrix, FixedNumPerPre) else matrix.tocsr()
            if delays in matrix._columns.labels:
                raise DTypeError(f"{where}: the column {delays!r} holds text; expected steps.")
            delays = matrix._columns[delays]
        if not isinstance(matrix, CSR | FixedNumPerPre):
            raise TypeError(
                f"{where}: matrix is a {type(matrix).__name__}; expected a CSR or FixedNumPerPre. "
                "Convert it with tocsr(), and list the delays in that order, or name a column."
            )
        check_no_unit(where, "delays", delays)
        shape, given = matrix.indices.shape, delays
        delays = as_array(delays) if is_traced(*jax.tree.leaves(delays)) else np.asarray(delays)
        is_real = jnp.issubdtype(delays.dtype, jnp.floating)
        if max_delay is None and is_traced(delays):
            raise ValueError(f"{where}: delays is traced, so max_delay must be given.")
        if max_delay is None and is_real and delays.size:
            raise DTypeError(
                f"{where}: delays has type {delays.dtype}, but must hold integers. Convert times "
                "with to_steps; or, for real numbers of steps, give max_delay."
            )
        limit = whole(
            where, "max_delay", MAX_NEURONS if max_delay is None else max_delay, 1, MAX_NEURONS
        )
        if is_real and max_delay is not None:
            return cls(matrix, _real_delays(where, delays, shape, limit), limit)
        delays = check_delays(
            where, delays.astype(int) if is_real else delays, shape, limit, _rule(limit)
        )
        if is_traced(delays):
            fits = (delays >= 1) & (delays <= min(limit, jnp.iinfo(delays.dtype).max))
            fits = traced.require(f"{where}: delays", delays, fits, _rule(limit))
            return cls(matrix, jnp.where(fits, delays, 0), limit)  # No kernel accepts 0.
        values = np.asarray(delays)
        longest = int(values.max(initial=1)) if max_delay is None else limit
        narrow = values.astype(np.min_scalar_type(longest), copy=False)
        is_kept = isinstance(given, jax.Array) and (given.shape, given.dtype) == (
            narrow.shape,
            narrow.dtype,
        )
        return cls(matrix, given if is_kept else as_array(narrow), longest)

    def astype(self, dtype: Any) -> Self:
        """The matrix with its weights converted to a floating-point type. The delays stay."""
        dtype = weight_type("DelayedMatrix.astype", dtype, floats_only=True)
        return dataclasses.replace(self, matrix=self.matrix.astype(dtype))

    def _parts(self) -> list[tuple[jax.Array, jax.Array | None]]:
        """Whole delays, and the share of each synapse that takes them, or None for all."""
        if not jnp.issubdtype(self.delays.dtype, jnp.floating):
            return [(self.delays, None)]
        delays, longest = self.delays, self.max_delay
        fits = (delays >= 1) & (delays <= longest)
        fits = traced.require("DelayedMatrix: delays", delays, fits, _rule(longest))
        # The longest delay takes its derivative from below, and any other whole one from above.
        early = jnp.clip(jnp.where(fits, delays, 1).astype(np.int32), 1, max(longest - 1, 1))
        late = traced.or_nan(fits, delays - early.astype(delays.dtype))
        late = late.reshape(self.matrix.indices.shape).astype(self.matrix.dtype)
        return [(early, 1 - late), (jnp.minimum(early + 1, longest), late)]

    def split(self) -> tuple[Self, ...]:
        """Matrices with whole delays that add up to this one: two if its delays are real."""

        def part(steps: jax.Array, share: jax.Array | None) -> Any:
            if share is None:
                return self
            matrix = self.matrix.apply(lambda weights: weights * share)
            return dataclasses.replace(self, matrix=matrix, delays=steps)

        return tuple(part(*pair) for pair in self._parts())

    def apply_on_pre(self, rule: Rule, pre_spike: Any, **values: Any) -> Any:
        """As `matrix.apply_on_pre`. The rule sees a spike when it is fired, whatever the delay."""
        return self.matrix.apply_on_pre(rule, pre_spike, **values)

    def apply_on_post(self, rule: Rule, post_spike: Any, **values: Any) -> Any:
        """As `matrix.apply_on_post`. The rule sees a spike when it is fired."""
        return self.matrix.apply_on_post(rule, post_spike, **values)

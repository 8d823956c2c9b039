"""From a user's rule and its pytrees to visits of a matrix's synapses."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import unwrap
from ranvier._matrices.events.unpacked import WeightedArray
from ranvier._product import checked, visit
from ranvier._product.plain import is_event
from ranvier._product.spec import Format, Operand, Reading
from ranvier._product.visit_derivatives import gain_of
from ranvier._product.visit_spec import STRUCTURE, Field, Side, Walk, trace_for_one
from ranvier._product.wiring import Wiring
from ranvier._runtime import backends
from ranvier._runtime.arguments import as_array
from ranvier._runtime.errors import ShapeError

Rule = Callable[[Any, Any, Any, Any], Any]


class Synapses(NamedTuple):
    """What a rule needs of a matrix."""

    wiring: Wiring
    is_flipped: bool = False  # Whether the wiring's rows are the postsynaptic neurons.
    backend: str | None = None


def _walk(synapses: Synapses, on_rows: bool) -> tuple[Walk, dict[str, Field], bool]:
    """The walk and its structure, and whether its rows are the wiring's columns."""
    backends.check(synapses.backend)
    wiring = synapses.wiring
    conn, backend = wiring.conn, synapses.backend
    if conn.format == Format.DENSE:
        rows, cols = (conn.rows, conn.cols) if on_rows else (conn.cols, conn.rows)
        walk = Walk(conn.format, rows, cols, conn.entries, False, not on_rows, backend=backend)
        return walk, {}, not on_rows
    conn, is_by_row = wiring.route(on_rows, Operand(None, Reading.EVENTS))
    if conn.format == Format.COORDINATE:
        conn, is_by_row = wiring.build(on_rows), True
    sizes = conn.rows, conn.cols, conn.entries
    walk = Walk(conn.format, *sizes, not is_by_row, is_shard=conn.whole[0] > 0, backend=backend)
    arrays = {name: Field(x) for name, x in conn.arrays().items() if name in STRUCTURE}
    return walk, arrays, is_by_row and not on_rows


class Application:
    """One call's rule, traced for one synapse, and its checked arrays.

    Attributes:
        amounts: the types of what the rule delivers, as a pytree.
    """

    def __init__(
        self,
        where: str,
        synapses: Synapses,
        rule: Rule,
        spikes: Any,
        trees: tuple[Any, Any, Any],
        params: Any,
        *,
        on_pre: bool,
        delivers: bool = False,
    ) -> None:
        if isinstance(spikes, WeightedArray):
            raise TypeError(
                f"{where}: a rule takes spikes, not graded events. Pass their values in "
                f"{'pre' if on_pre else 'post'}_vals too, and the spikes as a plain array."
            )
        self._where = where
        self._walk, self._structure, is_reversed = _walk(synapses, on_pre != synapses.is_flipped)
        pre, self._post = (Side.ROW, Side.COL)[:: -1 if is_reversed != synapses.is_flipped else 1]
        spiking = pre if on_pre else self._post
        size = self._walk.count(spiking)
        events = checked.check_operand(
            where, "the spikes", Operand(unwrap(spikes)), size, (1,), False
        )[0].value
        self._structure["events"] = Field(is_event(events))
        has_gain = delivers and jnp.issubdtype(events.dtype, jnp.floating)
        self._gains = [Field(gain_of(events), spiking, is_gain=True)] if has_gain else []
        self._tree = jax.tree.structure(trees[0])
        stored = checked.stored_shape(synapses.wiring.conn)
        self._state = self._fields("edge_state", trees[0], Side.SYNAPSE, stored)
        self._values = [
            field
            for name, tree, side in (
                ("pre_vals", trees[1], pre),
                ("post_vals", trees[2], self._post),
            )
            for field in self._fields(name, tree, side, (self._walk.count(side),))
        ]

        def of_one(*elements: Any) -> Any:
            edge, *ends = jax.tree.unflatten(jax.tree.structure(trees), elements)
            with jax.ensure_compile_time_eval():  # The rule may branch on a concrete parameter.
                made = rule(edge, ends[0], ends[1], params)
            if delivers and not (isinstance(made, tuple) and len(made) == 2):
                raise TypeError(
                    f"{where}: the rule returned {jax.tree.structure(made)}; expected a pair, of "
                    "the synapse's state and the amount that it delivers."
                )
            return made if delivers else (made, None)

        types = [jax.ShapeDtypeStruct(x.element, x.array.dtype) for x in self._state + self._values]
        self._closed, (new, self.amounts) = trace_for_one(of_one, types)
        self._check_state(new)

    def _fields(self, name: str, tree: Any, side: Side, leading: tuple[int, ...]) -> list[Field]:
        arrays = list(map(as_array, jax.tree.leaves(tree)))
        for array in arrays:
            if array.shape[: len(leading)] != leading:
                remedy = " Expand one value with jnp.full, or pass it in params."
                raise ShapeError(
                    f"{self._where}: {name} has an array of shape {array.shape}; expected "
                    f"({', '.join(map(str, leading))}, ...).{remedy if array.size == 1 else ''}"
                )
        return [Field(array, side, array.shape[len(leading) :]) for array in arrays]

    def _check_state(self, new: Any) -> None:
        tree: Any = jax.tree.structure(new)
        if tree != self._tree:
            raise TypeError(
                f"{self._where}: the rule returned {tree}; expected the structure of edge_state, "
                f"{self._tree}."
            )
        for after, before in zip(jax.tree.leaves(new), self._state, strict=True):
            if after.shape != before.element:
                raise ShapeError(
                    f"{self._where}: the rule turned shape {before.element} into {after.shape}."
                )

    def _evaluate(self, elements: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The leaves of the state and of the amounts."""
        closed = self._closed
        made = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *elements)
        made = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in made]
        return made[: len(self._state)], made[len(self._state) :]

    def _visit(
        self,
        sums: list[Field],
        finish: Callable[..., list[Any]],
        more: Sequence[Field] = (),
        changes_state: bool = True,
        **ring: Any,
    ) -> tuple[Any, list[Any]]:
        """`finish(amounts, *more)` gives the terms of `sums`."""
        count, read = len(self._state), len(self._state + self._values)

        def function(elements: Sequence[Any]) -> list[Any]:
            own = elements[len(sums) :]
            state, amounts = self._evaluate(own[:read])
            terms = finish(amounts, *own[read : read + len(more)])
            for gain in own[read + len(more) :]:
                terms = [
                    x.astype(y.dtype) * gain.astype(y.dtype)
                    for x, y in zip(terms, elements, strict=False)
                ]
            return [*terms, *(state if changes_state else own[:count])]

        walk = dataclasses.replace(self._walk, slots=len(sums[0].array)) if ring else self._walk
        arrays = self._structure | {name: Field(x) for name, x in ring.items()}
        fields = [*sums, *self._state, *self._values, *more, *self._gains]
        made = visit.run(walk, arrays, fields, function, len(sums) + count)
        return jax.tree.unflatten(self._tree, made[len(sums) :]), made[: len(sums)]

    def run(self) -> tuple[Any, Any]:
        """The new state, and each postsynaptic neuron's sum of the amounts."""
        types, tree = jax.tree.flatten(self.amounts)
        sums = []
        for x in types:
            dtype = x.dtype if jnp.issubdtype(x.dtype, jnp.inexact) else np.float32
            zeros = jnp.zeros((self._walk.count(self._post), *x.shape), dtype)
            sums.append(Field(zeros, self._post, x.shape))
        state, delivered = self._visit(sums, lambda amounts: amounts)
        return state, jax.tree.unflatten(tree, delivered)

    def run_into(
        self, ring: Any, step: Any, scale: float, parts: Sequence[tuple[Any, Any]]
    ) -> tuple[Any, Any]:
        """The new state, and `ring` with the one amount times `scale` added after its delay.

        Each of `parts` has whole delays, and the share that takes them, or None for all.
        """

        def scaled(amounts: list[Any], *shares: Any) -> list[Any]:
            amount = amounts[0] if scale == 1 else amounts[0] * scale
            return [amount * shares[0] if shares else amount]

        for k, (delays, share) in enumerate(parts, 1):
            sums = [Field(ring, Side.RING, ring.shape[2:])]
            more = [] if share is None else [Field(share, Side.SYNAPSE)]
            state, (ring,) = self._visit(
                sums, scaled, more, k == len(parts), delays=delays, step=step
            )
        return state, ring

"""One step of a backward pass, for the results that have a cotangent."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
from jax.interpreters import ad

from ranvier._fuse import flat
from ranvier._fuse.flat import Var
from ranvier._fuse.linearized import Linearized

_PRODUCTS = ("ranvier_product", "dot_general")
_SUMS_AND_SHAPES = ("add", "add_any", "reshape", "squeeze", "transpose", "convert_element_type")


class BackwardStep:
    """Cotangents are held in dicts, by the number of their result or argument.

    The gradient by a step's spikes is a dense product, which the step before multiplies by the
    surrogate's derivative. That is often zero. So the product is *put off* until that step, where
    the compiler sees both: the pass carries the product's operand, and not its result.
    """

    def __init__(self, step: Linearized, given: Collection[int]) -> None:
        count, first = len(step.carries), len(step.constants)
        live = sorted(given)
        while True:
            reached = flat.ancestors(step.result_tangents[k] for k in live)
            own = {k: var for k, var in step.tangents.items() if var in reached and k >= first}
            also = {k - first for k in own if k - first < count} & step.result_tangents.keys()
            if also <= set(live):
                break
            live = sorted({*live, *also})
        results = {k: step.result_tangents[k] for k in live}
        self.summed = step.constant_tangents(list(results.values()))
        used = flat.ancestors(results.values(), self.summed)
        self.residuals = [x for x in step.residuals(list(results.values())) if x in used]
        carries = {
            k: step.tangents[first + k] for k in range(count) if k in live or first + k in own
        }
        slices = {k: var for k, var in own.items() if k >= first + count}

        def pull_back(residuals: Any, of_carries: Any, of_outputs: Any) -> Any:
            cotangents = {k: (of_carries if k < count else of_outputs)[k] for k in live}
            known = flat.assign(self.residuals, residuals)
            return flat.transpose(results, (self.summed, carries, slices), known, cotangents)

        outputs = {k: var for k, var in results.items() if k >= count}
        self._inputs, self._results, ops = flat.trace(
            pull_back, *flat.avals_of((self.residuals, carries, outputs))
        )
        pairs = list(zip(self._inputs[0], self.residuals, strict=True))
        self._constants = {own: x for own, x in pairs if x not in step.varying}
        changing = set(jax.tree.leaves(self._inputs)) - self._constants.keys()
        self._varying = flat.descendants(ops, changing)
        self._uses = collections.Counter([x for op in ops for x in op.inputs])
        self._uses.update(jax.tree.leaves(self._results))
        # For each carry, what its cotangent will be computed from.
        self.pending = {k: self._put_off(x) or [x] for k, x in self._results[1].items()}

    def _put_off(self, var: Var) -> list[Var]:
        """If `var` is a sum with a product by a constant matrix: its other terms and operands."""
        op = var.maker
        if op is None or self._uses[var] > 1:
            return []
        operands = [x for x in op.inputs if x in self._varying]
        if op.name in _PRODUCTS:
            return operands if len(operands) == 1 and operands[0].nbytes <= 8 * var.nbytes else []
        found = [self._put_off(x) for x in operands] if op.name in _SUMS_AND_SHAPES else []
        if not any(found):
            return []
        return [leaf for x, own in zip(operands, found, strict=True) for leaf in own or [x]]

    def is_put_off(self, k: int) -> bool:
        return self.pending[k] != [self._results[1][k]]

    def start(self, given: Mapping[int, Any]) -> dict[int, list[Any]]:
        """The first values of `pending`."""
        return {
            k: [given[k]] if k in given and not self.is_put_off(k) else list(map(zeros, own))
            for k, own in self.pending.items()
        }

    def of_carries(self, pending: Any, constants: Mapping[Var, Any]) -> dict[int, Any]:
        """The cotangents that `pending` stands for. `constants` has the step's own."""
        known = flat.assign(
            list(self._constants), flat.evaluate(list(self._constants.values()), constants)
        )
        return {
            k: flat.evaluate(var, known | flat.assign(self.pending[k], pending[k]))
            for k, var in self._results[1].items()
        }

    def __call__(
        self, residuals: Sequence[Any], of_carries: Any, of_outputs: Any
    ) -> tuple[list[Any], Any, dict[int, Any]]:
        """The terms of `summed`, the next values of `pending`, and the slices' cotangents."""
        known = flat.assign(self._inputs, (residuals, of_carries, of_outputs))
        return flat.evaluate((self._results[0], self.pending, self._results[2]), known)


def zeros(var: Var) -> Any:
    return ad.zeros_like_aval(var.aval)

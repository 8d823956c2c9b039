"""Chooses what a forward pass stores of each step for its backward pass.

Elementwise work is cheaper to do again than to store, so the backward pass gets the fewest bytes
from which it can work out what it needs without repeating a product or a reduction.
"""

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any

from ranvier._fuse import flat
from ranvier._fuse.flat import Var
from ranvier._fuse.linearized import Linearized
from ranvier._fuse.rules import RULES

_COSTLY = (
    *("dot_general", "reduce_", "arg", "scatter", "dynamic_update", "threefry", "optimization"),
    *("conv_", "select_and", "sort", "top_k", "cum", "tridiagonal", "ffi_call", "erf_inv"),
)


def _is_cheap(var: Var) -> bool:
    return bool(var.maker and var.maker.name in RULES and not var.maker.name.startswith(_COSTLY))


def _minimum_cut(room: dict[Any, dict[Any, float]]) -> set[Any]:
    """The nodes on the side of "sink", of the least cut from "source" that lies nearest to it."""
    while True:
        towards: dict[Any, Any] = {"sink": None}
        waiting = collections.deque(towards)
        while waiting and "source" not in towards:
            node = waiting.popleft()
            more = [other for other in room[node] if other not in towards and room[other][node] > 0]
            towards |= dict.fromkeys(more, node)
            waiting += more
        if "source" not in towards:
            return set(towards)
        path, node = [], "source"
        while node != "sink":
            path.append((node, node := towards[node]))
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow


class Residuals:
    """A carry of spikes that is made of bools alone is stored as those: it is *packed*.

    Each of `before` stands for the value that its key had in the step before. Where a step stores
    that, the backward pass knows the key's value from the step that it did last.
    """

    def __init__(self, step: Linearized) -> None:
        self._step = step
        self._packs = {
            carry: bools
            for carry, after in zip(step.carries, step.next, strict=True)
            if (bools := self._bools_under(after)) and sum(x.nbytes for x in bools) < carry.nbytes
        }
        needed = step.residuals(list(step.result_tangents.values()))
        first_choice = self._choose(needed, ())
        carries = [x for x in step.carries if x in first_choice]
        self.packed = [x for x in carries if x in self._packs]
        self.bools = list(dict.fromkeys(x for carry in self.packed for x in self._packs[carry]))
        self.before = {x: Var(x.aval) for x in self.bools}
        plain = [x for x in carries if x not in self._packs]
        pairs = zip(step.next, step.carries, strict=True)
        known = self.before | {after: x for after, x in pairs if x in plain}
        others = self._choose(needed, {*carries, *known})
        self.stored = [*self.before.values(), *plain, *others]
        used = flat.ancestors(needed, {*carries, *known, *others})
        # The backward pass carries these, and replaces each by what the step stored.
        self.carried = {x: own for x, own in known.items() if x in used and x in step.varying}

    def _bools_under(self, var: Var) -> list[Var] | None:
        """The bools that `var` follows from, with nothing else that varies."""
        bools: dict[Var, None] = {}
        seen: set[Var] = set()
        waiting = [var]
        while waiting:
            if (x := waiting.pop()) in seen or x not in self._step.varying:
                continue
            seen.add(x)
            if x.aval.dtype == bool:
                bools[x] = None
            elif x.maker and _is_cheap(x):
                waiting += x.maker.inputs
            else:
                return None
        return list(bools)

    def _choose(self, needed: Sequence[Var], known: Collection[Var]) -> list[Var]:
        """Each variable is an edge, from its inputs' side to its users', as wide as its bytes."""
        room: dict[Any, dict[Any, float]] = collections.defaultdict(dict)
        free = {*known, *self._step.slices}

        def link(a: Any, b: Any, width: float = math.inf) -> None:
            room[a][b] = width
            room[b].setdefault(a, 0)

        seen: dict[Var, None] = {}
        waiting: list[tuple[Var, Any]] = [(var, "sink") for var in needed]
        while waiting:
            var, user = waiting.pop()
            if var in free or var not in self._step.varying:
                continue
            link((var, "out"), user)
            if var in seen:
                continue
            seen[var] = None
            link((var, "in"), (var, "out"), sum(x.nbytes for x in self._packs.get(var, [var])))
            if var.maker and _is_cheap(var):
                waiting += [(x, (var, "in")) for x in var.maker.inputs]
            else:
                link("source", (var, "in"))
        side = _minimum_cut(room)
        return [var for var in seen if (var, "out") in side and (var, "in") not in side]

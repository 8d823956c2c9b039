"""A loop's step with its derivative, as JAX linearises it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._fuse import flat
from ranvier._fuse.flat import Var
from ranvier._fuse.loop import Loop
from ranvier._fuse.replay import replay
from ranvier._fuse.roles import Role, by_role
from ranvier._fuse.rules import RULES
from ranvier._runtime.trials import of_some


def _transposes_with_effects(op: flat.Op, linear: set[Var]) -> bool:
    tangents = [x for x in dict.fromkeys(op.inputs) if x in linear]
    others = [x for x in op.inputs if x not in linear]
    outputs = [x for x in op.outputs if x.aval.dtype != jax.dtypes.float0]

    def pull_back(values: Any, cotangents: Any) -> Any:
        return flat.transpose(outputs, tangents, flat.assign(others, values), cotangents)

    if not tangents:
        return False
    try:
        return bool(jax.make_jaxpr(pull_back)(*flat.avals_of((others, outputs))).effects)
    except Exception:  # Forward mode needs no transpose, and reverse mode will say why it has none.
        return False


class Linearized:
    """Arguments and results are numbered as the loop's. One that has a tangent is *moving*."""

    def __init__(self, loop: Loop, moving: Sequence[int]) -> None:
        carries = [k for k, role in enumerate(loop.roles) if role == Role.CARRY]
        # A carry moves if its first value does, or any later one.
        while True:
            self._trace(loop, moving)
            also = {carries[k] for k in self.result_tangents if k < len(carries)} - set(moving)
            if not also:
                break
            moving = sorted({*moving, *also})
        self.constants, self.carries, self.slices = by_role(loop.roles, self.args)
        self.next, self.outputs = self.results[: len(carries)], self.results[len(carries) :]
        changing = [k for k, role in enumerate(loop.roles) if role != Role.CONSTANT]
        sources = [x for k in changing for x in (self.args[k], self.tangents.get(k)) if x]
        # A `custom_vjp` need not be linear, as when it clips, so each step transposes its own.
        opaque = [op for op in self.ops if op.name not in (*RULES, "ranvier_product")]
        sources += [x for op in opaque for x in op.outputs if x in self.linear]
        # All that may differ between steps.
        self.varying = flat.descendants(self.ops, sources)
        # No value depends on a callback in a custom derivative, so both passes would leave it out.
        self.has_effects = any(op.equation.effects for op in self.ops) or any(
            _transposes_with_effects(op, self.linear) for op in opaque
        )

    def _trace(self, loop: Loop, moving: Sequence[int]) -> None:
        floats = [k for k, x in enumerate(loop.results) if jnp.issubdtype(x.dtype, jnp.inexact)]

        def step(*args: Any) -> list[Any]:
            return replay(loop.step, getattr(loop.step, "consts", ()), args, lambda *_: None)

        def both(args: list[Any], tangents: dict[int, Any]) -> Any:
            moved = (args[k] for k in moving)
            results, linear = jax.linearize(of_some(step, args, moving), *moved)
            each = linear(*(tangents[k] for k in moving))
            return results, {k: each[k] for k in floats}

        avals = [var.aval for var in getattr(loop.step, "jaxpr", loop.step).invars]
        inputs, outputs, self.ops = flat.trace(
            both, avals, {k: avals[k].to_tangent_aval() for k in moving}
        )
        self.args: list[Var] = inputs[0]
        self.tangents: dict[int, Var] = inputs[1]
        self.results: list[Var] = outputs[0]
        self.linear = flat.descendants(self.ops, self.tangents.values())
        self.result_tangents = {k: var for k, var in outputs[1].items() if var in self.linear}

    def residuals(self, tangents: Sequence[Var]) -> list[Var]:
        """The values of the step that those tangents are computed with."""
        used = flat.ancestors(tangents) & self.linear
        ops = [op for op in self.ops if not used.isdisjoint(op.outputs)]
        return list(dict.fromkeys(x for op in ops for x in op.inputs if x not in self.linear))

    def constant_tangents(self, tangents: Sequence[Var]) -> list[Var]:
        """The last tangents on the way to those that are the same in every step.

        Their cotangents are summed over the steps. So whatever a step does to its weights before it
        uses them, such as masking them, is transposed once and not in every step.
        """
        used = flat.ancestors(tangents) & self.linear & self.varying
        read = [x for op in self.ops if not used.isdisjoint(op.outputs) for x in op.inputs]
        found = (x for x in (*read, *tangents) if x in self.linear and x not in self.varying)
        return list(dict.fromkeys(found))

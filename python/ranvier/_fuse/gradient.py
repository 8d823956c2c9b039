"""The forward and the backward pass of a loop, each a fused loop itself.

If what the backward pass needs of all steps is large, the forward pass keeps only the state at the
start of each *chunk* of steps. The backward pass then runs each chunk forward again.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._fuse import flat
from ranvier._fuse.backward import BackwardStep, zeros
from ranvier._fuse.chunks import even_length, over_chunks
from ranvier._fuse.linearized import Linearized
from ranvier._fuse.loop import Loop, call_fused
from ranvier._fuse.lowering import check_room
from ranvier._fuse.residuals import Residuals
from ranvier._fuse.roles import by_role
from ranvier._runtime.memory import bytes_of

# The most bytes that a forward pass stores for its steps, and the least for a chunk. Recomputing
# costs one more forward pass, and each chunk two calls.
MOST_STORED = 192 << 20
LEAST_CHUNK = 32 << 20


def _chunk_length(steps: int, stored: int, state: int) -> int:
    if steps * stored <= MOST_STORED:
        return steps
    # The square root makes the chunks' first states as large as one chunk's residuals.
    return even_length(steps, max(math.isqrt(steps * state // stored), LEAST_CHUNK // stored))


class Gradient:
    def __init__(self, loop: Loop, moving: Sequence[int]) -> None:
        self.loop, self.moving = loop, moving
        self.step = Linearized(loop, moving)
        self.forward = jax.jit(self._forward)
        self.backward = jax.jit(self._backward)

    @functools.cached_property
    def _kept(self) -> Residuals:
        return Residuals(self.step)

    @functools.cached_property
    def _chunk(self) -> int:
        stored, state = (
            sum(x.nbytes for x in own) for own in (self._kept.stored, self.step.carries)
        )
        size = _chunk_length(steps := self.loop.length, stored, state)
        check_room(size * stored + steps // size * state)
        return size

    def _scan(self, step: Callable[..., Any], init: Any, xs: Any, steps: int, reverse: bool) -> Any:
        options = {"length": steps, "reverse": reverse, "unroll": self.loop.unroll}
        scan = functools.partial(jax.lax.scan, step, **options)
        return call_fused(scan, (init, xs), self.loop.mode_of_derivatives, is_derivative=True)

    def _store(self, constants: Any, init: Any, xs: Any, steps: int) -> tuple[Any, Any, Any]:
        """The last carry, the outputs, and what `_unwind` takes."""
        own, kept = self.step, self._kept

        def step(state: Any, x: Any) -> Any:
            inputs = own.constants, own.carries, list(kept.before.values()), own.slices
            known = flat.assign(inputs, (constants, *state, x))
            return flat.evaluate(((own.next, kept.bools), (own.outputs, kept.stored)), known)

        state = list(init), list(map(zeros, kept.bools))
        last, (ys, stored) = self._scan(step, state, list(xs), steps, self.loop.reverse)
        after = flat.assign((own.next, kept.bools), last)
        return last[0], ys, (stored, [after[x] for x in kept.carried])

    def _forward(self, args: Sequence[Any]) -> tuple[list[Any], Any]:
        """The loop's results, and what the backward pass takes."""
        constants, init, xs = by_role(self.loop.roles, args)
        steps = self.loop.length
        if self._chunk == steps:
            last, ys, kept = self._store(constants, init, xs, steps)
            return [*last, *ys], kept

        def run(carry: Any, xs: Any, _: None, steps: int) -> Any:
            return *self._store(constants, carry, xs, steps)[:2], carry

        last, ys, starts = over_chunks(
            run, init, xs, (None, None), steps, self._chunk, self.loop.reverse
        )
        return [*last, *ys], starts

    def _unwind(
        self, back: BackwardStep, given: Any, state: Any, inputs: Any, kept: Any, steps: int
    ) -> tuple[Any, Any]:
        """Goes back through some steps. Gives the new state, and the slices' cotangents."""
        own, residuals = self.step, self._kept
        constants, init, xs, of_outputs = inputs
        fixed = flat.assign(own.constants, constants)

        def step(carry: Any, sliced: Any) -> Any:
            (sums, pending, has_begun), carried = carry
            x, of_outputs, stored, is_first = sliced
            known = fixed | flat.assign((own.slices, residuals.stored), (x, stored))
            before = {var: known[earlier] for var, earlier in residuals.before.items()}
            for var, after, first in zip(own.carries, own.next, init, strict=True):
                if var in residuals.packed:
                    unpacked = flat.evaluate(after, fixed | before)
                    known[var] = jax.lax.select(is_first, first, unpacked)
            of_carries = back.of_carries(pending, fixed)
            for k in filter(back.is_put_off, pending):
                first = given[k] if k in given else jnp.zeros_like(of_carries[k])
                of_carries[k] = jax.lax.select(has_begun, of_carries[k], first)
            values = flat.evaluate(
                back.residuals, flat.assign(list(residuals.carried), carried) | known
            )
            terms, pending, of_slices = back(values, of_carries, of_outputs)
            state = list(map(jax.lax.add, sums, terms)), pending, jnp.bool_(True)
            return (state, [known[var] for var in residuals.carried.values()]), of_slices

        is_first = jnp.arange(steps) == (steps - 1 if self.loop.reverse else 0)
        sliced = xs, of_outputs, kept[0], is_first
        (state, _), of_slices = self._scan(
            step, (state, kept[1]), sliced, steps, not self.loop.reverse
        )
        return state, of_slices

    def _backward(self, args: Sequence[Any], kept: Any, cotangents: Mapping[int, Any]) -> Any:
        """From the cotangents of some results to those of some moving arguments."""
        own, steps = self.step, self.loop.length
        constants, init, xs = by_role(self.loop.roles, args)
        check_room(bytes_of((args, kept, cotangents)))
        back = BackwardStep(own, cotangents.keys())
        given = {k: x for k, x in cotangents.items() if k < len(init)}
        of_outputs = {k: x for k, x in cotangents.items() if k >= len(init)}
        state = list(map(zeros, back.summed)), back.start(given), jnp.bool_(False)

        def run(state: Any, sliced: Any, first: Any, steps: int) -> Any:
            stored = self._store(constants, first, sliced[0], steps)[2]
            return *self._unwind(
                back, given, state, (constants, first, *sliced), stored, steps
            ), None

        if self._chunk == steps:
            inputs = constants, init, xs, of_outputs
            state, of_slices = self._unwind(back, given, state, inputs, kept, steps)
        else:
            state, of_slices, _ = over_chunks(
                run, state, (xs, of_outputs), kept, steps, self._chunk, not self.loop.reverse
            )
        fixed = flat.assign(own.constants, constants)
        weights = {k: var for k, var in own.tangents.items() if k < len(constants)}
        found = flat.transpose(back.summed, weights, fixed, state[0]) if back.summed else {}
        found |= {len(constants) + k: x for k, x in back.of_carries(state[1], fixed).items()}
        return {
            k: x if jax.typeof(args[k]).weak_type else x.astype(x.dtype)
            for k, x in (found | of_slices).items()
            if k in self.moving
        }

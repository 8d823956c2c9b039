"""Callbacks without results, such as progress bars and `jax.debug.print`.

The step only notes their operands. The loop runs in chunks, each one native call, and after each
a `lax.scan` over the notes makes the calls, in their order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._fuse.chunks import even_length, over_chunks
from ranvier._fuse.replay import nested_equations, rebind, replay
from ranvier._fuse.roles import by_role, roles_of
from ranvier._fuse.sources import blame
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier._runtime.jax_private import jaxprs_in_params
from ranvier._runtime.memory import bytes_of

_CALLBACKS = ("debug_callback", "debug_print", "io_callback")
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr"}

# About how long a chunk runs, and the most bytes that it notes.
_CHUNK_SECONDS = 0.5
_CHUNK_BYTES = 16 << 20
# A branch without results is left whole to the second loop, if it reads no more bytes than this.
_SMALL_BRANCH = 256


def _is_callback(equation: Any) -> bool:
    return equation.primitive.name in _CALLBACKS and not equation.outvars


def are_in(closed: Any) -> bool:
    return bool(closed.effects) and any(map(_is_callback, nested_equations(closed)))


def _holds_any(equation: Any) -> bool:
    inner = jaxprs_in_params(equation.params) if equation.effects else ()
    return _is_callback(equation) or any(map(are_in, inner))


def _is_noted_whole(equation: Any) -> bool:
    is_small = bytes_of([x.aval for x in equation.invars]) <= _SMALL_BRANCH
    return not equation.outvars and (is_small or _is_callback(equation))


def _note_branch(branches: Sequence[Any], index: Any, *operands: Any) -> tuple[Any, Any]:
    shapes = [jax.eval_shape(functools.partial(_note, x), operands)[1] for x in branches]

    def case(chosen: int, operands: Sequence[Any]) -> Any:
        notes = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        results, notes[chosen] = _note(branches[chosen], operands)
        return results, notes

    cases = [functools.partial(case, k) for k in range(len(branches))]
    results, notes = jax.lax.switch(index, cases, operands)
    return results, (index, notes)


def _noting_step(body: Any, constants: Sequence[Any]) -> Callable[..., Any]:
    def step(carry: Any, x: Any) -> Any:
        results, notes = _note(body, [*constants, *carry, *x])
        return results[: len(carry)], (results[len(carry) :], notes)

    return step


def _note(closed: Any, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The results, and a note for each equation that holds callbacks."""
    notes: list[Any] = []

    def note(equation: Any, operands: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        if not _holds_any(equation):
            return None
        results: list[Any]
        if _is_noted_whole(equation):
            results, own = [], jax.lax.stop_gradient(operands)
        elif name in _CALLS:
            results, own = _note(params[_CALLS[name]], operands)
        elif name == "cond":
            results, own = _note_branch(params["branches"], *operands)
        elif name == "scan":
            constants, init, xs = by_role(roles_of(equation), operands)
            step = _noting_step(params["jaxpr"], constants)
            last, (ys, own) = jax.lax.scan(step, init, xs, params["length"], params["reverse"])
            results = [*last, *ys]
        else:
            raise UnsupportedOperationError(
                f"fused_scan cannot fuse {blame([equation], 'with a callback inside')}."
            )
        notes.append(own)
        return results

    return replay(closed, closed.consts, args, note), notes


def _call_each_step(body: Any, notes: Any, steps: int, reverse: bool) -> None:
    def step(_: None, own: Any) -> tuple[None, None]:
        _call(body, own)
        return None, None

    jax.lax.scan(step, None, notes, steps, reverse)


def _call(closed: Any, notes: Sequence[Any]) -> None:
    for equation, own in zip(filter(_holds_any, closed.eqns), notes, strict=True):
        name, params = equation.primitive.name, equation.params
        if _is_noted_whole(equation):
            rebind(equation, own)
        elif name in _CALLS:
            _call(params[_CALLS[name]], own)
        elif name == "cond":
            pairs = zip(params["branches"], own[1], strict=True)
            jax.lax.switch(own[0], [functools.partial(_call, *pair) for pair in pairs])
        else:
            _call_each_step(params["jaxpr"], own, params["length"], params["reverse"])


def quiet_scan(loop: Any, steps: int) -> Callable[..., Any]:
    """`scan(constants, init, xs)`, which gives the last carry, the outputs and the notes."""

    def scan(constants: Any, init: Any, xs: Any) -> Any:
        step = _noting_step(loop.step, constants)
        last, (ys, notes) = jax.lax.scan(step, init, xs, steps, loop.reverse, loop.unroll)
        return last, ys, notes

    return scan


def between_chunks(
    loop: Any, args: Sequence[Any], quiet: Any, step_seconds: float, fused: Callable[..., Any]
) -> list[Any]:
    """`quiet` is the loop of `quiet_scan`, and `fused(function, args)` fuses such a scan."""
    constants, init, xs = by_role(loop.roles, args)
    noted = bytes_of(quiet.results[len(loop.results) :]) // max(loop.length, 1)
    best = min(int(_CHUNK_SECONDS / step_seconds), _CHUNK_BYTES // max(noted, 1))

    def run(carry: Any, xs: Any, _: None, steps: int) -> Any:
        last, ys, notes = fused(quiet_scan(loop, steps), (constants, carry, xs))
        _call_each_step(loop.step, notes, steps, loop.reverse)
        return last, ys, None

    if (size := even_length(loop.length, best)) >= loop.length:
        last, ys, _ = run(init, xs, None, loop.length)
    else:
        last, ys, _ = over_chunks(run, init, xs, (None, None), loop.length, size, loop.reverse)
    return [*last, *ys]

"""A fused loop under `vmap`. As in JAX, a result that all trials share stays unbatched."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import batching
from jax.interpreters import partial_eval as pe

from ranvier._fuse import costs
from ranvier._fuse.loop import Loop, call_fused, loop_p, trace
from ranvier._fuse.replay import nested_equations, replay
from ranvier._fuse.roles import by_role, roles_of
from ranvier._runtime import trials


def map_apart(function: Callable[..., Any], axes: Sequence[Any], *args: Any) -> tuple[Any, Any]:
    """`vmap`. Gives the results that differ between trials, and the shared, each by position."""

    def apart(*args: Any) -> Any:
        results = dict(enumerate(function(*args)))
        own = {k: y for k, y in results.items() if getattr(y, "batch_dim", None) is not None}
        return own, {k: y for k, y in results.items() if k not in own}

    return jax.vmap(apart, tuple(axes), (0, None))(*args)


def joined(own: dict[int, Any], shared: dict[int, Any]) -> tuple[list[Any], list[int | None]]:
    """What a batching rule gives."""
    results = sorted((own | shared).items())
    return [y for _, y in results], [None if k in shared else 0 for k, _ in results]


def _as_our_scan(equation: Any, operands: list[Any]) -> list[Any] | None:
    """`ranvier.fuse` leaves a `scan` alone only if its step is not the user's."""
    if equation.primitive.name != "scan":
        return None
    params, (constants, init, xs) = equation.params, by_role(roles_of(equation), operands)

    def step(carry: Any, x: Any) -> Any:
        body = params["jaxpr"]
        results = replay(body, body.consts, [*constants, *carry, *x], lambda *_: None)
        return results[: len(init)], results[len(init) :]

    last, ys = jax.lax.scan(step, list(init), list(xs), params["length"], params["reverse"])
    return [*last, *ys]


def _shared_results(loop: Loop, args: Sequence[Any], axes: Sequence[Any]) -> dict[int, Any]:
    """From a loop of their own, which every device runs. XLA is as fast at a counter or a key."""
    shared = jax.eval_shape(functools.partial(map_apart, loop.as_scan, axes), *args)[1]
    types = [x.aval for x in loop.equation.invars]
    closed, _ = trace(loop.as_scan, *types)
    jaxpr, needed = pe.dce_jaxpr(closed.jaxpr, [k in shared for k in range(len(loop.results))])
    if not shared or any(axis is not None for axis in itertools.compress(axes, needed)):
        return {}
    given = list(itertools.compress(args, needed))

    def scan(*given: Any) -> list[Any]:
        return replay(jaxpr, closed.consts, given, _as_our_scan)

    steps = [x.params["jaxpr"] for x in jaxpr.eqns if x.primitive.name == "scan"]
    sizes = (y.aval.size for step in steps for x in nested_equations(step) for y in x.outvars)
    if max(sizes, default=0) < costs.LEAST_ELEMENTS:
        return dict(zip(shared, scan(*given), strict=True))
    return dict(zip(shared, call_fused(scan, given, loop.mode, loop.is_derivative), strict=True))


def _batch(args: Sequence[Any], axes: Sequence[Any], *, loop: Loop) -> tuple[Any, Any]:
    fused = functools.partial(call_fused, mode=loop.mode, is_derivative=loop.is_derivative)
    if loop.mode.unasked_at or jax.device_count() == 1:
        return joined(*fused(functools.partial(map_apart, loop.as_scan, axes), args))

    def mapped(*args: Any) -> Any:
        return fused(jax.vmap(loop.as_scan, tuple(axes)), args)

    dims = map(trials.mapped_along, (axes, [0] * len(loop.results)))
    results = trials.split(mapped, args, *dims, name=loop.name, is_loop=True)
    return joined(dict(enumerate(results)), _shared_results(loop, args, axes))


batching.primitive_batchers[loop_p] = _batch

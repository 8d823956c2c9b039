"""Moves a loop's checks of traced values to its end, where devices that share its trials all raise.

Inside the loop, only the device with the bad trial would, and the others would wait for it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._fuse.replay import nested_equations, replay
from ranvier._fuse.roles import by_role
from ranvier._runtime import traced
from ranvier._runtime.errors import UnsupportedOperationError


def _checks(closed: Any) -> Iterator[Any]:
    for equation in closed.eqns:
        if equation.primitive is traced.check_p:
            yield equation
        elif equation.primitive.name == "jit":
            yield from _checks(equation.params["jaxpr"])


def must_wait(loop: Any) -> bool:
    """Which arrays XLA shards is not known yet. Only a CPU raises at all."""
    may_be_shared = jax.device_count() > 1 and not jax.sharding.get_abstract_mesh().manual_axes
    if not may_be_shared or jax.default_backend() != "cpu":
        return False
    movable = len(list(_checks(loop.step)))
    if sum(x.primitive is traced.check_p for x in nested_equations(loop.step)) > movable:
        raise UnsupportedOperationError(
            "With several CPU devices, fused_scan cannot fuse the check of a traced delay, rate or "
            "index inside a branch or an inner loop."
        )
    return movable > 0


def _first_note(values: Any) -> tuple[Any, Any]:
    """It has an element for each row of a matrix, since the rows may be trials on other devices.

    It is never a scalar, which would have no mesh for vmap to shard it over.
    """
    rows, axes = (values.shape[0], values.sharding.spec[0]) if values.ndim > 1 else (1, None)
    sharding = values.sharding.update(spec=jax.P(axes)) if axes else None
    dtype = traced.reported_type(values.dtype)
    return jnp.ones(rows, bool, out_sharding=sharding), jnp.zeros(
        rows, dtype, out_sharding=sharding
    )


def _noting(step: Any, args: Sequence[Any], notes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The step's results; and for each check, whether it has always passed, or else a bad value."""
    after: list[Any] = []

    def note(equation: Any, operands: list[Any]) -> Any:
        if equation.primitive is traced.check_p:
            (was_good, value), (is_good, values) = notes[len(after)], operands
            rows = [x if jnp.ndim(x) > 1 else jnp.expand_dims(x, 0) for x in (is_good, values)]
            value = jnp.where(was_good, jax.vmap(traced.worst)(*rows), value)
            after.append((was_good & jax.vmap(jnp.all)(rows[0]), value))
            return [is_good]
        if equation.primitive.name == "jit" and any(_checks(inner := equation.params["jaxpr"])):
            return replay(inner, inner.consts, operands, note)
        return None

    return replay(step, step.consts, args, note), after


def after_the_loop(loop: Any, args: Sequence[Any], call_fused: Callable[..., Any]) -> list[Any]:
    checks = list(_checks(loop.step))

    def scan(*args: Any) -> Any:
        consts, init, xs = by_role(loop.roles, args)

        def step(carry: Any, x: Any) -> Any:
            results, notes = _noting(loop.step, [*consts, *carry[0], *x], carry[1])
            return (results[: len(init)], notes), results[len(init) :]

        notes = [_first_note(check.invars[1].aval) for check in checks]
        return jax.lax.scan(step, (init, notes), xs, loop.length, loop.reverse, loop.unroll)

    (carry, notes), ys = call_fused(scan, args, loop.mode, loop.is_derivative)
    verdicts = [
        traced.require(
            check.params["name"], traced.worst(*note), note[0].all(), check.params["rule"]
        )
        for check, note in zip(checks, notes, strict=True)
    ]
    return traced.void_unless(verdicts, [*carry, *ys])

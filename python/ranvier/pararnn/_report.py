"""Keeps a failed solution from passing as an answer, eagerly and under every transformation."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import native
from ranvier._runtime.errors import MathError
from ranvier.pararnn import _engine
from ranvier.pararnn._engine import Array


class ConvergenceError(MathError, RuntimeError):
    """Newton's method did not reach the recurrence's solution."""


def in_shards() -> bool:
    """Whether an error would leave other devices waiting at their next collective."""
    mesh = jax.sharding.get_abstract_mesh()
    return bool(mesh.manual_axes) and mesh.size > 1


def _complain(faults: Any, *, message: str, error: type[Exception] | None) -> Any:
    """Raises `error`, or else warns, unless all faults are zero."""
    values = np.asarray(faults)
    for sequence in np.flatnonzero(values)[:1]:
        message = f"{message} Sequence {sequence} is off by {values[sequence]:g}."
        if error is not None:
            raise error(message)
        warnings.warn(f"A shard's result is NaN. {message}", RuntimeWarning, stacklevel=2)
    return faults


def _trace(
    platform: str | None, faults: Array, *, message: str, error: type[Exception] | None
) -> list[Array]:
    like = jax.ShapeDtypeStruct(faults.shape, faults.dtype)
    if platform == "cpu":
        call = native.ffi_call("cpu", "require", like)
        return [call(faults, message=message, action="raise" if error else "print")]
    # A callback runs on one device only, so with several it must not raise.
    error = error if jax.device_count() == 1 else None
    complain = functools.partial(_complain, message=message, error=error)
    report = functools.partial(jax.pure_callback, complain, like)
    return [jax.lax.cond((faults == 0).all(), lambda same: same, report, faults)]


require_p = _engine.primitive("ranvier_require", lambda faults, **_: [faults], _trace)
require_p.def_impl(lambda faults, **params: [_complain(faults, **params)])


def vouch(
    states: Array,
    sizes: Array,
    limit: float,
    message: str | None,
    error: type[Exception] | None = ConvergenceError,
) -> Array:
    """`states`, and their gradient, with NaN for each sequence whose size is beyond the limit.

    With a message, such a sequence is also reported: by `error` where that is safe.
    """
    sizes = jax.lax.stop_gradient(sizes)
    faults = jnp.where(sizes <= limit, 0, jnp.maximum(sizes, 1e-37)).astype(np.float32)
    if message is not None:
        (faults,) = require_p.bind(faults, message=message, error=None if in_shards() else error)
    factors = jnp.where(faults == 0, 1, np.nan).astype(states.dtype)
    return states * factors.reshape(-1, *[1] * (states.ndim - 1))

"""Whether a traced cell's derivative by its state says how its values change.

Newton's method measures its error through that derivative, so it cannot judge a cell that lacks it.
"""

import enum
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._runtime.primitive import KernelPrimitive

_JAX_FOLDER = f"{Path(jax.__file__).parent}/_src/"
# Where JAX has functions, such as `softplus` and `logsumexp`, whose rules are true derivatives.
_LIBRARY = tuple(_JAX_FOLDER + part for part in ("nn/", "numpy/", "scipy/", "ops/", "lax/other"))


class Smoothness(enum.IntEnum):
    SMOOTH = 0
    #: The derivative is right between jumps, such as a comparison or a rounding makes.
    JUMPS = 1
    #: The derivative is whatever the user chose: `stop_gradient`, a surrogate, a custom rule.
    UNKNOWN = 2


def _inner(parameters: Any) -> Iterator[Any]:
    for value in parameters:
        if isinstance(value, tuple):
            yield from _inner(value)
        elif hasattr(jaxpr := getattr(value, "jaxpr", value), "eqns"):
            yield jaxpr


def _has_true_rule(eqn: Any) -> bool:
    """Whether a `custom_jvp` is one of JAX's own."""
    function, rule = eqn.params["call_jaxpr"].jaxpr, eqn.params["jvp_jaxpr_fun"]
    if function.debug_info.func_name in ("relu", "relu6"):  # Their rules do not show their file.
        return (function.debug_info.func_filename or "").startswith(_LIBRARY)
    return (rule.debug_info.func_filename or "").startswith(_LIBRARY)


def _is_from_library(eqn: Any) -> bool:
    frames = getattr(eqn.source_info.traceback, "frames", ())
    files = (frame.file_name for frame in frames)
    within_jax = itertools.takewhile(lambda file: file.startswith(_JAX_FOLDER), files)
    return any(file.startswith(_LIBRARY) for file in within_jax)


def _of_equation(eqn: Any, reached: list[bool]) -> Smoothness:
    name, inner = eqn.primitive.name, list(_inner(eqn.params.values()))
    if name == "custom_jvp_call":
        return Smoothness.SMOOTH if _has_true_rule(eqn) else Smoothness.UNKNOWN
    if name in ("stop_gradient", "custom_vjp_call", "call_hi_primitive"):
        return Smoothness.SMOOTH if _is_from_library(eqn) else Smoothness.UNKNOWN
    # Kernels bring their own rules, and a product with events has a surrogate.
    if name.startswith("ranvier") or isinstance(eqn.primitive, KernelPrimitive):
        return Smoothness.UNKNOWN
    if name == "jit":
        return smoothness_of(inner[0], reached)
    if inner:
        return max(smoothness_of(jaxpr, [True] * len(jaxpr.invars)) for jaxpr in inner)
    is_discrete = not all(jnp.issubdtype(out.aval.dtype, jnp.inexact) for out in eqn.outvars)
    jumps = is_discrete or name in ("sign", "floor", "ceil", "round", "rem", "atan2")
    return Smoothness.JUMPS if jumps else Smoothness.SMOOTH


def smoothness_of(jaxpr: Any, is_state: list[bool]) -> Smoothness:
    """`is_state` marks the first of the jaxpr's arguments."""
    reached = {var for var, marked in zip(jaxpr.invars, is_state, strict=False) if marked}
    found = Smoothness.SMOOTH
    for eqn in jaxpr.eqns:
        marks = [not hasattr(var, "val") and var in reached for var in eqn.invars]
        if any(marks):
            found = max(found, _of_equation(eqn, marks))
            reached.update(eqn.outvars)
    return found

"""What Ranvier takes from JAX by another way than its documented one."""

from typing import TYPE_CHECKING, Any

import jax
from jax._src import dispatch
from jax._src.interpreters import partial_eval

if TYPE_CHECKING:
    from jax.extend.core import Primitive
else:
    # The same class. Importing jax.extend also imports Pallas, which slows `import ranvier`.
    Primitive = type(jax.lax.sin_p)

__all__ = ["Primitive", "is_being_linearized", "lower_with_devices"]


def lower_with_devices(primitive: Primitive) -> None:
    """Lets a lowering use `custom_partitioning`. Without this, sharded trials are gathered."""
    if hasattr(dispatch, "prim_requires_devices_during_lowering"):
        dispatch.prim_requires_devices_during_lowering.add(primitive)


def is_being_linearized(tangent: Any) -> bool:
    """Whether a JVP rule that got this tangent serves reverse mode. Only speed may depend on it."""
    return isinstance(tangent, partial_eval.JaxprTracer)

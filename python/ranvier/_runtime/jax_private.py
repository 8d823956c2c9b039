"""What Ranvier takes from JAX by another way than its documented one."""

from typing import TYPE_CHECKING

import jax
from jax._src import dispatch

if TYPE_CHECKING:
    from jax.extend.core import Primitive
else:
    # The same class. Importing jax.extend also imports Pallas, which slows `import ranvier`.
    Primitive = type(jax.lax.sin_p)

__all__ = ["Primitive", "lower_with_devices"]


def lower_with_devices(primitive: Primitive) -> None:
    """Lets a lowering use `custom_partitioning`. Without this, sharded trials are gathered."""
    if hasattr(dispatch, "prim_requires_devices_during_lowering"):
        dispatch.prim_requires_devices_during_lowering.add(primitive)

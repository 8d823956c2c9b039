"""What Ranvier takes from JAX by another way than its documented one."""

from typing import TYPE_CHECKING

import jax

if TYPE_CHECKING:
    from jax.extend.core import Primitive
else:
    # The same class. Importing jax.extend also imports Pallas, which slows `import ranvier`.
    Primitive = type(jax.lax.sin_p)

__all__ = ["Primitive"]

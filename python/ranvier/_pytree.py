"""What Ranvier's public pytree classes have in common."""

from typing import TypeVar

import jax

Class = TypeVar("Class", bound=type)


def public_pytree(cls: Class) -> Class:
    """Registers the class with JAX, and has pickles name it by its lasting path, `ranvier.X`."""
    cls.__module__ = "ranvier"
    jax.tree_util.register_pytree_node_class(cls)
    return cls

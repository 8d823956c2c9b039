"""What Ranvier's public pytree classes have in common."""

from typing import Any, TypeVar

import jax

Class = TypeVar("Class", bound=type)


def public_pytree(cls: Class) -> Class:
    """Registers the class with JAX.

    Its `_child_names()` name what its `tree_flatten` gives. Optimisers' masks and other libraries'
    checkpoints go by these names, so they must not change.
    """

    def flatten_with_keys(node: Any) -> tuple[Any, Any]:
        children, static = node.tree_flatten()
        keys = map(jax.tree_util.GetAttrKey, node._child_names())
        return list(zip(keys, children, strict=True)), static

    pytree: Any = cls
    jax.tree_util.register_pytree_with_keys(
        cls, flatten_with_keys, pytree.tree_unflatten, pytree.tree_flatten
    )
    return cls

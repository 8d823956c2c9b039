"""Every `XLACustomKernel` of the process, by name."""

import warnings
from collections.abc import Iterable
from typing import Any

_operations: dict[str, Any] = {}
# The `*_p` objects that `ranvier.pararnn` exports. `compat` makes them as `ranvier` is imported.
RNN_OPERATIONS: dict[str, Any] = {}


def register(operation: Any) -> None:
    """The newest operation of a name is the listed one, so a notebook cell can run twice."""
    if operation.name in _operations:
        warnings.warn(
            f"An operation named {operation.name!r} is already registered. Both work, and the "
            "registry lists the newer.",
            stacklevel=3,
        )
    _operations[operation.name] = operation


def get_registry() -> dict[str, Any]:
    """A new dict from each operation's name to the operation."""
    return dict(_operations)


def get_all_primitive_names() -> list[str]:
    """The operations' names, sorted."""
    return sorted(_operations)


def get_primitives_by_tags(tags: Iterable[str]) -> dict[str, Any]:
    """The operations that have all of `tags`."""
    wanted = {tags} if isinstance(tags, str) else set(tags)
    return {name: op for name, op in _operations.items() if wanted <= op.tags}

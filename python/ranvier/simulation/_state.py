"""What the state classes have in common."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)


def static() -> Any:
    """A field that is part of the pytree's structure."""
    return dataclasses.field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def state_class(cls: Class) -> Class:
    """An immutable pytree."""
    dataclasses.dataclass(frozen=True, eq=False)(cls)
    jax.tree_util.register_dataclass(cls)
    return cls

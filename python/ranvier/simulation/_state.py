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
    """An immutable pytree, which pickles and checkpoints name by its public path."""
    dataclasses.dataclass(frozen=True, eq=False)(cls)
    cls.__module__ = "ranvier.simulation"
    jax.tree_util.register_dataclass(cls)
    return cls

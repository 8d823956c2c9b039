"""The lasting paths of public classes and functions."""

import inspect
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Has pickles and tracebacks name what a public module exports by that module.

    Private modules can then move without making users' pickles unreadable.
    """
    for name in namespace["__all__"]:
        value = namespace[name]
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__qualname__ == name:
            value.__module__ = namespace["__name__"]

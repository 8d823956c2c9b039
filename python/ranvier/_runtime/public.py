"""The lasting paths of public classes and functions."""

import inspect
from typing import Any


def publish(namespace: dict[str, Any], *modules: str) -> None:
    """Lists a public module's names in its `__all__`, where the only modules are `modules`.

    Pickles and tracebacks then name its classes and functions by that module, so private ones can
    move without making users' pickles unreadable.
    """
    names = [name for name in namespace if name[0] != "_" and not inspect.ismodule(namespace[name])]
    namespace["__all__"] = sorted([*names, *modules])
    for name in names:
        value = namespace[name]
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__qualname__ == name:
            value.__module__ = namespace["__name__"]

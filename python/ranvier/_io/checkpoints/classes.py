"""Instances as named fields, and back. A file can name a class, but never have one imported."""

import collections
import dataclasses
import functools
import importlib
import inspect
import sys
from typing import Any

from ranvier._io.checkpoints import forms
from ranvier._io.errors import Refusal, shown

Fields = dict[str, Any]

# Ranvier's classes are stored under the names that these modules export, which last for ever. One
# that is neither a NamedTuple nor a dataclass has an entry in `forms`, or the methods `_to_stored`
# and `_from_stored`.
_SUBMODULES = ("simulation", "sharding", "pararnn", "layout", "models")
_HOMES = ("ranvier", *(f"ranvier.{name}" for name in _SUBMODULES))


def public_name(cls: type) -> str | None:
    for home in _HOMES:
        if getattr(sys.modules.get(home), "__dict__", {}).get(cls.__name__) is cls:
            return f"{home}.{cls.__name__}"
    return None


def _kind(cls: Any) -> str | None:
    if not isinstance(cls, type):
        return None
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    return "dataclass" if dataclasses.is_dataclass(cls) else None


def _field_names(cls: Any) -> list[str]:
    is_tuple = issubclass(cls, tuple)
    return list(cls._fields) if is_tuple else [field.name for field in dataclasses.fields(cls)]


def _can_be_filled(cls: type) -> bool:
    """Not if it inherits the contents of a built-in type, such as str or deque."""
    try:
        return _kind(cls) == "namedtuple" or object.__new__(cls) is not None
    except TypeError:
        return False


def fields_of(value: Any, public: str | None) -> Fields:
    """All that defines `value`; a TypeError or ValueError says why there is no such thing."""
    cls = type(value)
    if public and hasattr(cls, "_to_stored"):
        return value._to_stored()
    if public and (form := forms.form_of(cls)):
        return form.fields(value)
    if cls.__module__.startswith("ranvier.sharding"):
        raise TypeError(f"a {cls.__name__} lies on several devices. Use ranvier.sharding.save.")
    if cls.__module__ == "ranvier.nir" and not isinstance(value, tuple):
        raise TypeError("it is a NIR network. Use ranvier.nir.save, or store its `parameters`.")
    # No file could be promised to open that depended on one of Ranvier's private dataclasses.
    is_private = cls.__module__.startswith("ranvier.") and not (public or isinstance(value, tuple))
    if _kind(cls) is None or is_private or not _can_be_filled(cls):
        raise TypeError(
            f"a {cls.__module__}.{cls.__qualname__} has no stored form. Put its arrays and numbers "
            "in a dict, a NamedTuple or a dataclass."
        )
    names = _field_names(cls)
    slots = [name for name, _ in inspect.getmembers_static(cls, inspect.ismemberdescriptor)]
    extra = [
        name
        for name in [*getattr(value, "__dict__", ()), *(x for x in slots if hasattr(value, x))]
        if name not in names and not isinstance(getattr(cls, name, None), functools.cached_property)
    ]
    if extra:
        raise TypeError(f"this {cls.__name__}'s attribute {extra[0]!r} is not one of its fields.")
    return {name: getattr(value, name) for name in names}


def _filled(cls: Any, fields: Fields) -> Any:
    """An instance, made without running any code of the class."""
    names = _field_names(cls)
    if set(names) != set(fields):
        raise Refusal(
            f"its {cls.__name__} has the fields {shown(', '.join(fields), 300)}, but that class "
            f"now has {', '.join(names)!r}. Pass a class with the stored fields in classes=."
        )
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [fields[name] for name in names])
    instance = object.__new__(cls)
    for name in names:
        object.__setattr__(instance, name, fields[name])
    return instance


def own_instance(public: str, fields: Fields) -> Any:
    home, _, name = public.rpartition(".")
    cls = vars(importlib.import_module(home)).get(name) if home in _HOMES else None
    if isinstance(cls, type):
        if hasattr(cls, "_from_stored"):
            return cls._from_stored(fields)
        if form := forms.form_of(cls):
            return form.build(cls, fields)
        if _kind(cls):
            return _filled(cls, fields)
    raise Refusal(f"it holds a {shown(public)}, from a newer release. Upgrade Ranvier.")


@functools.cache
def _stand_in(module: str, name: str, fields: tuple[str, ...]) -> type:
    """One class for each name, so that two files' states have one pytree structure."""
    return collections.namedtuple(name, fields, rename=True, module=module)


def users_instance(
    kind: str, path: tuple[str, str], fields: Fields, offered: list[type], stored: set[Any]
) -> Any:
    """`path` is its class's module and qualified name; `stored` has those of all in the file."""
    module, qualified = path
    name = qualified.rpartition(".")[2]
    matches = [cls for cls in offered if cls.__name__ == name and _kind(cls)]
    if len(matches) > 1 or sum(other.rpartition(".")[2] == name for _, other in stored) > 1:
        matches = [cls for cls in matches if (cls.__module__, cls.__qualname__) == path]
    if matches:
        return _filled(matches[0], fields)
    if kind == "dataclass":
        raise Refusal(
            f"it holds a dataclass, {shown(f'{module}.{qualified}', 200)}. Import it, and pass it "
            "to load in classes=[...]."
        )
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # A module's __getattr__ may import.
    if _kind(found) == kind and set(_field_names(found)) == set(fields):
        return _filled(found, fields)
    return _stand_in(module, name, tuple(fields))(*fields.values())

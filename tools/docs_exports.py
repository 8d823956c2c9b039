"""Tells mkdocstrings each public module's `__all__`, which only exists once it is imported."""

import importlib
import inspect
from typing import Any

import griffe


def _described(name: str, function: Any) -> griffe.Function:
    """A function that is made at run time, and so has no source of its own."""
    parameters = (
        griffe.Parameter(
            p.name,
            kind=griffe.ParameterKind[p.kind.name.lower()],
            default=None if p.default is p.empty else repr(p.default),
        )
        for p in inspect.signature(function).parameters.values()
    )
    docstring = griffe.Docstring(inspect.getdoc(function) or "")
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)


class Exports(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        public = [own for name, own in pkg.members.items() if name[0] != "_" and name != "compat"]
        for module in [pkg, *(own for own in public if not own.is_alias and own.is_module)]:
            assert isinstance(module, griffe.Module)
            imported = importlib.import_module(module.path)
            names = getattr(imported, "__all__", list(vars(imported)))
            # docs/brainevent.md describes the `*_p` objects.
            names = [x for x in names if x[0] != "_" and not x.endswith("_p")]
            names = [x for x in names if not inspect.ismodule(getattr(imported, x))]
            for name in sorted(set(names) - set(module.members)):
                module.set_member(name, _described(name, getattr(imported, name)))
            for name in names:
                fields, text = getattr(vars(imported)[name], "_fields", ()), module[name].docstring
                if fields and text:  # A NamedTuple has no signature in the source.
                    text.value += f"\n\nIts fields are `{', '.join(fields)}`."
            module.exports = list(names)

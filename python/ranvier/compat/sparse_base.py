"""Makes the matrices subclasses of brainunit's `SparseMatrix`, once someone imports brainunit.

A quantity on the left of `@`, `*` or `+` leaves the operation to the matrix only if the matrix is a
`SparseMatrix`. That class is not abstract, so nothing can be registered with it, and importing it
here would make everyone wait for a package that many never use.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ranvier._matrices.base import DataRepresentation

_PACKAGE = "saiunit"  # brainunit exports this package's classes.


def _exchange_base() -> None:
    DataRepresentation.__bases__ = (importlib.import_module(f"{_PACKAGE}.sparse").SparseMatrix,)


class _Watcher:
    """A finder that finds what the others would, and learns when the package has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _PACKAGE:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                if module.__name__ == _PACKAGE:  # A loader may serve other modules too.
                    _exchange_base()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def follow_brainunit() -> None:
    """Exchanges the base now if brainunit is imported, and otherwise when it is."""
    if sys.modules.get(_PACKAGE) is not None:
        _exchange_base()
    else:
        sys.meta_path.insert(0, _Watcher())

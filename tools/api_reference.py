"""Writes docs/api.md from the package's signatures and docstrings; `--check` only compares."""

import argparse
import enum
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/api.md"

# Each part's title, the modules that list its names, how users reach them, and its page.
PARTS = [
    ("Events", "_matrices.events", "ranvier", "operators.md"),
    ("Matrices", "_matrices", "ranvier", "operators.md"),
    ("Functions", "compat.functions", "ranvier", "operators.md"),
    (
        "Generated matrices",
        "_matrices.generated compat.functions.generated",
        "ranvier",
        "generated.md",
    ),
    ("Random builders", "random", "ranvier.random", "generated.md"),
    ("Fused loops", "_fuse", "ranvier", "fused-scan.md"),
    ("Simulation", "simulation", "ranvier.simulation", "simulation.md"),
    ("Files", "_io", "ranvier", "files.md"),
    ("Plots", "plot", "ranvier.plot", "files.md"),
    ("Several devices", "sharding", "ranvier.sharding", "sharding.md"),
    ("Parallel RNNs", "pararnn", "ranvier.pararnn", "parallel-rnn.md"),
    ("Layout", "layout", "ranvier.layout", "layout.md"),
    ("Compiling kernels", "_kernels.cpp", "ranvier", "compiling-kernels.md"),
    (
        "Kernel languages",
        "_kernels compat.benchmark compat.custom_kernel",
        "ranvier",
        "kernel-languages.md",
    ),
    ("Settings of compilers", "_kernels.cpp.settings", "ranvier.config", "compiling-kernels.md"),
    ("Settings of backends", "_runtime.settings", "ranvier.config", "kernel-languages.md"),
    ("Errors", "_runtime.errors", "ranvier", "operators.md"),
]

HEAD = """# API reference

`make format` writes this page from the source. `help(name)` gives each one's arguments and errors.
The names that only keep brainevent's programs running are in [its page](brainevent.md).
"""


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty or isinstance(value, str | int | float | tuple | None):
        return value
    return _Shown(getattr(value, "__name__", "..."))


def _signature(value: Any) -> str:
    if isinstance(value, enum.EnumType):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    plain = [
        p.replace(annotation=p.empty, default=_default(p.default))
        for p in parameters
        if p.name not in ("self", "cls")
    ]
    return str(inspect.Signature(plain))


def _summary(value: Any) -> str:
    text = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", text)[0].replace("|", r"\|")


def _members(kind: type) -> Iterator[str]:
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        is_ours = owner.__module__.startswith("ranvier")
        if is_ours and not name.startswith(("_", "tree_")):
            yield f"`{name}`"


def _rows(modules: list[Any]) -> Iterator[str]:
    values = {name: getattr(module, name) for module in modules for name in module.__all__}
    for name in sorted(values, key=str.lower):
        value = values[name]
        if inspect.isclass(value) and issubclass(value, BaseException):
            bases = ", ".join(b.__name__ for b in value.__bases__ if b.__name__[0] != "_")
            yield f"| `{name}` ({bases}) | {_summary(value)} |"
        elif inspect.isclass(value):
            members = ", ".join(_members(value))
            has = f" Has {members}." if members else ""
            yield f"| `{name}{_signature(value)}` | {_summary(value)}{has} |"
        elif inspect.isroutine(inspect.unwrap(value)):
            yield f"| `{name}{_signature(value)}` | {_summary(value)} |"
        else:
            yield f"| `{name}` | A `{type(value).__name__}`. |"


def page() -> str:
    lines = [HEAD]
    for title, modules, path, manual in PARTS:
        lines += [f"## {title}\n", f"In `{path}`; see [{manual}]({manual}).\n"]
        lines += ["| Name | What it is |", "|---|---|"]
        lines += [*_rows([importlib.import_module(f"ranvier.{m}") for m in modules.split()]), ""]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/api.md differs from the source. Run `make format`.")


if __name__ == "__main__":
    main()

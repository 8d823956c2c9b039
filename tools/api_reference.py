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

import ranvier

PAGE = Path(__file__).resolve().parent.parent / "docs/api.md"

# Each part's title, the modules or packages that define its names, how users reach them, and its
# page.
PARTS = [
    ("Events", "_matrices.events", "ranvier", "operators.md"),
    (
        "Matrices",
        "_matrices.base _matrices.stored.compressed _matrices.stored.coordinate "
        "_matrices.stored.dense _matrices.stored.fixed",
        "ranvier",
        "operators.md",
    ),
    (
        "Functions",
        "compat.functions.indices compat.functions.plasticity compat.functions.products "
        "compat.functions.synapses _matrices.stored.delays _matrices.stored.plasticity_rules",
        "ranvier",
        "operators.md",
    ),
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
        "_kernels.backends _kernels.languages _kernels.registry _runtime.rules compat.benchmark "
        "compat.custom_kernel",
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


def _exports(part: str) -> dict[str, Any]:
    """What a module lists in `__all__`; or without that, what `ranvier` imports from within it."""
    module = importlib.import_module(f"ranvier.{part}")
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    imports = re.findall(
        rf"from ranvier\.{part}\b\S* import [(\s]*(\w+) as \1\b", inspect.getsource(ranvier)
    )
    return {name: getattr(ranvier, name) for name in imports}


def _rows(parts: list[str]) -> Iterator[str]:
    values = {name: value for part in parts for name, value in _exports(part).items()}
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
        lines += [*_rows(modules.split()), ""]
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

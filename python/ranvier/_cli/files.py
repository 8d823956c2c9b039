"""What the commands that take a user's file or draw a picture have in common."""

import argparse
import importlib.util
import re
from pathlib import Path
from typing import Any

from ranvier._io import connectivity
from ranvier._io.errors import FileFormatError
from ranvier._runtime.errors import UsageError


def _column(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text


_VALUES: dict[str, dict[str, Any]] = {
    "pre": {"type": _column, "metavar": "COLUMN", "help": "by name, or by position from 0"},
    "post": {"type": _column, "metavar": "COLUMN", "help": "likewise"},
    "weight": {"type": _column, "metavar": "COLUMN", "help": "likewise; or SONATA's attribute"},
    "rows": {"choices": ["pre", "post"], "help": "it is a matrix, and these are its rows"},
    "skip": {"type": int, "metavar": "LINES", "help": "how many to leave out at the top"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": ". or ,"},
    "encoding": {"default": "utf-8", "help": "such as cp1252 or utf-16 (utf-8)"},
    "sheet": {"type": _column, "help": "of a workbook, by name or by position from 0"},
    "edge_types": {"type": Path, "metavar": "FILE", "help": "SONATA's table of edge types"},
    "population": {"metavar": "NAME", "help": "one of SONATA's edge populations (all)"},
}
_SWITCHES = {
    "comments": "whether a line such as #3,a,1 is a comment",
    "totals": "whether what looks like totals is, and is left out",
    "merge_names": "whether names such as AVAL and aval are one neuron",
}


def _flag(keyword: str, value: str = "") -> str:
    """The option for one of `read_connectivity`'s keywords."""
    return ("--no-" if value == "False" else "--") + keyword.replace("_", "-")


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a table, workbook, SONATA file, .mtx or .npz")
    group = parser.add_argument_group("for a file that is unclear")
    weights = group.add_mutually_exclusive_group()
    for keyword, options in _VALUES.items():
        (weights if keyword == "weight" else group).add_argument(_flag(keyword), **options)
    weights.add_argument("--no-weight", action="store_true", help="count each row as 1")
    for keyword, meaning in _SWITCHES.items():
        group.add_argument(_flag(keyword), action=argparse.BooleanOptionalAction, help=meaning)


def _with_flags(message: str) -> str:
    """The remedies name keywords of `read_connectivity`; here they are flags."""
    start, passing, remedy = message.rpartition("Pass ")
    if not passing:
        return message
    keyword = rf"\b({'|'.join([*_VALUES, *_SWITCHES])})=(True|False)?"
    remedy = re.sub(keyword, lambda m: _flag(m[1], m[2]) + ("" if m[2] else "="), remedy)
    return start + passing + remedy.replace("(or False)", "(or --no-weight)")


def read_file(args: argparse.Namespace) -> Any:
    """The `Connectome` that the arguments name."""
    keywords = {keyword: getattr(args, keyword) for keyword in [*_VALUES, *_SWITCHES]}
    if args.no_weight:
        keywords["weight"] = False
    if args.skip is not None and args.skip < 0:
        raise UsageError(f"--skip is {args.skip}; expected a number of lines.")
    try:
        return connectivity.read(args.file, **keywords, progress=None)
    except (FileFormatError, OSError, ImportError) as error:
        raise UsageError(_with_flags(str(error))) from error


def check_plot(path: Path) -> None:
    """Refuses a `--plot` that could not be saved, before any work is done."""
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot: it needs matplotlib: pip install matplotlib.")
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"--plot: {path} has no picture's extension; use .png, .pdf or .svg.")
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"--plot: {path} is not a file in a folder that exists.")

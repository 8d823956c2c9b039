"""What the commands that take a user's file or draw a picture have in common."""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

from ranvier._files import FileFormatError, connectivity


class UsageError(Exception):
    """The user's mistake, which `main` prints without a traceback."""


def _column(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="an edge list, adjacency table, .mtx or .npz")
    column: dict[str, Any] = {"type": _column, "metavar": "COLUMN"}
    parser.add_argument("--pre", **column, help="by name, or by position from 0")
    parser.add_argument("--post", **column, help="likewise")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--weight", **column, help="likewise")
    weights.add_argument("--no-weight", action="store_true", help="count each row as 1")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")


def _with_flags(message: str) -> str:
    """The remedies name keywords of `read_connectivity`; here they are flags."""
    start, passing, remedy = message.rpartition("Pass ")
    if not passing:
        return message
    remedy = remedy.replace("weight=False", "--no-weight").replace("(or False)", "(or --no-weight)")
    for keyword in ("pre", "post", "weight", "decimal"):
        remedy = remedy.replace(f"{keyword}=", f"--{keyword}=")
    return start + passing + remedy


def read_file(args: argparse.Namespace) -> Any:
    """The `Connectome` that the arguments name. Doubts go to standard error."""
    columns = {
        "pre": args.pre,
        "post": args.post,
        "weight": False if args.no_weight else args.weight,
    }
    try:
        found = connectivity.read(args.file, **columns, decimal=args.decimal, progress=None)
    except (FileFormatError, OSError, ImportError) as error:
        raise UsageError(_with_flags(str(error))) from error
    for doubt in found.doubts:
        print(f"Warning: {args.file}: {_with_flags(doubt)}", file=sys.stderr)
    return found


def check_plot(path: Path) -> None:
    """Refuses a `--plot` that could not be saved, before any work is done."""
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot: it needs matplotlib: pip install matplotlib.")
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"--plot: {path} has no picture's extension; use .png, .pdf or .svg.")
    if not path.parent.is_dir() or path.is_dir():
        raise UsageError(f"--plot: {path} is not a file in a folder that exists.")


def literal(text: object) -> str:
    """For matplotlib, which reads mathematics between dollar signs."""
    return str(text).replace("$", r"\$")

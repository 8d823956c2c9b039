"""Run a Python script in which `import brainevent` gives Ranvier, and its loops are fused."""

import argparse
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import ranvier
from ranvier._runtime.errors import UsageError

_STAND_IN = Path(ranvier.__file__).parent / "compat" / "stand_in"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--no-fuse] [-m] SCRIPT [ARGUMENT ...]"
    parser.add_argument("--no-fuse", action="store_true", help="leave the loops to XLA")
    parser.add_argument("-m", action="store_true", help="SCRIPT is a module, as for `python -m`")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script, then its arguments"
    )


def _check(words: list[str], is_module: bool) -> None:
    if not words:
        raise UsageError("name a script: ranvier run SCRIPT [ARGUMENT ...]")
    script = Path(words[0])
    if not is_module and not script.exists():
        raise UsageError(f"there is no file {words[0]!r}. For a module, put -m before its name.")
    # Python searches this folder before any other.
    first = Path() if is_module else script if script.is_dir() else script.resolve().parent
    spec = PathFinder.find_spec("brainevent", [str(first.resolve())])
    if spec is not None and spec.origin is not None:
        raise UsageError(
            f"the script would import {spec.origin}, which lies beside it. Move either, or begin "
            "the script with `import ranvier; ranvier.alias_as_brainevent()`."
        )


def run(args: argparse.Namespace) -> int:
    """Becomes a new interpreter.

    This one has imported JAX, too early for a script that sets JAX's environment variables.
    """
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    _check(words, args.m)
    path = os.pathsep.join(filter(None, [str(_STAND_IN), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m" if args.m else "--", *words]
    if args.no_fuse:
        os.environ["RANVIER_FUSE"] = "0"
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": path})

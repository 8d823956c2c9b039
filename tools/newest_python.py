"""Prints the path of the newest Python on PATH or under pyenv, if the newest JAX runs on it."""

import os
import re
import subprocess
import sys
from pathlib import Path

OLDEST = (3, 12)


def version(python: Path) -> tuple[int, ...]:
    """Empty for one that does not run, such as a shim with nothing behind it, or a pre-release."""
    run = subprocess.run([python, "--version"], capture_output=True, text=True)
    found = re.fullmatch(r"Python (\d+)\.(\d+)\.(\d+)\s*", run.stdout)
    return tuple(map(int, found.groups())) if found else ()


def main() -> None:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
    found = [path for folder in folders for path in folder.glob("python3.1[2-9]")]
    newest = max([Path(sys.executable), *found], key=version)
    if version(newest) >= OLDEST:
        print(newest)


if __name__ == "__main__":
    main()

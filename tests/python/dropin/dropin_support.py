"""Runs scripts in other processes, on the original or through `ranvier run`."""

import importlib.util
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def python(*words, **options):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def succeed(*words, **options):
    process = python(*words, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def needs(*packages):
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def on_both(script, folder):
    """What a script of this folder pickles to its argument: on the original, then on Ranvier."""
    results = []
    for name, launcher in (("brainevent", ()), ("ranvier", ("-m", "ranvier", "run"))):
        succeed(*launcher, HERE / script, folder / name)
        library, result = pickle.loads((folder / name).read_bytes())
        assert library == name
        results.append(result)
    return results

"""What the compiler's tests share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "kernels"
INT = jax.ShapeDtypeStruct((), np.int32)

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not on PATH")


def constant(value, before=""):
    """The source of a kernel `get` that writes the C++ expression `value` to an int32."""
    return f"{before}\n// @BE get\nvoid get(BE::Tensor y) {{ *y.data_ptr<int>() = {value}; }}\n"


def value_of(module):
    return int(module.get(outs=INT))


def start_python(code, cache, **environment):
    """Runs `code` in a new process that uses `cache` and has these helpers and `ranvier`."""
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    return subprocess.Popen(
        [sys.executable, "-c", f"import ranvier\nfrom cpp_support import *\n{code}"],
        env={**os.environ, "PYTHONPATH": path, "RANVIER_CACHE_DIR": str(cache), **environment},
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The words that the process printed."""
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output.split()


def script(path, body):
    """Writes a shell script that stands in for a compiler."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def fake_compiler(path, body):
    """A compiler that answers --version and otherwise runs `body`."""
    return script(path, f'case "$*" in *--version*) echo "fake 1.0"; exit;; esac\n{body}')

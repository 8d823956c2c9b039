"""tools/gpu_check.py, on a small project whose package pretends to have a GPU, or not."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

TESTS = """
import pytest, ranvier
pytestmark = pytest.mark.gpu
def test_passes(): assert "package" in ranvier.__file__
def test_skips(): pytest.skip("needs cupy")
"""

# It runs the tests, and then reports a fault if it is racecheck.
SANITIZER = """#!/bin/sh
tool=$2
shift 8
"$@" && test "$tool" = memcheck
"""


@pytest.fixture
def gpu_check(tmp_path):
    files = {
        "pytest.ini": "[pytest]\nmarkers = gpu",
        "tests/cuda/test_good.py": TESTS,
        "tests/bad/test_bad.py": "import pytest\n@pytest.mark.gpu\ndef test_fails(): assert False",
        "tests/test_optional.py": "import absent_package",
        "benchmarks/__main__.py": "print('A B1')",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "tools").mkdir()
    script = shutil.copy(Path(__file__).parents[3] / "tools/gpu_check.py", tmp_path / "tools")

    def run(*arguments, reason=None, has_sanitizer=False):
        if has_sanitizer:
            (tmp_path / "compute-sanitizer").write_text(SANITIZER)
            (tmp_path / "compute-sanitizer").chmod(0o755)
        with zipfile.ZipFile(tmp_path / "ranvier.whl", "w") as wheel:
            wheel.writestr("ranvier/__init__.py", "")
            wheel.writestr("ranvier/_cuda.py", f"def unavailable_reason(): return {reason!r}")
            wheel.writestr("jax.py", "def devices(platform): return []")
        command = [sys.executable, script, "--wheel", tmp_path / "ranvier.whl", *arguments]
        # Only the plugin that the script uses is loaded, which saves seconds.
        plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "xdist.plugin"}
        environment = os.environ | plugins | {"PATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_it_fails_without_a_gpu(gpu_check):
    run = gpu_check(reason="The CUDA driver is missing")
    assert run.returncode == 1
    assert "Found no GPU" in run.stderr
    assert "The CUDA driver is missing" in run.stderr


def test_it_lists_parts_without_a_gpu(gpu_check):
    assert gpu_check("--list", reason="none").stdout.split() == [
        "bad",
        "cuda",
        "bench-A",
        "bench-B1",
    ]


@pytest.mark.slow
def test_it_runs_the_chosen_parts_and_reports_skips_and_failures(gpu_check):
    good = gpu_check("cuda", "bench-A")
    assert good.returncode == 0, good.stdout + good.stderr
    assert "Skipped 1: needs cupy" in good.stdout
    assert "Skipped 1: a file of tests needs absent_package" in good.stdout
    assert "== bad" not in good.stdout
    assert "A B1" in good.stdout
    bad = gpu_check("bad")
    assert bad.returncode == 1
    assert "s  FAILED" in bad.stdout.partition("== Summary")[2]


@pytest.mark.slow
def test_the_sanitizer_runs_when_it_is_named(gpu_check):
    assert "needs compute-sanitizer" in gpu_check("memcheck").stderr
    assert "memcheck" not in gpu_check(has_sanitizer=True).stdout
    run = gpu_check("memcheck", "racecheck", has_sanitizer=True)
    summary = run.stdout.partition("== Summary\n")[2].splitlines()[:2]
    verdicts = [(line.split()[0], line.split()[-1]) for line in summary]
    assert verdicts == [("memcheck-cuda", "passed"), ("racecheck-cuda", "FAILED")]
    assert run.returncode == 1

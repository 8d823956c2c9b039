"""tools/gpu_check.py: its order of work, and that it leaves no process behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[3] / "tools"
sys.path.append(str(TOOLS))

import gpu_check  # noqa: E402
import gpu_check_run  # noqa: E402

# It hangs in native code with Python's lock held, after starting a process in another session.
HANG = """
import ctypes, os, pathlib, subprocess

def hang():
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    found = f"{os.getpid()} {child.pid} {os.environ['TMPDIR']}\\n"
    pathlib.Path(__file__).with_name("left").write_text(found)
    ctypes.PyDLL(None).sleep(600)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_the_hang(folder):
    """Gives the paths that exist for as long as its processes and the scratch folder do."""
    file = folder / "left"
    wait_until(lambda: file.exists() and file.read_text().endswith("\n"))
    *ids, scratch = file.read_text().strip().split(" ", 2)
    return [*(Path("/proc", number) for number in ids), Path(scratch)]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_a_process_whose_group_is_killed(number, tmp_path):
    (tmp_path / "hang.py").write_text(f"{HANG}\nhang()")
    code = "import sys, gpu_check_run as r; r.Processes().start(sys.argv[1:]).line(600)"
    command = [sys.executable, "-c", code, sys.executable, tmp_path / "hang.py"]
    with subprocess.Popen(command, cwd=TOOLS, start_new_session=True) as run:
        left = wait_for_the_hang(tmp_path)
        assert all(path.exists() for path in left)
        os.killpg(run.pid, number)
    wait_until(lambda: not any(path.exists() for path in left))


@pytest.mark.slow
def test_a_row_with_no_record_is_skipped(tmp_path):
    report = gpu_check_run.Report(tmp_path / "report.txt")
    report.begin("bench")
    (tmp_path / "numba.py").write_text("raise ModuleNotFoundError(name='numba')")
    with gpu_check_run.Processes() as processes:
        processes.environment["PYTHONPATH"] = f"{tmp_path}:{os.getenv('PYTHONPATH', '')}"
        gpu_check.Run(processes, report, "cpu", jobs=1, limit=60).row("numba_call", quiet=1)
    text = report.path.read_text()
    assert "skipped: numba is missing" in text and text.splitlines()[-1].startswith("skipped ")


def test_parts_come_in_order_of_value_or_as_they_are_named():
    first = "check demo sample bench-D bench-A bench-B1 microcircuit memcheck racecheck tests"
    assert [name[3:] for name in gpu_check.choose([])][:10] == first.split()
    assert list(gpu_check.choose(["bench-A", "2", "fuse"])) == ["3: bench-A", "2: sample", "fuse"]
    with pytest.raises(ValueError, match="'5' is no step"):
        gpu_check.choose(["5"])

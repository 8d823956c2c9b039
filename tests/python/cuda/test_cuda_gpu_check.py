"""tools/gpu_check.py, rehearsed on the CPU with tests that go wrong in every way."""

import os
import re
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
import gpu_check_tests  # noqa: E402

# It hangs in native code with Python's lock held, after starting a process in another session.
HANG = """
import ctypes, os, pathlib, subprocess

def hang():
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    found = f"{os.getpid()} {child.pid} {os.environ['TMPDIR']}\\n"
    pathlib.Path(__file__).with_name("left").write_text(found)
    ctypes.PyDLL(None).sleep(600)
"""
TESTS = f"""
import jax, pytest
pytestmark = pytest.mark.gpu
{HANG}
def test_passes(): assert jax.devices("cuda")
def test_hangs(): hang()
def test_skips(): pytest.skip("needs cupy")
def test_crashes(): os.abort()
def test_fails(): assert 1 == 2
def test_comes_last(): pass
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


def rehearsal(folder, *arguments):
    (folder / "tests").mkdir()
    (folder / "tests/test_all_ways.py").write_text(TESTS)
    (folder / "tests/test_optional.py").write_text("import absent_package")
    options = "--platform", "cpu", "--out", folder, "--jobs", "1"
    return [sys.executable, TOOLS / "gpu_check.py", *options, folder / "tests", *arguments]


def verdicts(report):
    found = re.findall(r"^(\w+) +[\d.]+ s  \S*?test_(\w+)(?:\.py)?(?::|$)(?!:)", report, re.M)
    return {name: verdict for verdict, name in found}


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
def test_each_test_gets_its_verdict_whatever_the_others_do(tmp_path):
    run = subprocess.run(rehearsal(tmp_path, "--limit", "8"), capture_output=True, text=True)
    report = (tmp_path / "report.txt").read_text()
    assert run.returncode == 1 and run.stdout == report, run.stderr
    assert verdicts(report) == {
        **dict.fromkeys(["passes", "comes_last"], "passed"),
        **dict.fromkeys(["optional", "skips"], "skipped"),
        **dict.fromkeys(["hangs", "crashes", "fails"], "FAILED"),
    }
    details = "stopped after 8 s", "in hang", "status 134", "assert 1 == 2", "needs cupy"
    assert all(words in report for words in (*details, "2 passed, 3 FAILED, 2 skipped")), report
    assert not any(path.exists() for path in wait_for_the_hang(tmp_path / "tests"))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_has_reported_all_it_knew(number, tmp_path):
    (tmp_path / "report.txt").write_text("An earlier run\n")
    with subprocess.Popen(rehearsal(tmp_path), stdout=subprocess.DEVNULL) as run:
        left = wait_for_the_hang(tmp_path / "tests")
        run.send_signal(number)
    wait_until(lambda: not any(path.exists() for path in left))
    report = (tmp_path / "report.txt").read_text()
    assert report.startswith("An earlier run\n") and run.returncode != 0
    assert verdicts(report) == {"optional": "skipped", "passes": "passed"}
    assert ("== Interrupted" in report) == (number == signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize(("status", "verdict"), [(0, "passed"), (1, "FAILED")])
def test_the_sanitizer_has_the_last_word(status, verdict, tmp_path):
    (tmp_path / "test_one.py").write_text(TESTS)
    sanitizer = "/bin/sh", "-c", f'"$@"; echo ERROR SUMMARY: {status}; exit {status}', "sanitizer"
    report = gpu_check_run.Report(tmp_path / "report.txt")
    report.begin("memcheck")
    with gpu_check_run.Processes() as processes:
        paths = [f"{tmp_path}/test_one.py::test_passes"]
        tests = gpu_check_tests.Tests(processes, report, "cpu", paths, 60, sanitizer)
        tests.run(tests.collect()[0], jobs=1)
    text = report.path.read_text()
    assert verdicts(text) == {"passes": verdict} and ("ERROR SUMMARY" in text) == bool(status)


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

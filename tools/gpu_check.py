"""Runs every test marked `gpu`, then the GPU benchmark rows, in parts of under 6 minutes each.

It needs no network and builds nothing. It checks the wheel given with --wheel; else the checkout,
if its engine is built; else the newest wheel in dist/; else the installed package.

If compute-sanitizer is on PATH, the parts `memcheck` and `racecheck` repeat the tests of the
built-in kernels under it. They run only when they are named.
"""

import argparse
import collections
import contextlib
import dataclasses
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
PART_SECONDS = 345
# Each test compiles for the GPU once or twice, so a part has seconds to spare for each.
TESTS_PER_PART = 100
PYTEST = (sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider")
BENCHMARKS = (sys.executable, "-m", "benchmarks")

SANITIZER = "compute-sanitizer"
SANITIZER_TOOLS = ("memcheck", "racecheck")
SANITIZED_FOLDERS = ("cuda", "fuse", "layout", "pararnn")
TESTS_PER_SANITIZED_PART = 25

PROBE = """
import jax, ranvier
from ranvier import _cuda
if reason := _cuda.unavailable_reason():
    raise SystemExit(reason)
print(f"Checking {ranvier.__path__[0]} on {[d.device_kind for d in jax.devices('cuda')]}")
"""


@dataclasses.dataclass(frozen=True)
class Part:
    """Some tests, perhaps under a tool of the sanitizer, or one benchmark row."""

    tests: tuple[str, ...] = ()
    tool: str | None = None
    row: str | None = None


def use_package(wheel: Path | None, scratch: Path) -> None:
    """Sets PYTHONPATH, so that child processes import the package to be checked."""
    checkout = ROOT / "python"
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [path for path in given if path and Path(path).resolve() != checkout]
    if wheel is None and (checkout / "ranvier/_engine/lib").is_dir():
        paths.insert(0, str(checkout))
    elif wheel := wheel or max(ROOT.glob("dist/ranvier-*.whl"), key=os.path.getmtime, default=None):
        if not zipfile.is_zipfile(wheel):
            sys.exit(f"{wheel} is not a wheel. Build one with `pip wheel --no-deps -w dist .`.")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(scratch / "package")
        paths.insert(0, str(scratch / "package"))
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def output_of(*command: str, failure: str) -> str:
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(f"{failure}\n{run.stdout[-3000:]}{run.stderr[-3000:]}")
    return run.stdout


def cut(name: str, tests: list[str], most: int, tool: str | None = None) -> dict[str, Part]:
    """Equal parts of at most `most` tests."""
    count = -(-len(tests) // most)
    names = [name] if count == 1 else [f"{name}-{index + 1}" for index in range(count)]
    return {name: Part(tuple(tests[index::count]), tool) for index, name in enumerate(names)}


def collect(skipped: collections.Counter[str]) -> dict[str, list[str]]:
    """The tests of each folder. A file that imports a missing package is skipped."""
    command = (*PYTEST, "-rsE", "--collect-only")
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    missing = re.findall(r"^E +ModuleNotFoundError: No module named '(\w+)'", run.stdout, re.M)
    skipped.update(f"a file of tests needs {package}" for package in missing)
    lines = run.stdout.splitlines()
    errors = sum(line.startswith("ERROR ") for line in lines)
    if run.returncode != 0 and not 0 < errors == len(missing):
        sys.exit(f"The tests could not be collected.\n{run.stdout[-3000:]}{run.stderr[-3000:]}")
    folders = collections.defaultdict(list)
    for line in lines:
        if line.startswith("SKIPPED"):
            skipped[line.partition("] ")[2]] += 1
        elif line.startswith("tests/") and "::" in line:
            folders[Path(line.partition("::")[0]).parent.name].append(line)
    return folders


def find_parts(skipped: collections.Counter[str]) -> dict[str, Part]:
    """Each folder of tests, each row, and then the sanitizer's parts."""
    folders = collect(skipped)
    parts: dict[str, Part] = {}
    for folder, tests in folders.items():
        parts |= cut(folder, tests, TESTS_PER_PART)
    rows = output_of(*BENCHMARKS, "--list", failure="The benchmark rows could not be listed.")
    parts |= {f"bench-{row}": Part(row=row) for row in rows.split()}
    for tool in SANITIZER_TOOLS if shutil.which(SANITIZER) else ():
        for folder in SANITIZED_FOLDERS:
            parts |= cut(f"{tool}-{folder}", folders[folder], TESTS_PER_SANITIZED_PART, tool)
    return parts


def run_limited(*command: str, **environment: str) -> str:
    """Runs a command, and stops it and its children at the limit. Returns the verdict."""
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, start_new_session=True
    ) as child:
        try:
            return "passed" if child.wait(PART_SECONDS) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return f"FAILED: stopped after {PART_SECONDS} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def run_part(name: str, part: Part, out: Path, skipped: collections.Counter[str]) -> str:
    if part.row is not None:
        options = ("--platform", "gpu", "--rows", part.row, "--json", str(out / f"{name}.json"))
        return run_limited(*BENCHMARKS, *options)
    report = out / f"{name}.xml"
    report.unlink(missing_ok=True)
    command = [*PYTEST, f"--junitxml={report}", *part.tests]
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Several processes share the GPU.
    if part.tool is not None:
        # Ranvier and XLA handle the driver's errors themselves, and some tests provoke them.
        checks = ("--tool", part.tool, "--error-exitcode", "1", "--report-api-errors", "no")
        command = [SANITIZER, *checks, "--log-file", str(out / f"{name}.log"), *command]
        # XLA's own allocator cuts arrays from one block, in which no overrun would show.
        environment["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    elif importlib.util.find_spec("xdist"):
        command += ["-n", str(min(os.cpu_count() or 1, 4))]
    verdict = run_limited(*command, **environment)
    if report.exists():
        skips = ElementTree.parse(report).iter("skipped")
        skipped.update(skip.get("message", "") for skip in skips)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="names from --list; `bench` also means each `bench-*`; default all"
    )
    parser.add_argument("--list", action="store_true", help="print the parts' names and stop")
    parser.add_argument("--wheel", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check", help="for reports")
    args = parser.parse_args()
    skipped: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory(prefix="ranvier-") as scratch:
        use_package(args.wheel, Path(scratch))
        if not args.list:
            print(output_of(sys.executable, "-c", PROBE, failure="Found no GPU that can be used."))
        parts = find_parts(skipped)
        if args.list:
            print("\n".join(parts))
            return 0
        chosen = [] if args.parts else [name for name in parts if parts[name].tool is None]
        for wanted in args.parts:
            matches = [name for name in parts if f"{name}-".startswith(f"{wanted}-")]
            if not matches and wanted.startswith(SANITIZER_TOOLS) and not shutil.which(SANITIZER):
                parser.error(f"{wanted} needs {SANITIZER}, of the CUDA toolkit, on PATH")
            if not matches:
                parser.error(f"there is no part {wanted!r}; choose among {', '.join(parts)}")
            chosen += matches
        args.out.mkdir(parents=True, exist_ok=True)
        verdicts = {}
        for name in dict.fromkeys(chosen):
            print(f"== {name}", flush=True)
            start = time.monotonic()
            verdict = run_part(name, parts[name], args.out.resolve(), skipped)
            verdicts[name] = f"{time.monotonic() - start:4.0f} s  {verdict}"
    print("== Summary", *(f"{name:24}{verdict}" for name, verdict in verdicts.items()), sep="\n")
    for reason, count in skipped.items():
        print(f"Skipped {count}: {reason}")
    return int(any("FAILED" in verdict for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())

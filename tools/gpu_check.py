"""Runs every test marked `gpu`, then the GPU benchmark rows, in parts of under 6 minutes each.

It needs no network and builds nothing. It checks the wheel given with --wheel; else the checkout,
if its engine is built; else the newest wheel in dist/; else the installed package.
"""

import argparse
import collections
import contextlib
import dataclasses
import importlib.util
import os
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

PROBE = """
import jax, ranvier
from ranvier import _cuda
if reason := _cuda.unavailable_reason():
    raise SystemExit(reason)
print(f"Checking {ranvier.__path__[0]} on {[d.device_kind for d in jax.devices('cuda')]}")
"""


@dataclasses.dataclass(frozen=True)
class Part:
    """Some tests, or one benchmark row."""

    tests: tuple[str, ...] = ()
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


def find_parts(skipped: collections.Counter[str]) -> dict[str, Part]:
    """Each folder of tests, cut into equal parts if it is large, and then each row."""
    folders = collections.defaultdict(list)
    listing = output_of(*PYTEST, "--collect-only", failure="The tests could not be collected.")
    for line in listing.splitlines():
        if line.startswith("SKIPPED"):
            skipped[line.partition("] ")[2]] += 1
        elif line.startswith("tests/") and "::" in line:
            folders[Path(line.partition("::")[0]).parent.name].append(line)
    parts = {}
    for folder, tests in folders.items():
        count = -(-len(tests) // TESTS_PER_PART)
        for index in range(count):
            name = folder if count == 1 else f"{folder}-{index + 1}"
            parts[name] = Part(tests=tuple(tests[index::count]))
    rows = output_of(*BENCHMARKS, "--list", failure="The benchmark rows could not be listed.")
    return parts | {f"bench-{row}": Part(row=row) for row in rows.split()}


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
        if importlib.util.find_spec("brainevent") is None:
            skipped["benchmark rows need brainevent, their peer"] += 1
            return "skipped"
        options = ("--platform", "gpu", "--rows", part.row, "--json", str(out / f"{name}.json"))
        return run_limited(*BENCHMARKS, *options)
    report = out / f"{name}.xml"
    report.unlink(missing_ok=True)
    workers = ("-n", str(min(os.cpu_count() or 1, 4))) if importlib.util.find_spec("xdist") else ()
    verdict = run_limited(
        *(*PYTEST, *workers, f"--junitxml={report}", *part.tests),
        XLA_PYTHON_CLIENT_PREALLOCATE="false",  # Workers and their children share the GPU.
    )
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
        chosen = [] if args.parts else list(parts)
        for wanted in args.parts:
            matches = [name for name in parts if wanted in (name, name.rpartition("-")[0])]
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
    print("== Summary", *(f"{name:16}{verdict}" for name, verdict in verdicts.items()), sep="\n")
    for reason, count in skipped.items():
        print(f"Skipped {count}: {reason}")
    return int(any("FAILED" in verdict for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())

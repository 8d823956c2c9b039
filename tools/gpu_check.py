"""Checks Ranvier on a GPU, in order of value, so that a run cut short has said the most it could.

Step 1  `ranvier doctor --check`, and `ranvier demo coba` at scales 1 and 100.
Step 2  A sample of the tests that reaches every kernel.
Step 3  The benchmarks' rows D, A and B1, and the microcircuit.
Step 4  The sample under memcheck and racecheck; then every other test and row.

It needs no network and builds nothing. It checks the wheel given with --wheel; else the checkout,
if its engine is built; else the newest wheel in dist/; else the installed package.
"""

import argparse
import dataclasses
import functools
import importlib.util
import json
import os
import shutil
import signal
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import gpu_check_sample as sample
from gpu_check_guard import signal_when_parent_dies
from gpu_check_run import FAILED, PASSED, ROOT, SKIPPED, Processes, Report
from gpu_check_tests import Tests

RANVIER = (sys.executable, "-m", "ranvier")
BENCHMARKS = (sys.executable, "-m", "benchmarks")
SANITIZER = "compute-sanitizer"
# In units of a test's limit: how long a command may print nothing, and a sanitized test may take.
QUIET, QUIET_IN_STEP_4, SANITIZED = 2, 10, 5
# The arguments of `--rows` in step 3. Of rows D and Q, only these modules run on a GPU.
FIRST_ROWS = {"bench-D": "fused", "bench-A": "A", "bench-B1": "B1", "microcircuit": "microcircuit"}
OTHER_ROWS = ("B2", "B3", "B4", "B5", "B6", "C", "E", "F", "P", "T")

PROBE = """
import sys, jax, ranvier
from ranvier._runtime import cuda
try:
    device = cuda.usable_gpu() if sys.argv[1] == "gpu" else jax.devices("cpu")[0]
except ranvier.CUDANotInstalledError as error:
    sys.exit(f"No GPU can be checked. {error}\\nTo rehearse on the CPU, pass --platform cpu.")
assert jax.numpy.ones(2).sum() == 2
print(f"Checking {ranvier.__path__[0]} on {device.device_kind}, with jax {jax.__version__}")
"""


def python_path(wheel: Path | None, scratch: Path) -> str:
    """The PYTHONPATH under which child processes import the package to be checked."""
    checkout = ROOT / "python"
    given = [Path(path).resolve() for path in os.getenv("PYTHONPATH", "").split(os.pathsep) if path]
    paths = [path for path in given if path != checkout]
    if wheel is None and (checkout / "ranvier/_engine/lib").is_dir():
        paths.insert(0, checkout)
    elif wheel := wheel or max(ROOT.glob("dist/ranvier-*.whl"), key=os.path.getmtime, default=None):
        if not zipfile.is_zipfile(wheel):
            sys.exit(f"{wheel} is not a wheel. Build one with `make wheel`.")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(scratch / "package")
        paths.insert(0, scratch / "package")
    return os.pathsep.join(map(str, paths))


@dataclasses.dataclass(frozen=True)
class Run:
    processes: Processes
    report: Report
    platform: str
    jobs: int
    limit: float

    def command(self, words: Sequence[str], quiet: float = QUIET) -> tuple[str, str]:
        """Runs it, and reports its output as that comes. Gives its fault or "", and its output."""
        child, output = self.processes.start(words), ""
        try:
            while line := child.line(quiet * self.limit):
                self.report.say(f"  {line.rstrip()}")
                output += line
        except TimeoutError:
            self.report.say(f"  {child.stop()}")
            return f"stopped after {quiet * self.limit:.0f} s without output", output
        return f"the exit status is {child.status()}" if child.status() else "", output

    def probe(self, *before: str) -> bool:
        return not self.command([*before, sys.executable, "-c", PROBE, self.platform], SANITIZED)[0]

    def _conclude(self, name: str, start: float, fault: str) -> None:
        self.report.result(FAILED if fault else PASSED, name, time.monotonic() - start, fault)

    def check(self) -> None:
        start = time.monotonic()
        fault, _ = self.command([*RANVIER, "doctor", "--check", "--platform", self.platform])
        self._conclude("ranvier doctor --check", start, fault)

    def demo(self) -> None:
        for scale in ("1", "100"):
            start = time.monotonic()
            fault, output = self.command([*RANVIER, "demo", "coba", "--json", "--scale", scale])
            if not fault:
                found = json.loads(next(x for x in output.splitlines() if x.startswith("{")))
                if not (found["fused"] and 19 <= found["rate_hz"] <= 24):
                    fault = "it should be fused, and fire at 19 to 24 Hz"
            self._conclude(f"ranvier demo coba --scale {scale}", start, fault)

    def row(self, row: str, quiet: float) -> None:
        start, file = time.monotonic(), self.processes.scratch / f"{row}.json"
        options = ["--platform", self.platform, "--rows", row, "--json", str(file)]
        fault, _ = self.command([*BENCHMARKS, *options, *["--small"] * self.is_rehearsal], quiet)
        if fault or json.loads(file.read_text())["records"]:
            self._conclude(f"benchmark {row}", start, fault)
        else:
            self.report.result(SKIPPED, f"benchmark {row}", details="it gave no record")

    @property
    def is_rehearsal(self) -> bool:
        return self.platform == "cpu"

    def _tests(self, paths: Sequence[str]) -> Tests | None:
        if importlib.util.find_spec("pytest") is None:
            self.report.result(FAILED, "the tests", details="they need pytest: pip install pytest")
            return None
        return Tests(self.processes, self.report, self.platform, paths, self.limit)

    def _run_chosen(self, chosen: Sequence[str], sanitizer: Sequence[str] = ()) -> None:
        files = {test: test.partition("::")[0] for test in chosen}
        tests = self._tests(list(dict.fromkeys(files.values())))
        if tests is None or (collected := tests.collect()) is None:
            return
        present, reported = collected
        for test in chosen:
            if test not in present and files[test] not in reported:
                self.report.result(FAILED, test, details="there is no such test")
        if sanitizer:
            tests = dataclasses.replace(tests, seconds=SANITIZED * self.limit, sanitizer=sanitizer)
        tests.run([test for test in chosen if test in present], self.jobs)

    def sample(self) -> None:
        left_out = sample.NOT_ON_A_CPU if self.is_rehearsal else ()
        for test in left_out:
            self.report.result(SKIPPED, test, details="the CPU cannot stand in")
        self._run_chosen([test for test in sample.ALL if test not in left_out])

    def sanitize(self, tool: str) -> None:
        # Ranvier and XLA handle the driver's errors themselves, and some tests provoke them.
        command = [SANITIZER, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        if shutil.which(SANITIZER) is None:
            details = f"it needs {SANITIZER}, of the CUDA toolkit, on PATH"
            self.report.result(SKIPPED, tool, details=details)
        elif not self.probe(*command):
            self.report.result(SKIPPED, tool, details=f"{SANITIZER} cannot run JAX here; see above")
        else:
            self._run_chosen(list(sample.BUILT_IN), command)

    def tests(self, path: str | None = None) -> None:
        """Those under a path, or else all that are not in the sample."""
        tests = self._tests([path or "tests/python"])
        if tests is None or (collected := tests.collect()) is None:
            return
        chosen = [test for test in collected[0] if path or test not in sample.ALL]
        if not chosen:
            self.report.result(FAILED, tests.paths[0], details="it has no test marked gpu")
        elif self.is_rehearsal and path is None:
            self.report.result(
                SKIPPED, f"{len(chosen):,} tests", details="a rehearsal only collects them"
            )
        else:
            files = dict.fromkeys(test.partition("::")[0] for test in chosen)  # Quicker to collect.
            dataclasses.replace(tests, paths=[path] if path else list(files)).run(chosen, self.jobs)


Part = Callable[[Run], None]
STEPS: dict[str, dict[str, Part]] = {
    "1": {"check": Run.check, "demo": Run.demo},
    "2": {"sample": Run.sample},
    "3": {
        name: functools.partial(Run.row, row=row, quiet=QUIET) for name, row in FIRST_ROWS.items()
    },
    "4": {
        **{tool: functools.partial(Run.sanitize, tool=tool) for tool in ("memcheck", "racecheck")},
        "tests": Run.tests,
        **{
            f"bench-{row}": functools.partial(Run.row, row=row, quiet=QUIET_IN_STEP_4)
            for row in OTHER_ROWS
        },
    },
}


def choose(words: Sequence[str]) -> dict[str, Part]:
    """The parts that the words name, in the words' order."""
    chosen: dict[str, Part] = {}
    for word in words or STEPS:
        matches = {
            f"{step}: {name}": part
            for step, parts in STEPS.items()
            for name, part in parts.items()
            if word in (step, name, name.partition("-")[0])
        }
        if not matches:
            file, colons, test = word.partition("::")
            places = [path for path in (ROOT / "tests/python" / file, Path(file)) if path.exists()]
            if not places:
                raise ValueError(f"{word!r} is no step, part or path of tests; see --list")
            path = f"{places[0].resolve()}{colons}{test}"
            matches = {word: functools.partial(Run.tests, path=path)}
        chosen |= matches
    return chosen


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", help="steps, parts from --list, or paths of tests; by default, all")
    add("--list", action="store_true", help="print each step's parts and stop")
    add("--wheel", type=Path, metavar="FILE")
    add("--out", type=Path, default=ROOT / "build/gpu-check", metavar="DIR", help="for report.txt")
    add("--platform", choices=["gpu", "cpu"], default="gpu", help="cpu is a rehearsal")
    cores = min(len(os.sched_getaffinity(0)), 16)
    add("--jobs", type=positive, default=cores, help=f"tests at a time ({cores})")
    add("--limit", type=positive, default=60, metavar="SECONDS", help="for each test (60)")
    return parser


def run_parts(run: Run, parts: dict[str, Part]) -> int:
    ending, status = "Interrupted", 130
    try:
        run.report.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {' '.join(sys.argv)}")
        if not run.probe():
            ending, status = "Nothing was checked", 1
            return status
        for name, part in parts.items():
            run.report.begin(name)
            part(run)
        ending, status = ("Failed", 1) if run.report.failures else ("Done", 0)
    except KeyboardInterrupt:
        pass
    finally:
        run.report.close(ending)
    return status


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    if args.list:
        print("\n".join(f"{step}: {' '.join(parts)}" for step, parts in STEPS.items()))
        return 0
    try:
        parts, report = choose(args.parts), Report(args.out / "report.txt")
    except (ValueError, OSError) as error:
        parser.error(str(error))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "MAKELEVEL" in os.environ:  # A killed `make` tells its commands nothing.
        signal_when_parent_dies(signal.SIGTERM)
    with Processes() as processes:
        processes.environment |= {
            "PYTHONPATH": python_path(args.wheel, processes.scratch),
            # With both named, JAX fails where it would have fallen back on the CPU.
            "JAX_PLATFORMS": "cuda,cpu" if args.platform == "gpu" else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several processes share the GPU.
        }
        return run_parts(Run(processes, report, args.platform, args.jobs, args.limit), parts)


if __name__ == "__main__":
    sys.exit(main())

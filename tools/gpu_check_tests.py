"""Spreads tests over processes of pytest. One that hangs or crashes costs only itself."""

import collections
import contextlib
import dataclasses
import json
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from gpu_check_run import FAILED, PASSED, SKIPPED, TOOLS, Child, Processes, Report
from gpu_check_worker import MARK

COLLECTING_SECONDS = 180
DETAIL_LINES = 25
_VERDICTS = {"passed": PASSED, "failed": FAILED, "skipped": SKIPPED}


class NoAnswerError(Exception):
    """A worker hung or died, and has been stopped."""


def _shortened(text: str) -> str:
    lines = [line[:300] for line in text.strip().splitlines()]
    if len(lines) > 2 * DETAIL_LINES:
        lines[DETAIL_LINES:-DETAIL_LINES] = ["..."]
    return "\n".join(lines)


def _next_answer(worker: Child, seconds: float, may_end: bool = False) -> Any:
    """If it `may_end`, then what it printed, with an exit status of 0, is an answer too."""
    deadline, output = time.monotonic() + seconds, ""
    try:
        while line := worker.line(deadline - time.monotonic()):
            if MARK in line:
                return json.loads(line.partition(MARK)[2]) | {"output": output}
            output += line
    except TimeoutError:
        raise NoAnswerError(f"stopped after {seconds:.0f} s\n{output}{worker.stop()}") from None
    if worker.status() != 0 or not may_end:
        raise NoAnswerError(f"its process ended with the status {worker.status()}\n{output}")
    return {"output": output}


@dataclasses.dataclass(frozen=True)
class Tests:
    """The tests marked `gpu` under `paths`.

    Attributes:
        seconds: the limit of each.
        sanitizer: a command to run them under. Each then has its own process, whose exit status
            is the sanitizer's verdict.
    """

    processes: Processes
    report: Report
    platform: str
    paths: Sequence[str]
    seconds: float
    sanitizer: Sequence[str] = ()

    def _start(self) -> tuple[Child, Any]:
        # It shows its stacks a little before it is stopped.
        script = str(TOOLS / "gpu_check_worker.py"), self.platform, str(0.9 * self.seconds)
        # XLA's own allocator cuts arrays from one block, in which no overrun would show.
        variables = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"} if self.sanitizer else {}
        command = [*self.sanitizer, sys.executable, *script, *self.paths]
        worker = self.processes.start(command, **variables)
        return worker, _next_answer(worker, COLLECTING_SECONDS)

    def collect(self) -> tuple[list[str], set[str]] | None:
        """The tests' ids, and the files that it reports as giving none. None after a failure."""
        try:
            worker, found = dataclasses.replace(self, sanitizer=())._start()
        except NoAnswerError as error:
            self.report.result(FAILED, "collecting the tests", details=_shortened(str(error)))
            return None
        worker.stop()
        for file, (outcome, details) in found["files"].items():
            self.report.result(_VERDICTS[outcome], file, details=_shortened(details))
        return found["tests"], set(found["files"])

    def _run_one(self, worker: Child, test: str) -> bool:
        """Reports it, and says whether the worker can take another."""
        start, output = time.monotonic(), ""
        worker.send(test)
        try:
            answer = _next_answer(worker, self.seconds)
            if self.sanitizer:
                output = answer["output"] + answer["details"]
                worker.send("")
                _next_answer(worker, self.seconds, may_end=True)
        except NoAnswerError as error:
            answer = {"outcome": "failed", "details": f"{error}{output}", "works": False}
        verdict, details = _VERDICTS[answer["outcome"]], _shortened(answer["details"])
        self.report.result(verdict, test, time.monotonic() - start, details)
        return answer["works"] and not self.sanitizer

    def _work(self, waiting: collections.deque[str]) -> None:
        while waiting:
            try:
                worker, _ = self._start()
            except NoAnswerError as error:
                self.report.result(FAILED, "starting pytest", details=_shortened(str(error)))
                return
            with contextlib.suppress(IndexError):  # No test is left.
                while self._run_one(worker, waiting.popleft()):
                    pass
            worker.stop()

    def run(self, tests: Sequence[str], jobs: int) -> None:
        """Runs those of `collect`'s ids, in their order."""
        waiting = collections.deque(tests)
        threads = [
            threading.Thread(target=self._work, args=[waiting], daemon=True)
            for _ in range(min(jobs, len(tests)))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if waiting:
            self.report.result(FAILED, f"{len(waiting)} tests that no process was left to run")

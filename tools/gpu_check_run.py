"""What the parts of a run of gpu_check.py share: its child processes and its report."""

import collections
import contextlib
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

TOOLS = Path(__file__).resolve().parent
ROOT = TOOLS.parent
PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
# A process that is stuck in the GPU's driver may not die at once, and the run must go on.
STOP_SECONDS = 10


class Child:
    """A process whose output, with its errors, is read by lines."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            self._lines.put(line)
        self._lines.put("")

    def line(self, seconds: float) -> str:
        """The next line, or "" at the end. Raises TimeoutError."""
        try:
            line = self._lines.get(timeout=max(seconds, 0))
        except queue.Empty:
            raise TimeoutError from None
        if not line:
            self._lines.put("")
        return line

    def send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # The reader finds out that it has ended.
            print(line, file=self._process.stdin, flush=True)

    def status(self) -> int:
        """Its exit status, once its output has ended."""
        return self._process.wait()

    def stop(self) -> str:
        """Ends it and all that it started. Returns what was not yet read."""
        self._process.terminate()
        rest = ""
        with contextlib.suppress(TimeoutError):
            while line := self.line(STOP_SECONDS):
                rest += line
            self._process.wait()
        return rest


class Processes:
    """Child processes and a scratch folder, which go when this process ends, however it does."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="ranvier-"))
        self.environment = os.environ | {"TMPDIR": str(self.scratch), "PYTHONUNBUFFERED": "1"}
        self._lifeline, self._alive = os.pipe()
        # Each guard holds this one's input open, so it removes the folder after the last has ended.
        unused, self._in_use = os.pipe()
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; rm -rf "$0"', self.scratch],
            stdin=unused,
            start_new_session=True,
        )
        os.close(unused)
        self._lock, self._is_closed = threading.Lock(), False

    def start(self, command: Sequence[str], **variables: str) -> Child:
        guard = [sys.executable, "-IS", str(TOOLS / "gpu_check_guard.py"), str(self._lifeline)]
        with self._lock:
            if self._is_closed:
                raise SystemExit  # Ends the calling thread.
            process = subprocess.Popen(
                [*guard, *command],
                cwd=ROOT,
                env=self.environment | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                pass_fds=[self._lifeline, self._in_use],
                start_new_session=True,  # A signal to this process's group must spare the guard.
            )
        return Child(process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._is_closed = True
            os.close(self._alive)
            os.close(self._in_use)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._remover.wait(STOP_SECONDS)


class Report:
    """Prints each line, and appends it to a file, as it arrives."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._file = path, path.open("a", encoding="utf-8", buffering=1)
        self._lock, self._start = threading.RLock(), time.monotonic()
        self._parts: list[tuple[str, float, collections.Counter[str]]] = []
        self.failures: list[str] = []

    def say(self, text: str) -> None:
        with self._lock:
            if not self._file.closed:
                print(text, file=self._file)
                print(text, flush=True)

    def begin(self, part: str) -> None:
        self._parts.append((part, time.monotonic(), collections.Counter()))
        self.say(f"\n== {part}, at {time.monotonic() - self._start:.0f} s")

    def result(self, verdict: str, name: str, seconds: float = 0, details: str = "") -> None:
        """One line of details goes beside the name, and more go below it."""
        lines = details.strip().splitlines()
        after = f": {lines[0]}" if len(lines) == 1 else "".join(f"\n    {line}" for line in lines)
        with self._lock:
            self._parts[-1][2][verdict] += 1
            if verdict == FAILED:
                self.failures.append(name)
            self.say(f"{verdict:8}{seconds:6.1f} s  {name}{after}")

    def close(self, ending: str) -> None:
        """Adds the summary. Results that come later, of processes being killed, are dropped."""
        with self._lock:
            now = time.monotonic()
            self.say(f"\n== {ending}, at {now - self._start:.0f} s")
            ends = [start for _, start, _ in self._parts[1:]] + [now]
            for (part, start, counts), end in zip(self._parts, ends, strict=False):
                verdicts = ", ".join(
                    f"{counts[v]} {v}" for v in (PASSED, FAILED, SKIPPED) if counts[v]
                )
                self.say(f"{part:24}{end - start:5.0f} s  {verdicts or 'no result'}")
            for name in self.failures[:20]:
                self.say(f"{FAILED}  {name}")
            self.say(f"The report is {self.path}")
            self._file.close()

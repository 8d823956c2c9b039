"""Runs a command, and sees that neither it nor anything it starts outlives its caller.

    gpu_check_guard.py FD COMMAND...

FD is the reading end of a pipe that only the caller can write to, so it reaches its end when the
caller dies, even by SIGKILL. Then, or on SIGTERM, or when the command ends, all that is left is
killed. Killing a process group would miss compilers, which Ranvier starts in groups of their own.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def signal_when_parent_dies(number: int) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(number))


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # It may have just ended.
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def main(lifeline: int, command: list[str]) -> int:
    # Orphans become this process's children, so each round of killing uncovers the next.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    signals = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    child = subprocess.Popen(command, preexec_fn=lambda: signal_when_parent_dies(signal.SIGKILL))
    while child.poll() is None and not signals:
        if select.select([lifeline], [], [], 0.05)[0]:
            break
    status = -signal.SIGKILL if child.returncode is None else child.returncode
    while children := _children():
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        os.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))

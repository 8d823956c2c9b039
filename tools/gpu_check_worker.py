"""One process of pytest, which collects once and then runs the `gpu` tests that it is sent.

    gpu_check_worker.py PLATFORM SECONDS PYTEST_ARGUMENT...

It reads a test's id from each line of its input, and ends at an empty one. Each answer is a line of
JSON after MARK. A test that has run for SECONDS prints where each thread is.
"""

import faulthandler
import json
import os
import re
import sys
from typing import Any

MARK = "gpu_check: "


def use_the_cpu_as_the_gpu() -> None:
    """For a rehearsal: a test that asks for a GPU gets the CPU, and its kernels."""
    import jax

    from ranvier._runtime import cuda

    devices: Any = jax.devices
    vars(jax)["devices"] = lambda backend=None: devices("cpu")
    vars(cuda)["unavailable_reason"] = lambda: None


def _device_works() -> bool:
    """After a bad access, CUDA refuses all further work of the process."""
    import jax.numpy as jnp

    try:
        return float(jnp.ones(2).sum()) == 2
    except Exception:
        return False


def _outcome(reports: list[Any]) -> tuple[str, str]:
    for report in reports:
        if report.failed:
            return "failed", f"{report.longreprtext}\n{report.capstderr}"
    for report in reports:
        if report.skipped:
            reason = getattr(report, "wasxfail", None) or report.longrepr[2]
            return "skipped", reason.removeprefix("Skipped: ")
    return "passed", ""


class Worker:
    """A plugin of pytest."""

    def __init__(self, seconds: float) -> None:
        # pytest redirects the standard streams while a test runs.
        self._requests, self._answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        self._seconds = seconds
        self._reports: list[Any] = []
        self._files: dict[str, tuple[str, str]] = {}

    def _answer(self, **fields: Any) -> None:
        print(MARK + json.dumps(fields), file=self._answers, flush=True)

    def pytest_collectreport(self, report: Any) -> None:
        outcome, details = _outcome([report])
        missing = re.search(r"ModuleNotFoundError: No module named '(\w+)'", details)
        if missing and missing[1] != "ranvier":
            outcome, details = "skipped", f"needs the package {missing[1]}"
        if outcome != "passed":
            self._files[report.nodeid] = outcome, details

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        items = {item.nodeid: item for item in session.items}
        self._answer(tests=list(items), files=self._files)
        while name := self._requests.readline().rstrip("\n"):
            self._reports.clear()
            faulthandler.dump_traceback_later(self._seconds, file=self._answers)
            items[name].ihook.pytest_runtest_protocol(item=items[name], nextitem=None)
            faulthandler.cancel_dump_traceback_later()
            outcome, details = _outcome(self._reports)
            self._answer(
                outcome=outcome, details=details, works=outcome != "failed" or _device_works()
            )
        return True


def main(platform: str, seconds: str, *arguments: str) -> None:
    import pytest

    if platform == "cpu":
        use_the_cpu_as_the_gpu()
    options = ["-m", "gpu", "-qq", "--tb=short", "--no-summary", "-p", "no:cacheprovider"]
    pytest.main([*options, *arguments], plugins=[Worker(float(seconds))])


if __name__ == "__main__":
    main(*sys.argv[1:])

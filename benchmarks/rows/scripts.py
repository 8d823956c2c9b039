"""Rows U: the scripts of benchmarks/scripts, which never mention Ranvier, under `ranvier run`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks import harness

FOLDER = Path(__file__).parents[1] / "scripts"
FUSED = ("-m", "ranvier", "run")
UNFUSED = (*FUSED, "--no-fuse")


class Run(NamedTuple):
    seconds: float  # Of the whole script.
    calls: list[float]
    result: np.ndarray
    stderr: str


def run(launcher: tuple[str, ...], script: str, model: str, seed: int = 0, cache: str = "") -> Run:
    """With that folder as Ranvier's cache, or else an empty one."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "result.npz"
        command = [sys.executable, *launcher, FOLDER / f"{script}.py", model, saved, str(seed)]
        start = time.perf_counter()
        ended = subprocess.run(
            command,
            env=os.environ | {"RANVIER_CACHE_DIR": cache or folder},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if ended.returncode:
            raise RuntimeError(f"{model} failed.\n{ended.stderr}")
        with np.load(saved) as arrays:
            return Run(seconds, arrays["seconds"].tolist(), arrays["result"], ended.stderr)


def steps_alike(ours: np.ndarray, theirs: np.ndarray) -> int:
    """Raises unless they start alike, and then agree in their means."""
    are_alike = np.isclose(ours, theirs, rtol=1e-3, atol=1e-2).all(1)
    steps = len(ours) if are_alike.all() else int(are_alike.argmin())
    # BrainPy's Izhikevich neuron divides exp(x) - 1 by a tiny x, which magnifies the last place.
    if steps < 50 or not theirs[:steps].any():
        raise AssertionError(f"The results part after {steps} steps.")
    np.testing.assert_allclose(ours.mean(), theirs.mean(), rtol=0.1)
    return steps


def measure() -> Iterator[dict[str, Any]]:
    if not harness.has_peer():
        raise harness.Skipped("the scripts need BrainPy and brainevent")
    for name, model, bar, goal in (("U1", "steady", 15, 35), ("U2", "noisy", 8, 20)):
        pairs = [[run(launcher, "coba", model) for launcher in (FUSED, ())] for _ in range(3)]
        steps_alike(*(x.result for x in pairs[0]))
        ours, theirs = (
            1e6 * statistics.median(t for x in runs for t in x.calls[1:]) / len(runs[0].result)
            for runs in zip(*pairs, strict=True)
        )
        record = {"name": f"{name}: BrainPy's COBA, {model}", "unit": "us"}
        yield record | {"ranvier": ours, "peer": theirs, "bar": bar, "goal": goal}

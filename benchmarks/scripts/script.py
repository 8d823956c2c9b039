"""What the scripts of this folder share. They are written as users write them, for brainevent.

python benchmarks/scripts/brainpy_models.py MODEL RESULT.npz [SEED]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# Takes a seed, and gives the function that simulates. Its result has a row for each step.
Model = Callable[[int], Callable[[], Any]]


def main(*models: Model, calls: int = 1) -> None:
    """Saves the first call's result, and the seconds of each call."""
    name, path, *seed = sys.argv[1:]
    simulate = {model.__name__: model for model in models}[name](int(seed[0]) if seed else 0)
    results, seconds = [], []
    for _ in range(calls):
        start = time.perf_counter()
        result = np.asarray(simulate())
        seconds.append(time.perf_counter() - start)
        results = results or [result]
    np.savez(path, result=results[0], seconds=seconds)

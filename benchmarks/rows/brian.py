"""Row D: the COBA network in `fused_scan`, against Brian2's C++ standalone mode.

Brian2 gets the same synapses, first state and arithmetic, in float32. Only its run of the network
is timed, by its own clock: not its build, start-up or writing of results.
"""

import importlib.util
import math
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarks import harness
from benchmarks.rows import coba as in_scan
from benchmarks.rows import fused

import ranvier
from ranvier._cli import coba

# With these time constants, an Euler step decays as the benchmark's network does.
_MODEL = f"""
dv/dt = (-40 - v - ge * v + gi * (-80 - v)) / (20 * ms) : 1 (unless refractory)
dge/dt = -ge / ({coba.STEP_MS / -math.expm1(-0.02)} * ms) : 1
dgi/dt = -gi / ({coba.STEP_MS / -math.expm1(-0.01)} * ms) : 1
"""


def _standalone(neurons: int, steps: int, threads: int, folder: str) -> Callable[[], Any]:
    """Builds the program. Each call runs it, for its seconds and its share of refractory cells."""
    import brian2

    device = brian2.devices.device.all_devices["cpp_standalone"]
    brian2.set_device("cpp_standalone", build_on_run=False)
    device.reinit()
    device.activate(build_on_run=False)
    brian2.prefs.core.default_float_dtype = np.float32
    brian2.prefs.devices.cpp_standalone.openmp_threads = threads
    brian2.prefs.logging.console_log_level = "ERROR"
    brian2.defaultclock.dt = step = coba.STEP_MS * brian2.ms
    matrices, state = coba.build(neurons, 0)
    cells = brian2.NeuronGroup(
        neurons,
        _MODEL,
        method="euler",
        threshold="v >= -50",
        reset="v = -60",
        refractory=(coba.REFRACTORY_STEPS + 1) * step,  # Brian2 counts the spike's own step.
    )
    cells.v = np.asarray(state.v)
    network, first = brian2.Network(cells), 0
    for matrix, name in zip(matrices, ["ge", "gi"], strict=True):
        rows = matrix.shape[0]
        effect = f"{name}_post += {float(matrix.data.reshape(()))}"
        synapses = brian2.Synapses(cells[first : first + rows], cells, on_pre=effect)
        sources = np.repeat(np.arange(rows, dtype=np.int32), coba.FAN_OUT)
        synapses.connect(i=sources, j=np.asarray(matrix.indices).ravel())
        network.add(synapses)
        first += rows
    network.run(in_scan.SETTLING_STEPS * step, namespace={})
    network.run(steps * step, namespace={})
    device.build(directory=folder, run=False, with_output=False)

    def run() -> tuple[float, float]:
        device.run(directory=folder, with_output=False)
        return device._last_run_time, 1 - float(np.mean(cells.not_refractory[:]))

    return run


def _compare(neurons: int, steps: int) -> harness.Record:
    ours = harness.compile_for(lambda library: fused.workload(neurons, steps, library), ranvier)
    refractory = np.mean(ours().refractory > 0)
    records = []
    for threads in (0, os.cpu_count() or 1):
        with tempfile.TemporaryDirectory() as folder:
            theirs = _standalone(neurons, steps, threads, folder)
            np.testing.assert_allclose(theirs()[1], refractory, rtol=0.3)
            runs = [(harness.seconds(ours), theirs()[0]) for _ in range(harness.RUNS)]
        times = [statistics.median(each) / steps * 1e6 for each in zip(*runs, strict=True)]
        records.append(
            {
                "name": f"COBA in fused_scan against Brian2, {neurons:,} neurons",
                "unit": "us",
                "ranvier": times[0],
                "peer": times[1],
                "peer_configuration": f"{threads} OpenMP threads" if threads else "no OpenMP",
                "bar": 5,
            }
        )
    return min(records, key=lambda record: record["peer"])


def measure() -> list[harness.Record]:
    if importlib.util.find_spec("brian2") is None:
        print("  Brian2 is missing: pip install brian2")
        return []
    return [_compare(neurons, steps) for neurons, steps, _ in fused.SIZES]

"""Row D: the COBA network in `fused_scan`, against Brian2's C++ standalone mode.

Brian2 gets the same synapses, first state and arithmetic, in float32. Only its run of the network
is timed, by its own clock: not its build, start-up or writing of results.
"""

import importlib.util
import math
import os
import statistics
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarks import harness
from benchmarks.rows import coba as in_scan
from benchmarks.rows import fused

import ranvier
from ranvier.models._networks import coba
from ranvier.models._networks.network import STEP_MS

# With these time constants, an Euler step decays as the benchmark's network does.
_MODEL = f"""
dv/dt = (-40 - v - ge * v + gi * (-80 - v)) / (20 * ms) : 1 (unless refractory)
dge/dt = -ge / ({STEP_MS / -math.expm1(-0.02)} * ms) : 1
dgi/dt = -gi / ({STEP_MS / -math.expm1(-0.01)} * ms) : 1
"""


def standalone(threads: int) -> Any:
    """The module, ready for a new program in float32."""
    import brian2

    brian2.set_device("cpp_standalone", build_on_run=False)
    device = brian2.get_device()
    device.reinit()
    device.activate(build_on_run=False)
    warnings.filterwarnings("ignore", "overflow encountered in cast", module="brian2")
    brian2.prefs.core.default_float_dtype = np.float32
    brian2.prefs.devices.cpp_standalone.openmp_threads = threads
    brian2.defaultclock.dt = STEP_MS * brian2.ms
    return brian2


def _standalone(neurons: int, steps: int, threads: int, folder: str) -> Callable[[], Any]:
    """Builds the program. Each call runs it, for its seconds and the spikes while settling."""
    brian2 = standalone(threads)
    device, step = brian2.get_device(), brian2.defaultclock.dt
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
        pre = np.repeat(np.arange(rows, dtype=np.int32), coba.FAN_OUT)
        synapses.connect(i=pre, j=np.asarray(matrix.indices).ravel())
        network.add(synapses)
        first += rows
    monitor = brian2.SpikeMonitor(cells, record=False)
    network.add(monitor)
    network.run(in_scan.SETTLING_STEPS * step, namespace={})
    monitor.active = False
    network.run(steps * step, namespace={})
    device.build(directory=folder, run=False, with_output=False)

    def run() -> tuple[float, int]:
        device.run(directory=folder, with_output=False)
        return device._last_run_time, int(monitor.num_spikes)

    return run


def _spikes_while_settling(neurons: int) -> int:
    matrices, state = coba.build(neurons, 0)

    def step(state: coba.State, _: None) -> tuple[coba.State, Any]:
        state = coba.step(matrices, state)
        return state, state.spikes.sum()

    return int(ranvier.fused_scan(step, state, length=in_scan.SETTLING_STEPS)[1].sum())


def _compare(neurons: int, steps: int) -> harness.Record:
    ours = harness.compile_for(lambda library: fused.workload(neurons, steps, library), ranvier)
    ours()
    spikes = _spikes_while_settling(neurons)
    records = []
    for threads in (0, os.cpu_count() or 1):
        with tempfile.TemporaryDirectory() as folder:
            theirs = _standalone(neurons, steps, threads, folder)
            np.testing.assert_allclose(theirs()[1], spikes, rtol=0.05)
            runs = [(harness.seconds(ours), theirs()[0]) for _ in range(harness.RUNS)]
        times = [statistics.median(each) / steps * 1e6 for each in zip(*runs, strict=True)]
        records.append(
            {
                "name": f"COBA in fused_scan against Brian2, {neurons:,} neurons",
                "unit": "us",
                "ranvier": times[0],
                "peer": times[1],
                "peer_configuration": f"{threads} OpenMP threads" if threads else "no OpenMP",
                "floor": in_scan.work(neurons).microseconds(),
                "bar": 5,
                "goal": 12,
            }
        )
    return min(records, key=lambda record: record["peer"])


def measure() -> list[harness.Record]:
    if importlib.util.find_spec("brian2") is None:
        raise harness.Skipped("Brian2 is missing: pip install brian2")
    return [_compare(neurons, steps) for neurons, steps, _ in fused.SIZES]

"""Row P3: examples/inhibitory_plasticity.py against Brian2's C++ standalone mode, on one thread.

Brian2 gets the same synapses and first state, in float32, and keeps its traces in the synapses as
its own example does. Only its run of the network is timed, by its own clock.
"""

import importlib.util
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from benchmarks import harness
from benchmarks.rows import brian
from examples import inhibitory_plasticity as example

_NEURONS = """
dv/dt = (10 * (-60 - v) - ge * v + gi * (-80 - v) + 200) / (200 * ms) : 1 (unless refractory)
dge/dt = -ge / (5 * ms) : 1
dgi/dt = -gi / (10 * ms) : 1
"""
_PLASTIC = {
    "model": """
    w : 1
    dx/dt = -x / (20 * ms) : 1 (event-driven)
    dy/dt = -y / (20 * ms) : 1 (event-driven)
    """,
    "on_pre": "x += 1; w = clip(w + 0.01 * (y - 0.12), 0, 100); gi_post += w",
    "on_post": "y += 1; w = clip(w + 0.01 * x, 0, 100)",
}


def _standalone(synapses: Any, state: Any, folder: str) -> Callable[[], Any]:
    """Each call gives the seconds of a run, its last rate, and its weights."""
    brian2 = brian.standalone(threads=0)
    cells = brian2.NeuronGroup(
        example.NEURONS,
        _NEURONS,
        method="euler",
        threshold="v > -50",
        reset="v = -60",
        refractory=5 * brian2.ms,
    )
    cells.v = np.asarray(state.v)
    sources = cells[: example.EXCITATORY], *[cells[example.EXCITATORY :]] * 2
    effects = {"on_pre": "ge_post += 0.3"}, {"on_pre": "gi_post += 3"}, _PLASTIC
    monitor = brian2.SpikeMonitor(sources[0], record=False)
    network = brian2.Network(cells, monitor)
    for source, matrix, effect in zip(sources, synapses, effects, strict=True):
        edges, group = matrix.tocoo(), brian2.Synapses(source, cells, **effect)
        group.connect(i=np.asarray(edges.row), j=np.asarray(edges.col))
        network.add(group)
    counted = brian2.StateMonitor(monitor, "count", record=True, dt=4 * brian2.second)
    network.add(counted)
    network.run(5 * brian2.second, namespace={})
    device = brian2.get_device()
    device.build(directory=folder, run=False, with_output=False)

    def run() -> tuple[float, float, np.ndarray]:
        device.run(directory=folder, with_output=False)
        rate = np.mean(monitor.count[:] - counted.count[:, 1])
        return device._last_run_time, rate, np.asarray(group.w[:])

    return run


def measure() -> list[harness.Record]:
    if importlib.util.find_spec("brian2") is None:
        raise harness.Skipped("Brian2 is missing: pip install brian2")
    synapses, state = example.build()

    def ours() -> Any:
        return jax.block_until_ready(example.simulate(synapses, state))

    with tempfile.TemporaryDirectory() as folder:
        theirs = _standalone(synapses, state, folder)
        (last, own_rate), (_, rate, weights) = ours(), theirs()
        found = [
            [float(x) for x in (r, w.mean(), w.std())]
            for r, w in [(own_rate, last.weights), (rate, weights)]
        ]
        print(
            "  Hz, and the weights' mean and deviation: {}; in Brian2, {}".format(
                *np.round(found, 3)
            )
        )
        np.testing.assert_allclose(*found, rtol=0.05)
        runs = [(harness.seconds(ours), theirs()[0]) for _ in range(harness.RUNS)]
    times = [statistics.median(each) for each in zip(*runs, strict=True)]
    return [
        {
            "name": "Inhibitory plasticity for 5 s, against Brian2",
            "unit": "s",
            "ranvier": times[0],
            "peer": times[1],
            "peer_configuration": "one thread",
            "bar": 6,
            "goal": 15,
        }
    ]

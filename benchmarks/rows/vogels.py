"""Row P3: examples/inhibitory_plasticity.py against Brian2's C++ standalone mode, on one thread.

Brian2 gets the same synapses and first state, in float32, and keeps its traces in the synapses as
its own example does. Only its run of the network is timed, by its own clock. The network is
chaotic, so each run has other first voltages, and the means over the runs are compared.
"""

import importlib.util
import tempfile
import time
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
counted : integer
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


def _standalone(synapses: Any, folder: str) -> Callable[[Any], Any]:
    """Each call takes the first voltages, and gives its seconds, last rate and weights."""
    brian2 = brian.standalone(threads=0)
    cells = brian2.NeuronGroup(
        example.NEURONS,
        _NEURONS,
        method="euler",
        threshold="v > -50",
        reset="v = -60; counted += int(t >= 4 * second)",
        refractory=5 * brian2.ms,
    )
    sources = cells[: example.EXCITATORY], *[cells[example.EXCITATORY :]] * 2
    effects = {"on_pre": "ge_post += 0.3"}, {"on_pre": "gi_post += 3"}, _PLASTIC
    network = brian2.Network(cells)
    for source, matrix, effect in zip(sources, synapses, effects, strict=True):
        edges, group = matrix.tocoo(), brian2.Synapses(source, cells, **effect)
        group.connect(i=np.asarray(edges.row), j=np.asarray(edges.col))
        network.add(group)
    network.run(5 * brian2.second, namespace={})
    device = brian2.get_device()
    device.build(directory=folder, run=False, with_output=False)

    def run(v: Any) -> tuple[float, float, np.ndarray]:
        device.run(directory=folder, with_output=False, run_args={cells.v: np.asarray(v)})
        rate = np.mean(cells.counted[: example.EXCITATORY])
        return device._last_run_time, rate, np.asarray(group.w[:])

    return run


def measure() -> list[harness.Record]:
    if importlib.util.find_spec("brian2") is None:
        raise harness.Skipped("Brian2 is missing: pip install brian2")
    synapses, state = example.build()

    def ours(v: Any) -> tuple[float, float, Any]:
        start = time.perf_counter()
        last, rate = jax.block_until_ready(example.simulate(synapses, state._replace(v=v)))
        return time.perf_counter() - start, float(rate), last.weights

    ours(state.v)
    with tempfile.TemporaryDirectory() as folder:
        simulators = ours, _standalone(synapses, folder)
        runs = [[run(np.roll(state.v, k)) for run in simulators] for k in range(harness.RUNS)]
    figures = np.array([[(t, rate, w.mean(), w.std()) for t, rate, w in pair] for pair in runs])
    times, found = np.median(figures[..., 0], 0), figures[..., 1:].mean(0)
    print("  Hz, and the weights' mean and deviation: {}; in Brian2, {}".format(*found.round(3)))
    np.testing.assert_allclose(*found, rtol=0.05)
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

"""Row Q2: Brunel's network of 12,500 neurons in `fused_scan`, against NEST on all cores.

NEST draws its own synapses and input by the same rules, so the rates are compared. Only its
simulation is timed, after a first stretch in which it builds its tables.
"""

import importlib.util
import os
import statistics
import time
from collections.abc import Callable

import numpy as np
from benchmarks import floor, harness
from benchmarks.rows import small

from ranvier.models._networks import brunel
from ranvier.models._networks.network import STEP_MS

STEPS, NEST_STEPS, SETTLING_STEPS = 10_000, 1000, 500


def _in_nest(neurons: int) -> Callable[[], tuple[float, float]]:
    """Each call gives the seconds of a step, and the rate."""
    os.environ["PYNEST_QUIET"] = "1"
    import nest

    nest.verbosity = nest.VerbosityLevel.ERROR
    nest.set(resolution=STEP_MS, local_num_threads=os.cpu_count() or 1)
    values = {"tau_m": 20.0, "t_ref": 2.0, "E_L": 0.0, "V_reset": 10.0, "V_th": 20.0}
    cells = nest.Create("iaf_psc_delta", neurons, values | {"V_m": nest.random.uniform(0, 20)})
    noise, recorder = (
        nest.Create("poisson_generator", 1, {"rate": 20_000.0}),
        nest.Create("spike_recorder"),
    )
    excitatory = neurons * 4 // 5
    nest.Connect(noise, cells, syn_spec={"weight": 0.1, "delay": 1.5})
    for sources, inputs, weight in [
        (cells[:excitatory], 1000, 0.1),
        (cells[excitatory:], 250, -0.5),
    ]:
        rule = {"rule": "fixed_indegree", "indegree": inputs, "allow_multapses": False}
        nest.Connect(sources, cells, rule, {"weight": weight, "delay": 1.5})
    nest.Connect(cells[:500], recorder)
    nest.Simulate(SETTLING_STEPS * STEP_MS)

    def run() -> tuple[float, float]:
        recorder.n_events, start = 0, time.perf_counter()
        nest.Simulate(NEST_STEPS * STEP_MS)
        seconds = time.perf_counter() - start
        return seconds / NEST_STEPS, recorder.n_events / 500 / (NEST_STEPS * STEP_MS / 1000)

    return run


def measure() -> list[harness.Record]:
    if importlib.util.find_spec("nest") is None:
        raise harness.Skipped("NEST is missing: pip install nest-simulator")
    ours = small.fused(brunel.network(1, seed=0), STEPS)
    counts = np.asarray(ours())
    rate, theirs = counts.mean() / (STEPS * STEP_MS / 1000), _in_nest(counts.size)
    runs = [(harness.seconds(ours) / STEPS, *theirs()) for _ in range(harness.RUNS)]
    own, peer, rates = zip(*runs, strict=True)
    np.testing.assert_allclose(rate, np.mean(rates), rtol=0.05)
    added = 1250 * counts.sum() / STEPS
    return [
        {
            "name": "Brunel's network against NEST",
            "unit": "us",
            "ranvier": 1e6 * statistics.median(own),
            "peer": 1e6 * statistics.median(peer),
            "peer_configuration": f"{os.cpu_count()} threads",
            "floor": floor.Work(
                5000 * counts.size, 4 * added, 0, added, counts.size
            ).microseconds(),
            "bar": 25,
            "goal": 50,
        }
    ]

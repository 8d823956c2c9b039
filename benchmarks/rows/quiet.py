"""Row Q1: a brain of a fly's size in which few neurons fire, against Brian2's standalone mode.

The model is that of `ranvier demo fly`, written in five ways. Brian2 gets the same synapses and
kicks, in float32, with or without OpenMP, whichever is faster. Only its run is timed.
"""

import functools
import importlib.util
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from benchmarks import floor, harness
from benchmarks.rows import brian

import ranvier
from ranvier import simulation
from ranvier.models._networks import fly
from ranvier.models._networks.network import STEP_MS

NEURONS, EDGES, DRIVEN, RATE, STEPS = 127_400, 15_000_000, 20, 150, 5000
# The refractory counter's type, what the queue holds, and the form of the drive.
WAYS = [
    ("int8", "spikes", "scatter"),
    ("int16", "input", "padded"),
    ("int32", "spikes", "padded"),
    ("int32", "input", "scatter"),
    ("float32", "input", "padded"),
]


@functools.cache
def brain() -> fly.Brain:
    """The first neurons are driven."""
    random = np.random.default_rng(0)
    degrees = random.lognormal(0, 1.1, NEURONS)
    degrees = np.rint(degrees * EDGES / degrees.sum()).astype(np.int64)
    pre = np.repeat(np.arange(NEURONS, dtype=np.int32), degrees)
    near = np.minimum(pre // 1000 * 1000 + random.integers(1000, size=pre.size), NEURONS - 1)
    post = np.where(random.random(pre.size) < 0.6, near, random.integers(NEURONS, size=pre.size))
    signs = np.where(random.random(NEURONS) < 0.6, 1, -1)
    signs[:DRIVEN] = 12
    counts = np.minimum(random.zipf(2, pre.size), 400) * signs[pre]
    matrix = scipy.sparse.csr_array((counts, post, np.append(0, degrees.cumsum())), (NEURONS,) * 2)
    matrix.sort_indices()
    return fly.build(matrix, range(DRIVEN))


def _kicks(clock: simulation.Clock) -> jax.Array:
    return fly.kicks(0, 0, clock, DRIVEN, RATE)


def stepper(way: tuple[str, str, str], brain: fly.Brain) -> tuple[Any, Any]:
    """A step that counts each neuron's spikes, and its first carry."""
    dtype, held, drive = way
    f = simulation.propagators(STEP_MS, tau_m=20, tau_syn=5)
    is_driven = jnp.zeros(NEURONS, bool).at[brain.stimulated].set(True)

    def step(carry: Any, _: None) -> tuple[Any, None]:
        (v, g, refractory, queue), clock, counts = carry
        left = jnp.maximum(refractory - 1, 0)
        v = jnp.where(left > 0, v, f.v_to_v * v + f.g_to_v * g)
        spikes = v > fly.THRESHOLD_MV
        queue, due = queue.pop()
        if held == "spikes":
            due, sent = ranvier.BinaryArray(due) @ brain.synapses, spikes
        else:
            sent = ranvier.BinaryArray(spikes) @ brain.synapses
        kicks = fly.KICK_MV * _kicks(clock)
        if drive == "scatter":
            v = v.at[brain.stimulated].add(kicks)
        else:
            v = v + jnp.pad(kicks, (0, NEURONS - DRIVEN))
        state = (
            jnp.where(spikes, 0, v),
            jnp.where(spikes | (left > 0), 0, f.g_to_g * g + due),
            jnp.where(spikes & ~is_driven, 22, left),
            queue.add(sent, fly.DELAY_STEPS),
        )
        return (state, clock.tick(), counts + spikes), None

    queue = simulation.Queue.empty(NEURONS, fly.DELAY_STEPS, bool if held == "spikes" else float)
    state = jnp.zeros(NEURONS), jnp.zeros(NEURONS), jnp.zeros(NEURONS, dtype), queue
    return step, (state, simulation.Clock.at(0), jnp.zeros(NEURONS, np.int32))


def workload(way: tuple[str, str, str], _: Any = None) -> Any:
    def run(brain: fly.Brain) -> jax.Array:
        return ranvier.fused_scan(*stepper(way, brain), length=STEPS)[0][-1]

    return run, (brain(),)


def _standalone(threads: int, folder: str) -> Callable[[], Any]:
    """Each call gives the seconds of a run, and each neuron's spikes."""
    brian2 = brian.standalone(threads)
    ms, device = brian2.ms, brian2.get_device()
    cells = brian2.NeuronGroup(
        NEURONS,
        """dv/dt = (g - v) / (20 * ms) : 1 (unless refractory)
        dg/dt = -g / (5 * ms) : 1 (unless refractory)
        pause : second""",
        method="exact",
        threshold="v > 7",
        reset="v = 0; g = 0",
        refractory="pause",
    )
    cells.pause = f"2.2 * ms * int(i >= {DRIVEN})"
    edges = brain().synapses.tocoo()
    synapses = brian2.Synapses(cells, cells, "w : 1", on_pre="g_post += w", delay=1.8 * ms)
    synapses.connect(i=np.asarray(edges.row), j=np.asarray(edges.col))
    synapses.w = np.asarray(edges.data)
    drawn = jax.lax.scan(lambda c, _: (c.tick(), _kicks(c)), simulation.Clock.at(0), None, STEPS)
    steps, kicked = np.nonzero(np.asarray(drawn[1]))
    source = brian2.SpikeGeneratorGroup(DRIVEN, kicked, (steps + 0.5) * STEP_MS * ms)
    drive = brian2.Synapses(source, cells, on_pre=f"v_post += {fly.KICK_MV}")
    drive.connect(i=np.arange(DRIVEN), j=np.arange(DRIVEN))
    monitor = brian2.SpikeMonitor(cells, record=False)
    network = brian2.Network(cells, synapses, source, drive, monitor)
    network.run(STEPS * brian2.defaultclock.dt, namespace={})
    device.build(directory=folder, run=False, with_output=False)

    def run() -> tuple[float, np.ndarray]:
        device.run(directory=folder, with_output=False)
        return device._last_run_time, np.asarray(monitor.count[:])

    return run


def measure() -> Iterator[harness.Record]:
    if importlib.util.find_spec("brian2") is None:
        raise harness.Skipped("Brian2 is missing: pip install brian2")
    ours = [harness.compile_for(functools.partial(workload, way), ranvier) for way in WAYS]
    counts = [np.asarray(program()) for program in ours]
    np.testing.assert_array_equal(counts, [counts[0]] * len(WAYS))
    print(f"  {np.count_nonzero(counts[0]):,} neurons fire, {counts[0].sum():,} times in all")
    peer, own = {}, []
    for threads in (0, os.cpu_count() or 1):
        with tempfile.TemporaryDirectory() as folder:
            theirs, times = _standalone(threads, folder), []
            for _ in range(harness.RUNS):
                seconds, spikes = theirs()
                times.append(seconds)
                own.append(list(map(harness.seconds, ours)))
            np.testing.assert_allclose(spikes.sum(), counts[0].sum(), rtol=0.05)
        peer[f"{threads} OpenMP threads" if threads else "no OpenMP"] = statistics.median(times)
    fastest = min(peer, key=peer.__getitem__)
    for way, seconds in zip(WAYS, np.median(own, 0), strict=True):
        state = NEURONS * (12 + np.dtype(way[0]).itemsize)
        yield {
            "name": "The quiet brain against Brian2: {}, a queue of {}, {} drive".format(*way),
            "unit": "us",
            "ranvier": seconds / STEPS * 1e6,
            "peer": peer[fastest] / STEPS * 1e6,
            "peer_configuration": fastest,
            "floor": floor.Work(state, updated=state).microseconds(),
            "bar": 4,
            "goal": 20,
        }

"""Runs a reference network on one device, and times it."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier.models._networks.network import Network


class Outcome(NamedTuple):
    counts: np.ndarray  # Of each neuron's spikes.
    steps: int
    seconds: float
    is_fused: bool
    recording: simulation.Recording | None


def on_one_device(
    network: Network, warmup: int, steps: int, *, stride: int, fuse: bool, progress: bool | None
) -> Outcome:
    """Records every `stride`-th neuron, or none if that is 0. Ctrl-C gives fewer steps."""
    shown = slice(None, None, stride)
    times: list[float] = []

    def step(carry: Any, _: None) -> Any:
        carry, counts = carry
        carry, spikes = network.advance(carry)
        return (carry, counts + spikes), simulation.record(spikes, shown) if stride else None

    def run(start: Callable[[], Any], length: int) -> Any:
        """Nothing here keeps the first state, which may be large."""
        return simulation.run(
            step,
            (start(), jnp.zeros(network.neurons, np.int32)),
            length=length,
            fuse=fuse,
            progress=progress,
            watch=lambda *_: times.append(time.perf_counter()),
        )

    carries = [run(network.start, warmup)[0][0] if warmup else network.start()]
    times.clear()
    try:
        (_, counts), recording = run(carries.pop, steps)
    except simulation.Interrupted as stop:
        if stop.steps == 0:
            raise
        (_, counts), recording, steps = stop.state, stop.outputs, stop.steps
    return Outcome(np.asarray(counts), steps, times[-1] - times[0], fuse, recording)

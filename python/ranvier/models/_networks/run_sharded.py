"""Runs a reference network on several devices, with checkpoints."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier import sharding, simulation
from ranvier._runtime.errors import UsageError
from ranvier._runtime.progress import bar
from ranvier.models._networks.network import STEP_MS, Network
from ranvier.models._networks.run import Outcome

_CHUNK_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """Where a run is saved as it goes."""

    folder: Path
    every: int  # Steps.
    resume: bool
    run: dict[str, str]  # The options that must not change when the run is resumed.

    def save(self, carry: Any, steps: int, seconds: float) -> None:
        parts = jax.tree.leaves(carry, is_leaf=lambda x: isinstance(x, sharding.ShardedArray))
        saved = {"run": self.run, "steps": steps, "seconds": seconds, "carry": parts}
        try:
            sharding.save(self.folder, saved)
        except OSError as error:
            raise UsageError(f"--checkpoint: {error}.") from error

    def load(self, neurons: sharding.Partition, like: Any) -> tuple[Any, int, float]:
        """What `save` was given."""
        try:
            saved = sharding.load(self.folder, neurons)
        except ValueError as error:
            raise UsageError(f"cannot resume: {error}") from error
        if not isinstance(saved, dict) or "run" not in saved:
            raise UsageError(f"{self.folder} is not a checkpoint of this command.")
        for name in sorted(self.run.keys() & saved["run"].keys()):
            if (was := saved["run"][name]) != self.run[name]:
                raise UsageError(f"the checkpoint has {name} {was}, not {self.run[name]}.")
        carry = jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(saved["carry"]))
        return carry, saved["steps"], saved["seconds"]


def _step(step: Any, stride: int, params: Any, state: Any, arrived: jax.Array, _: None) -> Any:
    after, spikes = step(params, state[0], arrived)
    shown = simulation.record(arrived, slice(None, None, stride)).words if stride else None
    return (after, state[1] + spikes), spikes, shown


def _chunks(done: int, warmup: int, total: int, every: int, delay: int) -> Iterator[int]:
    """Lengths that end with the warm-up and at each checkpoint."""
    while done < total:
        ends = total, warmup if done < warmup else total, (done // every + 1) * every
        yield (length := min(min(ends) - done, -(-_CHUNK_STEPS // delay) * delay))
        done += length


def on_mesh(
    network: Network,
    warmup: int,
    steps: int,
    mesh: jax.sharding.Mesh,
    checkpoints: Checkpoints | None,
    *,
    stride: int,
    fuse: bool,
    progress: bool | None,
) -> Outcome:
    """As `on_one_device`."""
    whole = network.params, (network.state, np.zeros(network.neurons, np.int32))
    params, state = sharding.partition(whole, mesh)
    neurons, carry = state[1].partition, (state, sharding.silence(network.neurons, network.delay))
    done, seconds = 0, 0.0
    if checkpoints and checkpoints.resume:
        carry, done, seconds = checkpoints.load(neurons, carry)
    if done > warmup + steps:
        raise UsageError(f"the checkpoint is at {(done - warmup) * STEP_MS:g} ms, beyond --ms.")
    step = functools.partial(_step, network.step, stride)

    @functools.partial(jax.jit, static_argnums=2)
    def advance(params: Any, carry: Any, length: int) -> Any:
        return sharding.scan(step, params, carry, length=length, fuse=fuse)

    every = checkpoints.every if checkpoints else warmup + steps
    plan = functools.partial(_chunks, done, warmup, warmup + steps, every, network.delay)
    programs = {n: advance.lower(params, carry, n).compile() for n in sorted(set(plan()))}
    raster: list[np.ndarray] = []
    # One assignment moves all three on, so they agree wherever Ctrl-C strikes.
    reached = first, _, _ = done, carry, seconds
    try:
        show = False if jax.process_index() else progress
        with bar(warmup + steps - first, show, unit="step") as reach:
            for length in plan():
                begin = time.perf_counter()
                carry, shown = jax.block_until_ready(programs[length](params, carry))
                if done >= warmup:
                    seconds += time.perf_counter() - begin
                    raster += [np.asarray(shown)] if stride else []
                done += length
                if done == warmup:
                    carry = (carry[0][0], state[1]), carry[1]
                reached = done, carry, seconds
                if checkpoints and (done % every == 0 or done == warmup + steps):
                    checkpoints.save(carry, done, seconds)
                reach(reached[0] - first)
    except KeyboardInterrupt:
        if reached[0] <= warmup or jax.process_count() > 1:
            raise
    done, ((_, counts), flying), seconds = reached
    recording = None
    if stride:
        # The steps recorded the spikes that arrived; the last ones are still in flight.
        last = simulation.Recording(flying, range(network.neurons)).to_dense()
        tail = simulation.record(last, slice(None, None, stride))
        rows = np.concatenate([*raster, np.zeros_like(tail.words)[:0]])[: done - max(first, warmup)]
        words = np.concatenate([rows, tail.words])[network.delay :]
        recording = simulation.Recording(words, tail.neurons)
    return Outcome(np.asarray(counts), done - warmup, seconds, fuse, recording)

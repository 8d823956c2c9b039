"""Row S: memory, traffic and time of networks on 1 to 4 host devices.

It needs no peer, and runs alone as `python -m benchmarks.rows.sharded [coba] [brunel] [share]`.
"""

import dataclasses
import functools
import json
import math
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import harness

import ranvier
from ranvier import sharding
from ranvier.models._networks import brunel, coba
from ranvier.sharding import _exchange

NETWORKS = {"coba": (coba, 25), "brunel": (brunel, 1)}
STEPS = 600
CHECKED_STEPS = 100


def _whole(network: Any) -> harness.Program:
    def run(params: Any, carry: Any) -> Any:
        advance = dataclasses.replace(network, params=params).advance
        return ranvier.fused_scan(lambda c, _: (advance(c)[0], None), carry, length=STEPS)[0]

    program, args = jax.jit(run), (network.params, network.start())
    return lambda: jax.block_until_ready(program(*args))


def _check_against_plain_jax(network: Any) -> None:
    """The spikes of the first steps, before chaos has had time to part two right runs."""

    def spikes(scan: Any) -> np.ndarray:
        def run(params: Any, carry: Any) -> Any:
            advance = dataclasses.replace(network, params=params).advance
            return scan(advance, carry, length=CHECKED_STEPS)[1]

        return np.asarray(jax.jit(run)(network.params, network.start()))

    ours = spikes(ranvier.fused_scan)
    ranvier.config.set_backend("cpu", "jax_raw")
    try:
        theirs = spikes(jax.lax.scan)
    finally:
        ranvier.config.clear_backends()
    assert (ours != theirs).sum() < 0.01 * theirs.sum(), "the spikes are not those of plain JAX"


def _sharded(network: Any) -> tuple[harness.Program, dict[str, float]]:
    matrix = jax.tree.leaves(network.params, lambda x: isinstance(x, sharding.ShardedMatrix))[0]
    params, state = sharding.partition((network.params, network.state), matrix.partition)
    args = params, (state, sharding.silence(network.neurons, network.delay))

    def step(params: Any, state: Any, arrived: Any, _: None) -> Any:
        return *network.step(params, state, arrived), None

    program = jax.jit(functools.partial(sharding.scan, step, length=STEPS)).lower(*args).compile()
    memory = program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    # Read from the compiled program, whose one collective runs once per delay.
    shapes = re.findall(r"= u32\[([\d,]+)\]\S* all-gather", program.as_text())
    received = sum(4 * math.prod(map(int, shape.split(",")[1:])) for shape in shapes)
    figures = {
        "MB a device": held / 1e6,
        "bytes into a device a step": received * (matrix.partition.mesh.size - 1) / network.delay,
    }
    return lambda: jax.block_until_ready(program(*args)[0]), figures


def _records(name: str) -> Iterator[harness.Record]:
    module, scale = NETWORKS[name]
    programs, figures = {}, {}
    for devices in range(5):
        mesh = sharding.Partition.even(devices, devices).mesh if devices else None
        network = module.network(scale=scale, seed=0, mesh=mesh)
        if not devices:
            _check_against_plain_jax(network)
        where = f"on {devices} of 4 devices" if devices else "unsharded"
        label = f"{network.title}, {network.neurons:,} neurons, {where}"
        programs[label], figures[label] = _sharded(network) if devices else (_whole(network), {})
    results = [program() for program in programs.values()]
    voltages = [jax.device_get(results[0][0][0]), *(r[0][0].gather() for r in results[1:])]
    assert all((v == voltages[0]).all() for v in voltages), "the number of devices changed a result"
    runs = [[harness.seconds(p) for p in programs.values()] for _ in range(harness.RUNS)]
    for label, times in zip(programs, zip(*runs, strict=True), strict=True):
        for unit, value in (
            figures[label] | {"us": statistics.median(times) / STEPS * 1e6}
        ).items():
            yield {"name": label, "unit": unit, "ranvier": value, "at_most": None}


def _one_of_many(packed: bool) -> Iterator[harness.Record]:
    """One of 512 devices takes in the spikes of 10 million neurons at 10 Hz, with 1,024 targets."""
    neurons, steps = 512 * 20_000, 15
    matrix = sharding.fixed_fan_out((neurons, 20_000), 2, 1, seed=0)
    random = np.random.default_rng(0)
    spikes = [random.random(neurons) < 1e-3 for _ in range(steps)]
    words = jnp.stack([ranvier.bitpack(fired, 0) for fired in spikes])

    def read(*args: Any) -> Any:
        return (
            _exchange.as_events(*args) if packed else ranvier.BinaryArray(_exchange.unpack(*args))
        )

    def epoch(matrix: Any, total: Any, words: Any) -> Any:
        def step(total: Any, words: Any) -> Any:
            return total + read(words, neurons) @ matrix, None

        return ranvier.fused_scan(step, total, words)[0]

    total = sharding.partition(np.zeros(20_000, np.float32), matrix.partition)

    def program() -> Any:
        return jax.block_until_ready(sharding.on_shards(epoch, matrix, total, words))

    targets = np.asarray(ranvier.random.fixed_fan_out(matrix.shape, 2, seed=0).indices)
    expected = sum(np.bincount(targets[fired].ravel(), minlength=20_000) for fired in spikes)
    np.testing.assert_array_equal(program().gather(), expected)
    seconds = statistics.median(harness.seconds(program) for _ in range(harness.RUNS))
    name = (
        f"Input from {neurons:,} neurons to one device of 512, {'packed' if packed else 'as bool'}"
    )
    yield {"name": name, "unit": "us", "ranvier": seconds / steps * 1e6, "at_most": None}


def measure() -> list[harness.Record]:
    """In another process, since JAX fixes its devices when it starts."""
    lines = subprocess.check_output([sys.executable, "-m", __name__], text=True).splitlines()
    return list(map(json.loads, lines))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    for chosen in sys.argv[1:] or [*NETWORKS, "share"]:
        for record in (
            [*_one_of_many(False), *_one_of_many(True)] if chosen == "share" else _records(chosen)
        ):
            print(json.dumps(record), flush=True)

"""Long runs: however they are cut, threaded or interrupted, the spikes are the same."""

import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import manual
import numpy as np
import pytest
from simulation_support import LOOPS, assert_equal, noisy_network

import ranvier
from ranvier import simulation as sim


@pytest.fixture(scope="module")
def network():
    return noisy_network(300)


@pytest.mark.parametrize("loop", LOOPS)
def test_37_and_63_ms_are_100_ms(network, loop, capsys):
    step, state = network
    whole = LOOPS[loop](step, state, length=1000)

    def press_ctrl_c(steps, _):
        if steps == 370:
            os.kill(os.getpid(), signal.SIGINT)

    options = {"fuse": loop == "fused", "progress": True}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="after 370 steps") as caught:
            sim.run(step, state, length=1110, chunk=185, watch=press_ctrl_c, **options)
    finally:
        signal.signal(signal.SIGINT, previous)
    stop = caught.value
    assert stop.state[1].ring.any() and stop.state[2].ring.any(), "no spikes are in flight"
    end, rest = sim.run(step, stop.state, length=630, **options)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), stop.outputs, rest)
    assert_equal((end, joined), whole)
    assert "630/630" in capsys.readouterr().err


@pytest.mark.slow
def test_one_and_eight_threads_give_the_same_spikes():
    def with_threads(count):
        command = [sys.executable, Path(__file__).with_name("simulation_support.py")]
        environment = {**os.environ, "PJRT_NPROC": str(count), "JAX_PLATFORMS": "cpu"}
        environment.pop("XLA_FLAGS", None)
        *hashes, threads = subprocess.check_output(command, env=environment, timeout=600).split()
        assert int(threads) == count
        return hashes

    assert with_threads(1) == with_threads(8)


def test_a_run_compiles_once_and_does_not_hold_its_arrays(caplog):
    big, traces, seen = jnp.arange(10**6, dtype=np.float32), [], []
    look_up = jax.jit(lambda index: big[index])

    def step(total, index):
        traces.append(None)
        return total + look_up(index), total

    xs = np.arange(30_000, dtype=np.int32) % 7
    with jax.log_compiles():
        total, ys = sim.run(step, np.float32(0), xs, watch=lambda steps, _: seen.append(steps))
    compiles = [line for line in caplog.messages if line.startswith("Compiling jit(advance)")]
    assert len(traces) == len(compiles) == 1 and "float32[1000000]" in compiles[0]
    assert seen == [0, 10_000, 20_000, 30_000]
    np.testing.assert_array_equal([*ys[1:], total], np.cumsum(xs))


@pytest.mark.parametrize("length", [0, 7])
def test_a_run_is_a_scan(length):
    def step(state, x):
        return {"sum": state["sum"] + x}, (state["sum"], None)

    xs = jnp.arange(length, dtype=np.float32)
    expected = jax.lax.scan(step, {"sum": 0}, xs)
    assert_equal(sim.run(step, {"sum": 0}, xs, chunk=3, fuse=False), expected)


def test_weak_types_and_committed_arrays_need_no_second_program(caplog):
    gain = jax.device_put(jnp.float32(2), jax.devices()[0])

    def step(state, x):
        time, v, flag = state
        return (time + 0.5, v * gain, jnp.where(flag > 0, 0.0, 1.0)), (time, x * jnp.int8(100))

    init, xs = (0, 1.0, np.float32(1)), jnp.full(6, 2)
    with jax.log_compiles():
        ours = sim.run(step, init, xs, chunk=2, fuse=False)
    assert sum(line.startswith("Compiling jit(advance)") for line in caplog.messages) == 1
    assert_equal(ours, jax.lax.scan(step, init, xs))


def test_each_run_sees_what_its_step_closes_over_now():
    def step(total, _):
        return total + drive, None

    for drive in (1.0, 2.0):
        assert sim.run(step, 0.0, length=3, fuse=False)[0] == 3 * drive


def test_an_overflow_that_the_step_could_not_raise_stops_the_run():
    def step(queue, overflows):
        return dataclasses.replace(queue, overflowed=queue.overflowed | overflows), None

    queue, overflows = sim.Queue.empty((), 2), np.arange(6) == 3
    with pytest.raises(ValueError, match="after step 2, the queue state was given a delay"):
        sim.run(step, queue, overflows, chunk=2, fuse=False)


def test_refusals():
    def step(x, _):
        return jnp.i0(x), x

    x = np.zeros(1000, np.float32)
    with pytest.raises(ranvier.UnsupportedOperationError, match=f"`jnp.i0`.* at {__file__}"):
        sim.run(step, x, length=2)
    with pytest.raises(MemoryError, match="Record fewer neurons"):
        sim.run(step, x, length=10**12)
    with pytest.raises(ValueError, match="one number of steps"):
        sim.run(step, x, np.zeros(3), length=2)
    with pytest.raises(ValueError, match="chunk is 0"):
        sim.run(step, x, length=2, chunk=0)
    with pytest.raises(ValueError, match="use fused_scan"):
        jax.jit(lambda x: sim.run(step, x, length=2))(x)
    with pytest.raises(TypeError, match="expected a pair"):
        sim.run(lambda x, _: x, x, length=2)


def test_the_manual():
    names = manual.run("simulation.md")
    assert int(names["state"][-1]) == 10_000
    assert len(names["steps"]) == names["recording"].counts().sum() > 1000

"""A bad value that is traced raises on a CPU, and gives NaN wherever nothing can be raised."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import simulation as sim

DENSE = np.array([[1.0, 0, 2], [0, 3, 0]], np.float32)
CSR, CLOCK, SPIKES = rv.CSR.fromdense(DENSE), sim.Clock.at(0), np.array([True, False])
FIXED = rv.FixedNumPerPre(DENSE[:, :2], np.array([[0, 1], [2, 1]]), shape=(2, 3))


def deliver(delays):
    return CSR.delay_deliver(jnp.zeros((4, 3)), SPIKES, delays, t=2)


def deliver_sorted(delays):
    return CSR.delay_layout(delays, 4).deliver(jnp.zeros((4, 3)), SPIKES, t=2)


def send(delays):
    return sim.Queue.empty(3, 4).send(SPIKES, sim.DelayedMatrix(CSR, delays, 4)).ring


def absolute(low):
    return abs(rv.JITCUniformR(low, 2.0, 1.0, 0, shape=(2, 3))).todense()


# Each use of a value: a good one, and bad ones with what the error says.
USES = {
    "deliver": (deliver, [3, 1, 1], {(1, 4, 1): r"delays\[1\] is 4", (0, 1, 1): "from 1 to 3"}),
    "deliver, one delay": (deliver, 3, {-1: r"delays\[0\] is -1"}),
    "delay_layout": (deliver_sorted, [3, 1, 1], {(1, 4, 1): r"delays\[1\] is 4"}),
    "Queue.send": (send, [4, 1, 1], {(1, 5, 1): r"delays\[1\] is 5"}),
    "Queue.add": (
        lambda delay: sim.Queue.empty(2, 3).add(jnp.ones(2), delay).ring,
        3,
        {4: "Queue.add: delay is 4", 0: "delays from 1 to 3"},
    ),
    "poisson": (
        lambda mean: sim.poisson(0, CLOCK, 2, mean, at_most=3),
        [0.0, 3],
        {(1, -0.5): r"mean\[1\] is -0.5", (np.nan, 1): r"mean\[0\] is nan", (1, 3.5): "0 to 3"},
    ),
    "neurons": (lambda ids: sim.normal(0, CLOCK, ids), [0, 5], {(0, -1): r"neurons\[1\] is -1"}),
    "stream": (lambda k: sim.poisson(0, CLOCK, 2, 1.0, stream=k), 1, {-2: "stream is -2"}),
    "propagators": (lambda tau: sim.propagators(0.1, 10, tau).g_to_v, 2.0, {0.0: "tau_syn is 0"}),
    "row": (lambda i: CSR[i], -2, {2: "row index is 2", -3: "-2 <= value < 2"}),
    "column": (lambda j: CSR[:, j], 2, {3: "column index is 3"}),
    "elements": (lambda j: CSR[np.arange(2), j], [2, 1], {(0, 3): r"column index\[1\] is 3"}),
    "dense row": (lambda i: rv.Dense(DENSE)[i], 1, {2: "row index is 2"}),
    "dense column": (lambda j: rv.Dense(DENSE)[..., j], 2, {-4: "column index is -4"}),
    "dense slice_rows": (lambda i: rv.Dense(DENSE).slice_rows(i).data, 1, {2: "row index is 2"}),
    "fixed slice_rows": (lambda i: FIXED.slice_rows(i).todense(), 1, {2: "row index is 2"}),
    "fromdense": (lambda x: rv.COO.fromdense(DENSE + x, nse=4).data, 0.0, {1.0: "non-zeros is 6"}),
    "abs": (absolute, 1.0, {-1.0: "low is -1"}),
}
FUSED = ["deliver", "Queue.add", "poisson"]
QUICK = [*FUSED, "row"]


def uses(names, quick):
    marked = [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("name", marked)


def after(good, bad):
    return np.stack([np.asarray(good), np.asarray(bad, np.asarray(good).dtype)])


@pytest.mark.parametrize("name", USES)
def test_a_bad_value_raises_and_a_good_one_passes(name):
    use, good, bad = USES[name]
    compiled = jax.jit(use)
    for value, message in bad.items():
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            compiled(after(good, value)[1]).block_until_ready()
    np.testing.assert_allclose(compiled(np.asarray(good)), use(np.asarray(good)), rtol=1e-6)


@uses(USES, QUICK)
def test_one_bad_trial_raises_under_vmap(name):
    use, good, bad = USES[name]
    mapped = jax.jit(jax.vmap(use))
    for value, message in bad.items():
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            mapped(after(good, value)).block_until_ready()


@uses([*FUSED, "Queue.send", "neurons", "propagators", "row"], ["Queue.add", "poisson"])
def test_a_fused_loop_raises_at_a_later_step(name):
    use, good, bad = USES[name]
    loop = jax.jit(lambda values: rv.fused_scan(lambda _, x: (None, use(x)), None, values)[1])
    for value, message in bad.items():
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            loop(after(good, value)).block_until_ready()
    np.testing.assert_allclose(loop(after(good, good))[1], use(np.asarray(good)), rtol=1e-6)


@pytest.mark.slow
def test_inside_shards_a_bad_value_gives_nan():
    script = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from test_traced_values import USES, after
mesh = jax.sharding.Mesh(jax.devices(), "i")
for name, (use, good, bad) in USES.items():
    trials = jax.P("i")
    each = jax.jit(jax.shard_map(jax.vmap(use), mesh=mesh, in_specs=trials, out_specs=trials))
    for value in bad:
        first, second = np.asarray(each(after(good, value)))
        assert not np.isnan(first).any() and np.isnan(second).any(), name
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)

"""Fused loops on a GPU, against `lax.scan` and `fused_scan` on the CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_cuda_cases import (
    CASES,
    GRADIENTS,
    assert_nan_only_where_read,
    casts_to_halves,
    every_function,
    expected_halves,
    looped,
    random_step,
    with_a_bad_index,
)
from fuse_support import assert_right, python_scan
from fuse_training import assert_close
from jax import lax

from ranvier import HostCompilerNotFoundError, fused_scan
from ranvier._runtime import cuda
from ranvier.models._networks import coba, microcircuit

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def cases_are_made_on_the_cpu():
    if reason := cuda.unavailable_reason():
        pytest.skip(reason)
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def on(platform, scan, run, *args):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.jit(functools.partial(run, scan=scan))(*jax.device_put(args, device))
    assert all(x.devices() == {device} for x in jax.tree.leaves(results))
    return jax.device_get(results)


def check(*case, compare=np.testing.assert_array_equal):
    jax.tree.map(compare, on("cuda", fused_scan, *case), on("cpu", lax.scan, *case))


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(*CASES[name]())


@pytest.mark.parametrize("seed", range(40))
def test_random_step(seed):
    """A large batch takes a grid of blocks."""
    run, *args = case = random_step(seed, [(), (400,)][seed % 2])
    ours, scanned = on("cuda", fused_scan, *case), on("cpu", lax.scan, *case)
    assert_right(ours, scanned, lambda: run(*args, python_scan))


def test_casts_to_16_bit_floats():
    with jax.enable_x64():
        run, init, xs = casts_to_halves()
        ours = on("cuda", fused_scan, run, init, xs)[1]
    jax.tree.map(np.testing.assert_array_equal, ours, expected_halves(xs))


@pytest.mark.parametrize(
    ("name", "n"),
    [("two_populations", n) for n in (4000, 30_000, 400_000, 1_500_000)]
    + [("long_rows_with_delays", 20_000)],
)
def test_a_network_in_each_home(name, n):
    check(*CASES[name](n))


@pytest.mark.filterwarnings("error::ranvier.PerformanceWarning")
@pytest.mark.parametrize(("batch", "neurons"), [(1, 200), (3, 2000), (32, 200), (1009, 64)])
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient(name, batch, neurons):
    """Few trials take one block or a grid, and many go in groups."""
    with jax.enable_x64():
        check(*GRADIENTS[name](batch, neurons), compare=assert_close)


def test_every_function():
    with jax.enable_x64():
        check(*every_function(), compare=functools.partial(np.testing.assert_allclose, rtol=2e-6))


@pytest.mark.parametrize("fan_out", [19, 3000])
@pytest.mark.parametrize("weights", ["shared", "own"])
def test_a_bad_traced_index_gives_nan(weights, fan_out):
    sums = on("cuda", fused_scan, *with_a_bad_index(10**9, weights, fan_out))
    assert_nan_only_where_read(sums, fan_out)


@pytest.mark.parametrize("neurons", [4000, 400_000])
def test_coba_has_the_bits_of_the_cpu_however_it_is_cut(neurons):
    def run(synapses, state, scan):
        def step(state, _):
            return coba.step(synapses, state), state.spikes.sum()

        return scan(step, scan(step, state, length=370)[0], length=630)

    def at_once(synapses, state, scan):
        state, counts = scan(
            lambda s, _: (coba.step(synapses, s), s.spikes.sum()), state, length=1000
        )
        return state, counts[370:]

    network = coba.build(neurons, 0)
    whole = on("cuda", fused_scan, at_once, *network)
    assert 17 < whole[1].mean() / neurons * 1e4 < 27
    jax.tree.map(np.testing.assert_array_equal, on("cuda", fused_scan, run, *network), whole)
    try:
        jax.tree.map(np.testing.assert_array_equal, on("cpu", fused_scan, at_once, *network), whole)
    except HostCompilerNotFoundError:
        pytest.skip("comparing with the CPU's fused loop needs a C++ compiler")


def test_the_microcircuit_fires_as_on_the_cpu():
    network = microcircuit.network(scale=0.1, seed=0)

    def run(carry, scan):
        return scan(network.advance, carry, length=5000)[1][1000:].mean()

    compare = functools.partial(np.testing.assert_allclose, rtol=0.1)
    check(run, network.start(), compare=compare)


def test_many_grid_barriers():
    first = jnp.arange(1 << 20, dtype=np.uint32)
    run, *args = looped(lambda x, _: (jnp.roll(x, 4099) + 1, None), first, length=100_000)
    last, _ = on("cuda", fused_scan, run, *args)
    np.testing.assert_array_equal(last, np.roll(first, 4099 * 100_000) + 100_000)

"""Runs tests in one other process, which has four host devices."""

import functools
import importlib
import multiprocessing
import re
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import ranvier as rv
from ranvier import sharding

DEVICES = 4


def _start():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    assert jax.device_count() == DEVICES  # Nothing can change it from here on.
    warnings.simplefilter("error", rv.PerformanceWarning)


def _run(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except BaseException as error:  # pytest's own exceptions cannot be pickled.
        raise AssertionError(repr(error)) from error


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)


def on_four_devices(test):
    @functools.wraps(test)
    def forward(**arguments):
        _worker().submit(_run, test.__module__, test.__name__, arguments).result()

    return forward


def mesh_of(devices, kind="Auto"):
    types = (getattr(jax.sharding.AxisType, kind),)
    return jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("x",), axis_types=types)


def gathered(tree):
    kinds = sharding.ShardedArray, sharding.ShardedMatrix
    is_sharded = lambda x: isinstance(x, kinds)  # noqa: E731
    return jax.tree.map(lambda x: x.gather() if is_sharded(x) else x, tree, is_leaf=is_sharded)


def unsharded(step, params, state, flying, xs, loop=jax.lax.scan):
    def one(carry, x):
        state, spikes, y = step(params, carry[0], carry[1][0], x)
        return (state, jnp.concatenate([carry[1][1:], spikes[None]])), y

    (state, _), ys = loop(one, (state, flying), xs)
    return state, ys


def collectives(compiled):
    """Each collective of a compiled program, as its name and the types that it gives."""
    names = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    found = re.findall(rf"= (\(.*?\)|\S+) ({names})(?:-start)?\(", compiled.as_text())
    return [(name, re.findall(r"\w+\[[\d,]*\]", types)) for types, name in found]


def assert_equal(got, want):
    jax.tree.map(np.testing.assert_array_equal, got, want)


def assert_close(got, want):
    def check(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5 * np.abs(b).max(initial=0))

    jax.tree.map(check, got, want)

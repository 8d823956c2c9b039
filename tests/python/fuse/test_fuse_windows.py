"""Convolution and pooling in a fused step. Whole numbers make every sum exact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_random import random_convolution, random_pooling
from fuse_support import apply_once, assert_same, fused_scan, seeds
from fuse_training import assert_close, native_loops
from jax import lax


def with_derivatives(function, *args):
    y, tangent = jax.jvp(function, args, tuple(x[::-1] for x in args))
    return y, tangent, jax.vjp(function, *args)[1](jnp.sign(y) * 2)


def check_with_derivatives(function, *args):
    def run(scan):
        return apply_once(scan, lambda *args: with_derivatives(function, *args), *args)

    assert_same(run(fused_scan), run(lax.scan))


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_random_convolution(seed):
    random = np.random.default_rng(seed)
    function, *shapes = random_convolution(random)
    check_with_derivatives(function, *(np.float32(random.integers(-3, 4, x)) for x in shapes))


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_random_pooling(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 9, random.integers(1, 5)))
    x = np.float32(random.integers(-3, 4, shape))
    pool = random_pooling(random, shape, is_dilated=False)
    # Among equal elements XLA's gradient takes the first, but its tangent any.
    check_with_derivatives(pool, np.float32(random.permutation(x.size).reshape(shape)))
    gradient = jax.grad(lambda x: pool(x).sum())
    assert_same(apply_once(fused_scan, gradient, x), apply_once(lax.scan, gradient, x))
    dilated = random_pooling(random, shape, is_dilated=True)
    assert_same(apply_once(fused_scan, dilated, x), apply_once(lax.scan, dilated, x))


def test_a_spiking_cnn_trains_in_groups_of_trials():
    random = np.random.default_rng(0)

    def loss(scan, kernel, xs):
        def step(v, x):
            v = 0.8 * v + lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            soft = jax.nn.sigmoid(v)
            spikes = soft + lax.stop_gradient((v > 1) - soft)
            pooled = lax.reduce_window(v, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            return v - spikes, pooled

        return (scan(step, jnp.zeros((4, 12, 12, 8)), xs)[1] ** 2).mean()

    with jax.enable_x64():
        args = random.normal(size=(3, 3, 2, 8)), 1.0 * (random.random((3, 4, 12, 12, 2)) < 0.2)
        with native_loops() as plans:
            ours = jax.grad(loss, (1, 2))(fused_scan, *args)
        assert_close(ours, jax.grad(loss, (1, 2))(lax.scan, *args))
    assert len(plans) == 2 and plans[0]["groups"] > 1

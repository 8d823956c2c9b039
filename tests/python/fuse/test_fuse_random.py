"""Seeded random steps agree with `lax.scan` in every bit."""

import functools

import jax
import jax.numpy as jnp
import pytest
from fuse_random import random_loop, random_shapes
from fuse_support import assert_right, check, check_run, python_scan, seeds


@pytest.mark.parametrize("seed", seeds(8, 200))
def test_random_step(seed):
    with jax.enable_x64(seed % 3 == 2):
        step, constants, init, xs = random_loop(seed, shapes=random_shapes(seed, seed % 12 == 7))
        check(functools.partial(step, constants), init, xs, reverse=seed % 4 == 0)


@pytest.mark.parametrize("seed", seeds(3, 60))
def test_random_step_under_vmap(seed):
    step, constants, init, xs = random_loop(1000 + seed, batch=(3,))
    step = functools.partial(step, constants)
    check_run(lambda scan: jax.vmap(lambda first: scan(step, first, xs))(init))


def test_the_python_loop_settles_a_difference():
    def in_python():
        return python_scan(lambda c, x: (c + x, c), jnp.int32(1), jnp.arange(3), reverse=True)

    right, wrong = (jnp.int32(4), jnp.array([4, 3, 1])), (jnp.int32(4), jnp.array([1, 1, 2]))
    assert_right(right, wrong, in_python)
    with pytest.raises(AssertionError, match="leaf 1"):
        assert_right(wrong, right, in_python)

"""Seeded random steps agree with `lax.scan` in every bit."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest
from fuse_random import random_loop, random_shapes
from fuse_support import assert_right, check, check_run, fused_scan, python_scan, seeds

from ranvier._runtime import traced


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


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_a_failed_check_reports_the_value_of_its_own_step(seed):
    step, constants, init, xs = random_loop(2000 + seed, operations=8)

    def checked(carry, inputs):
        new, outputs = step(constants, carry, inputs[1])
        judged = [carry[0], new[0], outputs[-1]][seed % 3].ravel()
        is_good = (jnp.arange(judged.size) < judged.size - 1) | (inputs[0] != 3)
        return new, (outputs, traced.require("judged", judged, is_good, "no"))

    def complaint(scan):
        with pytest.raises(Exception, match="judged") as error:
            jax.block_until_ready(scan(checked, init, (jnp.arange(5), xs)))
        return re.search(r"judged\S* is \S+;", str(error.value))[0]

    assert complaint(fused_scan) == complaint(python_scan)


def test_the_python_loop_settles_a_difference():
    def in_python():
        return python_scan(lambda c, x: (c + x, c), jnp.int32(1), jnp.arange(3), reverse=True)

    right, wrong = (jnp.int32(4), jnp.array([4, 3, 1])), (jnp.int32(4), jnp.array([1, 1, 2]))
    assert_right(right, wrong, in_python)
    with pytest.raises(AssertionError, match="leaf 1"):
        assert_right(wrong, right, in_python)

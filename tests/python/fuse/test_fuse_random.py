"""Seeded random steps agree with `lax.scan` in every bit."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_random import random_loop, random_shapes
from fuse_support import assert_right, check, check_run, fused_scan, python_scan, seeds

import ranvier as rv
from ranvier._runtime import traced


@pytest.mark.parametrize("seed", seeds(8, 200))
def test_random_step(seed):
    with jax.enable_x64(seed % 3 == 2):
        step, constants, init, xs = random_loop(seed, shapes=random_shapes(seed, seed % 12 == 7))
        check(functools.partial(step, constants), init, xs, reverse=seed % 4 == 0)


@pytest.mark.parametrize("seed", seeds(5, 80))
def test_random_step_as_libraries_write_them(seed):
    batch = [(), (), (3,), (), (32,)][seed % 5]
    with jax.enable_x64(seed % 3 == 2):
        step, constants, init, xs = random_loop(5000 + seed, batch, operations=12, beyond="cpu")
        step = functools.partial(step, constants)
        check(jax.vmap(step, (0, None)) if batch else step, init, xs, reverse=seed % 4 == 0)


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


@pytest.mark.parametrize("seed", seeds(3, 80))
def test_random_step_in_groups_of_trials(seed):
    step, constants, init, xs = random_loop(4000 + seed, batch=(64,), operations=4)
    step = functools.partial(step, constants)
    check_run(lambda scan: jax.vmap(lambda first: scan(step, first, xs))(init))


def test_a_bad_value_in_one_group_of_trials_is_an_error():
    def step(carry, x):
        v, total = carry
        is_good = traced.require("drive", x, x >= 0, "no")
        return (v + traced.void_unless([is_good], [x])[0][:, None], total + (v > 1).sum()), None

    init, xs = (jnp.zeros((32, 512)), jnp.int32(5)), jnp.ones((4, 32))
    check(step, init, xs)
    with pytest.raises(Exception, match=r"drive\[29\] is -3"):
        jax.block_until_ready(fused_scan(step, init, xs.at[2, 29].set(-3)))


def test_a_sum_over_groups_of_trials_starts_from_its_first_value():
    def step(state, _):
        v, total = state
        total = 2 * total + (v > 1).sum(dtype=np.int32)
        return (v + 1, total), total

    init = np.ones((32, 256), np.float32), np.int32(1000)
    assert "groups" in rv.explain(step, init)
    (_, last), totals = rv.fused_scan(step, init, length=3)
    assert [*totals, last] == [2000, 12192, 32576, 32576]

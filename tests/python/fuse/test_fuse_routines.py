"""Tables, winners and cables in a fused step."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import apply_once, assert_same, fused_scan
from fuse_training import native_loops
from fused_plans import program_of
from jax import lax

import ranvier as rv

RANDOM = np.random.default_rng(0)
ODD = np.array([np.nan, -0.0, np.inf, 0.0, -np.inf, 1, -1, np.nan, 0.0, -0.0, 1], np.float32)


def check_once(function, *args):
    assert_same(apply_once(fused_scan, function, *args), apply_once(lax.scan, function, *args))


def test_sorts_are_stable_and_put_nan_last():
    def function(odd, many, long):
        both = lax.sort((many > 0, many.astype(np.int8), many * 2), dimension=0, num_keys=2)
        ordered = [jnp.argsort(odd), jnp.signbit(jnp.sort(odd)), jnp.argsort(odd, descending=True)]
        halves = jnp.argsort(odd.astype(jnp.bfloat16))
        return both, ordered, halves, jnp.argsort(many, 1), jnp.argsort(long), jnp.sort(long)

    many = RANDOM.integers(-4, 5, (7, 70, 3)).astype(np.float32)
    with jax.enable_x64():
        check_once(function, ODD, many, RANDOM.normal(size=(2, 20_000)).round(2))


def test_top_k_takes_the_first_of_equals():
    def function(x, odd):
        return [lax.top_k(x, k) for k in (0, 1, 3, 50, 300)], lax.top_k(odd[2:7], 4)

    check_once(function, RANDOM.integers(-20, 20, (3, 300), np.int32), ODD)


def test_running_sums_products_and_extremes():
    def function(x, odd):
        functions = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin
        cases = itertools.product(functions, range(3), (False, True))
        found = [f(x, axis, reverse) for f, axis, reverse in cases]
        return found, jnp.cumsum(x.astype(np.int8) * 100), lax.cummax(odd[1:]), jnp.cumsum(x[:0], 0)

    check_once(function, RANDOM.choice(np.float32([-1, 1, 2]), (2, 5, 70)), ODD)


def test_tables_are_read_in_one_pass_on_a_gpu_too():
    knots = np.sort(RANDOM.integers(-40, 40, 37)).astype(np.float32)

    def function(x):
        sides = [jnp.searchsorted(knots, x, side) for side in ("left", "right")]
        return sides, jnp.interp(x, np.arange(-32.0, 33, 2), knots[:33])

    x = np.r_[ODD, np.arange(-50, 50, 0.5, dtype=np.float32)]
    check_once(function, x)
    program = program_of(lambda xs: lax.scan(lambda _, x: (None, function(x)), None, xs), x[None])
    assert program.cpu_plan().counts["passes"] == 1
    assert program.gpu_plan().counts["barriers"] <= 1


@pytest.mark.parametrize(("size", "dtype"), [(1, "float32"), (23, "float32"), (9, "float64")])
def test_tridiagonal_systems_against_dense_ones(size, dtype):
    lower, middle, upper = RANDOM.normal(size=(3, 2, 7, size)).astype(dtype)
    middle[0, :, 1:-1:3] = 0  # These need pivoting.
    right = RANDOM.normal(size=(2, 7, size, 3)).astype(dtype)
    dense = sum(x[..., None] * np.eye(size, k=k) for x, k in [(lower, -1), (middle, 0), (upper, 1)])
    with jax.enable_x64():
        ours = apply_once(fused_scan, lax.linalg.tridiagonal_solve, lower, middle, upper, right)
    ours = np.asarray(ours, float)
    bound = 8 * np.finfo(dtype).eps * np.abs(ours).max((2, 3), keepdims=True) * np.abs(dense).max()
    assert np.all(np.abs(dense @ ours - right) <= bound)


def test_a_singular_system_alone_is_nan():
    middle = np.float32([[2, 2, 2], [2, 0, 2]])
    zeros, right = np.zeros_like(middle), np.ones((2, 3, 1), np.float32)
    ours = apply_once(fused_scan, lax.linalg.tridiagonal_solve, zeros, middle, zeros, right)
    np.testing.assert_array_equal(ours[..., 0], [[0.5] * 3, [np.nan] * 3])


def test_their_gradients_are_fused():
    def loss(scan, leak, table):
        def step(v, x):
            coupling = jnp.full_like(v, -0.5)
            drive = v + jnp.interp(v, jnp.linspace(-3, 3, 9), table) + jnp.cumsum(x, 1) * leak
            v = lax.linalg.tridiagonal_solve(coupling, 2 + leak * v**2, coupling, drive[..., None])
            return v[..., 0], (lax.top_k(v[..., 0], 2)[0].sum(), jnp.sort(drive)[:, 1].sum())

        return sum(y.sum() for y in scan(step, xs[0], xs)[1])

    with jax.enable_x64():
        xs, args = RANDOM.normal(size=(4, 3, 6)), (0.3, RANDOM.normal(size=9))
        with native_loops() as plans:
            ours = jax.grad(loss, (1, 2))(fused_scan, *args)
        theirs = jax.grad(loss, (1, 2))(lax.scan, *args)
    assert len(plans) == 2
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-10)


def test_a_gpu_declines_them_by_the_users_call():
    program = program_of(lambda x: lax.scan(lambda c, _: (jnp.sort(c), None), x, length=2), ODD)
    with pytest.raises(rv.UnsupportedOperationError, match=r"GPU.*`jnp.sort`.*test_fuse_routines"):
        program.gpu_plan()

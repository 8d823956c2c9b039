"""`jax.random` in a fused step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import assert_same, fused_scan
from fuse_training import native_loops
from jax import lax, random

import ranvier as rv

N = 203


def on_both(step, init, xs=None, length=None):
    """With the words in the place of typed keys, whose types must agree."""
    ours, theirs = (scan(step, init, xs, length) for scan in (fused_scan, lax.scan))
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, theirs)
    is_key = lambda x: jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)  # noqa: E731
    return jax.tree.map(lambda x: random.key_data(x) if is_key(x) else x, (ours, theirs))


@pytest.mark.parametrize(
    ("make", "is_partitionable"), [(random.key, True), (random.PRNGKey, False)]
)
def test_bits_and_what_follows_from_them_exactly(make, is_partitionable):
    def step(key, t):
        key, *own = random.split(key, 6)
        return key, (
            random.bits(own[0], (3, 5), np.uint8),
            random.uniform(random.fold_in(own[1], t), (N,)),
            random.bernoulli(own[2], 0.3, (N,)),
            random.randint(own[3], (N,), -5, 1000 + t),
            jax.vmap(lambda k: random.bits(k, (2,)))(random.split(own[4], 3)),
            random.uniform(make(t)),
        )

    with jax.threefry_partitionable(is_partitionable):
        assert_same(*on_both(step, make(7), jnp.arange(4)))


def test_keys_are_moved_like_any_array():
    table = random.split(random.key(1), 6)

    def step(keys, own):
        picked = random.randint(own, (), 0, 6)
        keys = keys.at[picked].set(own)[::-1]
        keys = lax.cond(picked > 2, lambda: keys, lambda: jnp.where(keys == table, own, keys))
        return keys, (table[picked], jnp.stack([own, keys[0]]).T, keys != table)

    assert_same(*on_both(step, table, random.split(random.key(2), 9)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_and_exponential_numbers_differ_by_rounding(dtype):
    def step(_, key):
        return None, (random.normal(key, (20_000,), dtype), random.exponential(key, (N,), dtype))

    with jax.enable_x64(dtype == np.float64):
        ours, theirs = on_both(step, None, random.split(random.key(0), 3))
    for a, b in zip(ours[1], theirs[1], strict=True):
        # Far out, one rounding of u * u moves XLA's result by many units.
        np.testing.assert_allclose(a, b, rtol=1e-4 if dtype == np.float32 else 1e-11)
        assert np.median(np.abs(a - b) / np.spacing(np.abs(b))) <= 1


def test_poisson_counts_by_either_method():
    def step(key, mean):
        key, own = random.split(key)
        return key, random.poisson(own, mean * jnp.linspace(0, 1, N))

    assert_same(*on_both(step, random.key(3), jnp.array([0.2, 9, 40, 0])))


def test_a_gradient_through_noise_is_fused():
    def loss(scan, scale):
        def step(carry, _):
            v, key = carry
            key, own = random.split(key)
            return (0.9 * v + scale * random.uniform(own, v.shape), key), None

        return (scan(step, (jnp.zeros(N), random.key(0)), length=5)[0][0] ** 2).sum()

    with native_loops() as plans:
        ours = jax.grad(loss, 1)(fused_scan, 0.5)
    assert len(plans) == 2
    np.testing.assert_allclose(ours, jax.grad(loss, 1)(lax.scan, 0.5), rtol=1e-5)


def test_another_generator_is_refused_by_the_users_call():
    with pytest.raises(rv.UnsupportedOperationError, match=r"`random.uniform`.*test_fuse_keys"):
        fused_scan(lambda k, _: (k, random.uniform(k, (3,))), random.key(0, impl="rbg"), length=2)

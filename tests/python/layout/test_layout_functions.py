"""ranvier.layout against NumPy, and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from layout_cases import NAMES, assert_same_bits, check_backward, check_forward, draw, whole_numbers

from ranvier import config, layout
from ranvier.layout import InvalidProblem, Unsupported

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients_equal_numpys(name):
    with jax.enable_x64():
        check_forward(name, range(15))
        check_backward(name, range(5))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_many_more_and_larger(name):
    with jax.enable_x64():
        check_forward(name, range(15, 135))
        check_backward(name, range(5, 45))
        check_forward(name, range(135, 140), budget=400_000)


@pytest.mark.parametrize("name", NAMES)
def test_vmap_equals_a_loop_and_keeps_the_adjoint_identity(name):
    rng = np.random.default_rng(NAMES.index(name))
    shapes, ours, theirs = draw(name, rng)
    axes = [int(rng.integers(len(shapes[0]) + 1)), *(None, 0, None)][: len(shapes)]
    xs = [
        whole_numbers(rng, s if a is None else (*s[:a], 3, *s[a:]))
        for s, a in zip(shapes, axes, strict=True)
    ]
    want = np.stack(
        [
            theirs(*(x if a is None else x.take(i, a) for x, a in zip(xs, axes, strict=True)))
            for i in range(3)
        ]
    )
    dy = whole_numbers(rng, want.shape)

    @jax.jit
    def run(xs, dy):
        y, pull = jax.vjp(jax.vmap(ours, tuple(axes)), *xs)
        return y, pull(dy)

    y, dxs = run(xs, dy)
    assert_same_bits(y, want)
    assert np.vdot(want, dy) == sum(map(np.vdot, xs, dxs))


def test_rank_eight_under_two_vmaps_is_one_call():
    x = np.arange(2**10, dtype=np.int32).reshape((2,) * 10)
    flip = jax.jit(jax.vmap(jax.vmap(layout.flip)))
    assert_same_bits(flip(x), np.flip(x, range(2, 10)))
    assert flip.lower(x).as_text().count("custom_call") == 1


def test_third_derivatives_equal_those_of_jax_numpy():
    def loss(pad, tile, concat):
        def f(x):
            y = tile(pad(x**2, 4, "reflect"), 2)
            return (concat([y, jnp.ones(2), pad(x, 1, constant_values=3)]) ** 3).sum()

        return jax.jit(jax.jacfwd(jax.jacrev(jax.grad(f))))(jnp.array([1.0, -2.0, 3.0]))

    ours = loss(layout.pad, layout.repeat, layout.concat)
    np.testing.assert_array_equal(ours, loss(jnp.pad, jnp.tile, jnp.concatenate))


def test_numpys_other_forms_of_argument():
    for ours, theirs in [
        (layout.pad(X, 1, constant_values=-0.0), np.pad(X, 1, constant_values=-0.0)),
        (
            layout.pad(X, (1, 2), constant_values=((7, 8), (9, 5))),
            np.pad(X, (1, 2), constant_values=((7, 8), (9, 5))),
        ),
        (layout.pad(X, np.array([[1], [2]]), "wrap"), np.pad(X, [[1], [2]], "wrap")),
        (
            layout.pad(X.astype(jnp.int4), 1, constant_values=-3),
            np.pad(X, 1, constant_values=-3).astype(jnp.int4),
        ),
        (layout.pad(np.float32(2), 1), np.float32(2)),
        (layout.concat([X, X.astype(np.int8)], None), np.concatenate([X, X], None)),
        (layout.concat([X[:1]] * 4100), np.concatenate([X[:1]] * 4100)),
        (layout.roll(X, 10**30 + 1, (0, 1)), np.roll(X, (1, 2), (0, 1))),
        (layout.tril(X, 10**30), X),
        (layout.fill(3, 2.9, np.int8), np.full(3, 2, np.int8)),
        (layout.write_slice(X, [[8, 9]], (-1, slice(1, None))), np.float32([[0, 1, 2], [3, 8, 9]])),
        (layout.write_slice(X, [[8], [9]], [(0, 2), (1, 2)]), np.float32([[0, 8, 2], [3, 9, 5]])),
    ]:
        assert_same_bits(ours, theirs)
    with jax.enable_x64():
        assert layout.pad(np.int64([1]), 1, constant_values=2**63 - 1)[0] == 2**63 - 1


def test_traced_values_have_gradients():
    assert jax.grad(lambda v: layout.pad(X, 1, constant_values=v).sum())(2.0) == 14
    assert jax.grad(lambda v: layout.fill((100, 100), v).sum())(2.0) == 10_000


def test_write_slice_changes_no_array_that_is_still_held():
    x = jnp.arange(4.0)
    whole, part = jax.jit(lambda x: (layout.write_slice(x, x, 0), layout.write_slice(x, x[:3], 1)))(
        x
    )
    assert (whole.tolist(), part.tolist(), x.tolist()) == ([0, 1, 2, 3], [0, 0, 1, 2], [0, 1, 2, 3])
    assert jax.jit(lambda x: layout.write_slice(x, x, 0), donate_argnums=0)(x).tolist() == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow) if n != "concat" else n for n in NAMES]
)
def test_the_plain_fallback_agrees(name):
    config.set_backend("cpu", "jax_raw")
    try:
        assert "custom_call" not in jax.jit(layout.flip).lower(X).as_text()
        with jax.enable_x64():
            check_backward(name, range(5))
    finally:
        config.clear_backends()


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (np.exceptions.AxisError, "axis 2 does not exist", lambda: layout.flip(X, 2)),
        (InvalidProblem, "twice", lambda: layout.permute(X, (0, -2))),
        (InvalidProblem, "each of the 2 axes", lambda: layout.permute(X, (0,))),
        (InvalidProblem, "at least one", lambda: layout.concat([])),
        (InvalidProblem, r"\(2, 3\) and \(3, 2\)", lambda: layout.concat([X, X.T])),
        (InvalidProblem, "negative", lambda: layout.pad(X, -1)),
        (InvalidProblem, "must hold integers", lambda: layout.pad(X, 1.5)),
        (InvalidProblem, "each of the 2 axes", lambda: layout.pad(X, [(1, 1)] * 3)),
        (InvalidProblem, "axis 0 .* is empty", lambda: layout.pad(X[:0], 1, "edge")),
        (InvalidProblem, "takes no", lambda: layout.pad(X, 1, "edge", constant_values=1)),
        (InvalidProblem, "int8 cannot hold", lambda: layout.fill(2, 300, np.int8)),
        (InvalidProblem, "int32 cannot hold", lambda: layout.fill(2, np.int64(2**40))),
        (InvalidProblem, "int8 cannot hold", lambda: layout.fill(2, np.nan, np.int8)),
        (InvalidProblem, "does not broadcast", lambda: layout.fill((2, 2), X)),
        (InvalidProblem, "negative", lambda: layout.repeat(X, -1)),
        (InvalidProblem, "3 shifts for 2 axes", lambda: layout.roll(X, (1, 2, 3), (0, 1))),
        (InvalidProblem, "is traced", lambda: jax.jit(layout.roll)(X, 1)),
        (InvalidProblem, "two axes", lambda: layout.triu(X[0])),
        (InvalidProblem, "within an axis of 3", lambda: layout.write_slice(X, X[:, :2], (0, 2))),
        (InvalidProblem, "same rank", lambda: layout.write_slice(X, X[0], 0)),
        (Unsupported, "no mode 'mean'", lambda: layout.pad(X, 1, "mean")),
        (Unsupported, "rank is 9", lambda: layout.flip(np.zeros((1,) * 9))),
        (Unsupported, "beyond the limit", lambda: layout.repeat(X, 2**70)),
        (Unsupported, "cannot move key", lambda: layout.flip(jax.random.key(0))),
    ],
)
def test_bad_arguments_are_named(error, words, call):
    with pytest.raises(error, match=words):
        call()

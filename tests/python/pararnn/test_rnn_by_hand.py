"""Hand-written backward passes: users' cells in `apply_rnn`, and the derivatives that all lack."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rnn_cases import GRU, assert_close, cell_case, diagonal, loop, structure_case, with_gradients

from ranvier import UnsupportedOperationError, pararnn
from ranvier.pararnn import ConvergenceError, NewtonConfig

slow = pytest.mark.slow


class ByHand(pararnn.BaseRNNCell):
    """The cell `diagonal`, whose output is scaled by a static factor and by its weights."""

    num_array_params = 1

    @staticmethod
    def recurrence_step(x, h, w, label):
        return diagonal(h, x, w)

    @staticmethod
    def compute_jacobians(h, x, w, label):
        return -w * (1 - jnp.tanh(w * before(h) + x) ** 2)

    @staticmethod
    def compute_jacobians_bwd(h, x, w, label):
        return before(ByHand.compute_jacobians(h, x, w, label)[:, ::-1])

    @staticmethod
    def backprop_to_params(dl_dh, x, h, w, label):
        dx = dl_dh * (1 - h**2)
        return dx, (dx * before(h)).sum((0, 1))

    @staticmethod
    def post_process(h, x, w, label):
        return len(label) * w * h


def before(h):
    return jnp.pad(h[:, :-1], [(0, 0), (1, 0), (0, 0)])


@slow
@pytest.mark.parametrize("mode", ["fused", "sequential"])
def test_a_hand_written_cell_matches_the_loop(mode):
    _, (initial, *args) = structure_case("diagonal", 31)
    ours = with_gradients(
        lambda x, w: pararnn.apply_rnn(ByHand, x, 6, mode, NewtonConfig(), w, "ab")
    )
    theirs = with_gradients(lambda x, w: 2 * w * loop(diagonal, 0 * initial, x, w))
    assert_close(ours(*args), theirs(*args))


@slow
def test_a_linear_solve_of_the_wrong_sign_is_reported():
    class Unsigned(ByHand):
        linear_solve = staticmethod(pararnn.parallel_reduce_diag)

    _, (_, x, w) = structure_case("diagonal", 31)
    with pytest.raises(ConvergenceError, match="wrong sign"):
        pararnn.apply_rnn(Unsigned, x, 6, "parallel", NewtonConfig(), w, "")


def by_hand(x, w, initial=None, mode="parallel", cell=ByHand):
    return pararnn.apply_rnn(cell, x, 6, mode, None, w, "ab", initial_state=initial)


@pytest.mark.parametrize("mode", ["parallel", pytest.param("sequential", marks=slow)])
def test_a_hand_written_cell_takes_an_initial_state(mode):
    _, (initial, x, w) = structure_case("diagonal", 5)
    ours = with_gradients(functools.partial(by_hand, mode=mode))
    theirs = with_gradients(lambda x, w, initial: 2 * w * loop(diagonal, initial, x, w))
    assert_close(ours(x, w, initial), theirs(x, w, initial))


@slow
def test_a_hand_written_cell_computes_half_precision_in_float32():
    _, (_, x, w) = structure_case("diagonal", 31)
    x, w = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    expected = by_hand(x.astype("f"), w.astype("f"))
    np.testing.assert_array_equal(by_hand(x, w), expected.astype(jnp.bfloat16), strict=True)


def test_a_parameter_without_a_gradient_is_not_given_zero():
    class Fixed(ByHand):
        num_array_params = 0

    _, (_, x, w) = structure_case("diagonal", 5)
    loss = jax.grad(lambda x, w: by_hand(x, w, cell=Fixed).sum(), 0)
    assert jax.eval_shape(loss, x, w).shape == x.shape
    with pytest.raises(UnsupportedOperationError, match="only its first 0 parameter"):
        jax.eval_shape(jax.grad(lambda w: by_hand(x, w, cell=Fixed).sum()), w)


@pytest.mark.parametrize(
    "derivative",
    [
        lambda f: jax.jacfwd(f, 1),
        lambda f: jax.hessian(f, 1),
        lambda f: jax.grad(lambda x, w: jax.grad(f)(x, w).sum(), 1),
    ],
)
@pytest.mark.parametrize("name", ["apply_rnn", "fused"])
def test_other_derivatives_are_refused_with_a_remedy(name, derivative):
    _, (_, x, w) = structure_case("diagonal", 5)
    cell = cell_case(GRU, "fused", 0, sizes=(6, 6))[0]
    run = by_hand if name == "apply_rnn" else cell
    with pytest.raises(UnsupportedOperationError, match="For forward mode or higher orders, use"):
        jax.jit(derivative(lambda x, w: (run(x, w) ** 2).sum())).lower(x, w)

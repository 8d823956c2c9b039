"""Newton's method is right for states of any size, at any step, against the sequential loop."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rnn_cases import draw

import ranvier
from ranvier import pararnn
from ranvier.pararnn import NewtonConfig, _newton, _smoothness, parallel_rnn

slow = pytest.mark.slow
STEPS = 300


def scaled(h, x_t):
    """The input holds the drive, then the state's scale at the step before, then at this one."""
    drive, before, now = x_t.reshape(3, -1)
    return now * jnp.tanh(jnp.float32([1.1, 0]) * h / before + drive)


def scales_of(name):
    scales = np.ones((STEPS + 1, 2), "f")
    where, value = {
        "tiny component": (np.s_[:, 0], 1e-7),
        "huge neighbour": (np.s_[:, 1], 1e9),
        "tiny second half": (np.s_[150:, 0], 1e-7),
        "huge first step": (np.s_[:2, 0], 1e8),
        "huge every tenth step": (np.s_[::10, 0], 1e6),
    }[name]
    scales[where] = value
    return scales


@functools.cache
def solver(**options):
    return jax.jit(functools.partial(parallel_rnn, scaled, state_dim=2, **options))


@pytest.mark.parametrize("config", [None, NewtonConfig(3, on_failure="nan")])
@pytest.mark.parametrize(
    "name",
    [
        "tiny component",
        "huge neighbour",
        "tiny second half",
        "huge first step",
        "huge every tenth step",
    ],
)
def test_each_state_is_right_at_its_own_scale(name, config):
    scales = scales_of(name)
    x = np.concatenate([draw(STEPS, 2, scale=0.5), scales[:-1], scales[1:]], axis=1)[None]
    y = solver(newton_config=config)(x)
    if config is None or not np.isnan(y).all():
        expected = solver(mode="sequential")(x)
        np.testing.assert_allclose(y / scales[1:], expected / scales[1:], atol=1e-3)


def test_the_bare_iteration_refuses_what_it_cannot_settle():
    scale = np.float32([1e-9, 1])

    def roots(config):
        start = np.float32([[[50, 2**0.5]]]) * scale
        residual, slope = (lambda h: 2 - (h / scale) ** 2), (lambda h: 2 * h / scale**2)
        return pararnn.newton_solve(start, residual, slope, lambda j, r: r / j, config) / scale

    with pytest.raises(pararnn.ConvergenceError):
        roots(NewtonConfig())
    np.testing.assert_allclose(roots(None), 2**0.5, rtol=1e-5)


@jax.custom_jvp
def flat(h):
    return h


flat.defjvp(lambda primals, tangents: (primals[0], 0 * tangents[0]))


@pytest.mark.parametrize("hide", [jax.lax.stop_gradient, pytest.param(jax.jit(flat), marks=slow)])
def test_a_derivative_that_hides_the_memory_hides_no_error(hide):
    def total(x, **options):
        y = parallel_rnn(
            lambda h, x_t: hide(h) + 1e-5 * x_t, x, initial_state=np.ones(1, "f"), **options
        )
        return y.sum(), y

    run, x = jax.grad(total, has_aux=True), np.ones((1, 5000, 1), "f")
    with pytest.warns(ranvier.PerformanceWarning, match="step by step"):
        found = jax.jit(run)(x)
    np.testing.assert_allclose(found, jax.jit(lambda x: run(x, mode="sequential"))(x), rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_jaxs_own_rules_and_rules_on_the_input_stay_parallel():
    def step(h, x_t):
        mixed = (
            jax.nn.relu(h) + jax.nn.softplus(h) + jax.nn.silu(h) + jax.nn.logsumexp(h[:, None], 1)
        )
        return 0.1 * mixed + flat(jax.lax.stop_gradient(x_t))

    traced = jax.make_jaxpr(lambda x: parallel_rnn(step, x, state_dim=2))(draw(1, 5, 2))
    assert "ranvier_linear_scan" in str(traced)


def test_rules_that_users_choose_are_found_at_any_depth():
    rounded = jax.custom_jvp(jnp.floor)
    rounded.defjvps(lambda tangent, *_: tangent)
    weights = ranvier.CSR.fromdense(np.eye(2, dtype="f"))
    for step in (
        rounded,
        jax.jit(jax.vmap(jax.lax.stop_gradient)),
        lambda h: jax.lax.cond(True, flat, jnp.sin, h),
        lambda h: ranvier.BinaryArray(h) @ weights,
    ):
        jaxpr = jax.make_jaxpr(step)(np.ones(2, "f")).jaxpr
        assert _smoothness.smoothness_of(jaxpr, [True]) == _smoothness.Smoothness.UNKNOWN


def test_a_correction_that_crosses_a_threshold_is_followed_through():
    def step(h, x_t):
        """The first state creeps over 1, by less than the tolerance, and so sets the second."""
        return jnp.stack([h[0] + x_t[0], jnp.where(h[0] > 1, 2.0, 1.0)])

    x, start = np.full((1, 40, 1), 1e-6, "f"), np.float32([1 - 1e-5, 1])
    y = jax.jit(lambda x: parallel_rnn(step, x, initial_state=start))(x)
    assert (y[0, 0, 1], y[0, -1, 1]) == (1, 2)


def test_an_inexact_jacobian_by_hand_hides_no_error():
    class Forgetful(pararnn.BaseRNNCell):
        recurrence_step = staticmethod(lambda x, h: h + 1e-5 * x)
        compute_jacobians = staticmethod(lambda h, x: 0 * h)
        assemble_initial_guess = staticmethod(lambda x, n: jnp.ones_like(x))

    x = np.ones((1, 5000, 1), "f")
    y = jax.jit(lambda x: pararnn.apply_rnn(Forgetful, x, 1, initial_state=np.ones(1, "f")))(x)
    np.testing.assert_allclose(y[0, -1], 1.05, rtol=1e-3)


def nan_if_swept(chosen, states, sweep):
    return jnp.where(chosen.any(), np.nan, states)


@slow
@pytest.mark.parametrize("config", [None, NewtonConfig(4)])
@pytest.mark.parametrize("kind", [pararnn.GRUDiagMH, pararnn.LSTMCIFGDiagMH])
def test_ordinary_cells_converge_without_a_sweep(kind, config, monkeypatch):
    monkeypatch.setattr(_newton, "_swept_where", nan_if_swept)
    jax.clear_caches()
    x = draw(4, 1000, 16)
    x[0, 600:] = 0  # Padding, in which the states decay.
    y = kind(16, 64, newton_config=config)(x)
    jax.clear_caches()
    np.testing.assert_allclose(y, kind(16, 64, mode="sequential")(x), atol=1e-5)


def test_exact_jacobians_by_hand_need_no_sweep(monkeypatch):
    class Squashing(pararnn.BaseRNNCell):
        recurrence_step = staticmethod(lambda x, h: 0.9 * h + 0.1 * jnp.tanh(x - h))

        @staticmethod
        def compute_jacobians(h, x):
            before = jnp.pad(h, [(0, 0), (1, 0), (0, 0)])[:, :-1]
            return -0.9 + 0.1 / jnp.cosh(x - before) ** 2

    monkeypatch.setattr(_newton, "_swept_where", nan_if_swept)
    x = draw(2, 500, 8)
    y = jax.jit(lambda x: pararnn.apply_rnn(Squashing, x, 8, "parallel", NewtonConfig(4)))(x)
    np.testing.assert_allclose(y, pararnn.apply_rnn(Squashing, x, 8, "sequential"), atol=1e-5)


@pytest.mark.parametrize("backend", [None, "jax_raw"])
def test_jacobians_whose_product_overflows_leave_zeros_alone(backend):
    rhs = np.zeros((1, 16, 1), "f")
    rhs[0, -2] = 1
    y = jax.jit(lambda rhs: pararnn.parallel_reduce_diag(rhs * 0 + 1e20, rhs, backend))(rhs)
    np.testing.assert_array_equal(y.ravel(), np.float32([0] * 14 + [1, 1e20]))

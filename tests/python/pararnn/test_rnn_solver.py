"""Reductions, users' cells, and the reporting of failure."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rnn_cases import (
    GRU,
    LENGTHS,
    STRUCTURES,
    assert_close,
    blocked,
    cell_case,
    check_reduction,
    check_structure,
    compiled,
    dense,
    diagonal,
    draw,
    loop,
    structure_case,
    with_gradients,
)

import ranvier
from ranvier import pararnn
from ranvier.pararnn import ConvergenceError, NewtonConfig, _engine, _report, parallel_rnn

slow = pytest.mark.slow


@pytest.mark.parametrize(("blocks", "size"), [(600, 1), (5, 2), (1, 19)])
def test_reductions_match_numpy(blocks, size):
    check_reduction(31, blocks, size)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("steps", LENGTHS)
def test_every_structure_matches_the_loop_at_every_length(steps, dtype):
    with jax.enable_x64(dtype == "float64"):
        for name in ("diagonal", "pairs", "dense"):
            check_structure(name, steps, dtype)


@slow
@pytest.mark.parametrize(("blocks", "size"), [(3, 1), (2, 3)])
def test_plain_reductions_match_numpy(blocks, size):
    check_reduction(5, blocks, size, backend="jax_raw")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pairs", {}),
        pytest.param("dense", {"mode": "sequential"}, marks=slow),
        pytest.param("triples", {"newton_config": NewtonConfig(40, 0.7)}, marks=slow),
    ],
)
def test_a_structure_matches_the_loop(name, options):
    check_structure(name, 31, **options)


@slow
def test_closures_batches_and_second_derivatives():
    _, (initial, x, w) = structure_case("diagonal", 9)

    def curvature(run):
        hessian = jax.hessian(lambda w: (run(lambda h, x_t: diagonal(h, x_t, w)) ** 2).sum())
        return jax.jit(jax.vmap(hessian))(np.stack([w, -w]))

    ours = curvature(lambda step: parallel_rnn(step, x, initial_state=initial))
    assert_close(ours, curvature(lambda step: loop(step, initial, x)))


def test_a_linear_cell_is_exact_after_one_step():
    x, w = draw(1, 1000, 3, scale=1e6), np.float32([1, -0.99, 0.5])
    run = pararnn.AutoRNNCell(lambda h, x, w: w * h + x, "diagonal")
    y = jax.jit(functools.partial(run, newton_config=NewtonConfig(1)))(x, w)
    assert_close(y, jax.jit(loop, static_argnums=0)(run.cell_fn, 0 * x[:, 0], x, w))


@jax.custom_vjp
def coupled_gradient(h):
    return h


coupled_gradient.defvjp(lambda h: (h, None), lambda _, g: (g + g[::-1],))
SWAP = np.arange(12) ^ 1


@pytest.mark.parametrize(
    ("step", "block"),
    [
        (lambda h: jax.nn.relu(h) * (h.sum() > 0) + jax.lax.stop_gradient(h[::-1]), 1),
        (lambda h: jnp.ones(12), 1),
        (lambda h: jax.nn.relu(np.zeros((12, 12), "f") @ h - 9), 12),  # Flat at every point.
        (lambda h: jnp.stack([h[1::2] * h[::2], h[::2]], 1).ravel(), 2),
        (lambda h: h[SWAP], 2),
        (lambda h: h.at[5].set(h[3]), 3),
        (lambda h: h.at[4].add(h[1]), 6),
        (lambda h: jax.nn.softmax(h.reshape(3, 4)).ravel(), 4),
        (lambda h: h.reshape(4, 3).cumsum(1)[:, ::-1].ravel(), 3),
        (lambda h: (h.reshape(4, 3) @ np.ones((3, 3), "f")).ravel(), 3),
        (lambda h: (np.ones((2, 2), "f") @ h.reshape(2, 6)).ravel(), 12),
        (lambda h: jnp.concatenate([part * 2 for part in jnp.split(h, 3)]), 1),
        (lambda h: jnp.roll(h, 1), 12),
        (
            lambda h: jax.lax.cond(
                h[0] > 0, jnp.sin, lambda h: h.reshape(6, 2)[:, ::-1].ravel(), h
            ),
            2,
        ),
        (lambda h: h[jnp.argsort(h)], 12),
        (lambda h: jnp.fft.fft(h).real, 12),
        (coupled_gradient, 12),
    ],
)
def test_structure_follows_dependencies(step, block):
    expected = {1: ("diagonal", None), 12: ("dense", None)}.get(block, ("block_diagonal", block))
    assert pararnn.detect_structure(lambda h, x: step(h), draw(1, 1, 1), state_dim=12) == expected


def test_the_state_size_comes_from_the_parameters():
    def step(h, x, p):
        return jnp.tanh(p["w"] @ h + x @ p["u"])

    x, p = draw(2, 3, 4), {"w": draw(5, 5), "u": draw(4, 5)}
    assert jax.eval_shape(lambda: parallel_rnn(step, x, p)).shape == (2, 3, 5)


def test_a_declared_structure_is_checked_where_it_is_not_proven():
    _, (_, x, w) = structure_case("pairs", 5)
    matrix = np.array(jax.scipy.linalg.block_diag(*w))
    run = pararnn.AutoRNNCell(dense, "block_diagonal", 2)
    assert_close(run(x, matrix), loop(blocked, 0 * x[:, 0], x, w))
    matrix[0, 5] = 0.01
    with pytest.raises(ValueError, match="outside the declared blocks of 2"):
        run(x, matrix)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def on_gradient(rule, h):
    return h


on_gradient.defvjp(lambda _, h: (h, None), lambda rule, _, g: (rule(g),))


@pytest.mark.filterwarnings("ignore:.*step by step")
def test_a_cell_that_clips_its_gradient_is_refused():
    clip = jax.jit(functools.partial(on_gradient, lambda g: jnp.clip(g, -5, 5)))
    with pytest.raises(ValueError, match="custom_vjp in it is not linear"):
        parallel_rnn(lambda h, x, w: w * clip(h) + x, X, W, newton_config=NewtonConfig(1))


@slow
@pytest.mark.filterwarnings("ignore:.*step by step")
def test_a_cell_may_have_a_linear_backward_rule():
    def step(h, x, w):
        return dense(on_gradient(lambda g: 0.9 * g, h), x, w)

    _, args = structure_case("dense", 31)
    ours = with_gradients(lambda initial, *a: parallel_rnn(step, *a, initial_state=initial))
    assert_close(ours(*args), with_gradients(functools.partial(loop, step))(*args))


def test_an_outlier_does_not_end_the_iteration_for_other_steps():
    def step(h, x):
        return 0.5 * h + 0.4 * jnp.sin(h) + x

    x, initial = draw(1, 300, 1, scale=0.3), np.zeros((1, 1), "f")
    x[:, -1] = 1e6
    y = compiled(functools.partial(parallel_rnn, step, initial_state=initial))(x)
    assert_close(y[:, :-1], compiled(functools.partial(loop, step))(initial, x[:, :-1]))


def drifting(h, x, rate):
    """Its residuals are tiny long before its states are right."""
    return h + rate * jnp.tanh(x - 3 * h * h * h)


HARD = (np.float32([0, 1])[:, None, None] * np.ones((2, 20_000, 1), "f"), np.float32([1e-4]))


def test_too_few_steps_are_reported_and_enough_are_taken_by_default():
    few = functools.partial(parallel_rnn, drifting, newton_config=NewtonConfig())
    with pytest.raises(ConvergenceError, match=r"in 3 step.*Sequence 1 is off"):
        few(*HARD)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"in 3 step.*Sequence 1 is off"):
        jax.jit(jax.grad(lambda x: few(x, HARD[1]).sum()))(HARD[0]).block_until_ready()
    assert_close(parallel_rnn(drifting, *HARD), loop(drifting, HARD[0][:, 0] * 0, *HARD))


@slow
def test_failure_may_give_nan_or_be_accepted():
    def run(on_failure, x):
        return parallel_rnn(drifting, x, HARD[1], newton_config=NewtonConfig(on_failure=on_failure))

    for array in jax.tree.leaves(with_gradients(functools.partial(run, "nan"))(HARD[0])):
        assert np.isfinite(array[0]).all() and np.isnan(array[1]).all()
    assert np.isfinite(run("accept", HARD[0])).all()
    with pytest.raises(ConvergenceError):
        jax.vmap(jax.grad(lambda x: run("raise", x).sum()))(HARD[0][:, None])
    with pytest.raises(ConvergenceError, match="off by nan"):
        parallel_rnn(diagonal, np.float32([[[1], [np.nan], [1]]]), np.ones(1, "f"))
    with pytest.raises(ConvergenceError):  # Chaos.
        parallel_rnn(lambda h, x: 4 * h * (1 - h), HARD[0], initial_state=np.float32([0.3]))


@slow
def test_plain_fused_mode_honours_the_newton_settings():
    cell, x, _ = cell_case(GRU, "fused", 8, newton_config=NewtonConfig(0))
    ranvier.config.set_backend("cpu", "jax_raw")
    try:
        with pytest.raises(jax.errors.JaxRuntimeError, match="in 0 step"):
            cell(x).block_until_ready()
    finally:
        ranvier.config.clear_backends()


@slow
def test_other_platforms_report_through_a_callback():
    elsewhere = _engine.primitive(
        "require_elsewhere",
        lambda faults: [faults],
        lambda _, faults: _report._trace(None, faults, message="No.", error=ConvergenceError),
    )
    check = jax.jit(elsewhere.bind)
    assert not check(np.zeros(2, "f"))[0].any()
    with pytest.raises(
        (jax.errors.JaxRuntimeError, ValueError), match=r"No\. Sequence 1 is off by 2"
    ):
        check(np.float32([0, 2]))[0].block_until_ready()


def test_newton_solve_relaxes_and_stops():
    def root(*settings, **more):
        config = NewtonConfig(*settings, **more)
        return pararnn.newton_solve(
            1.0, lambda h: 2 - h * h, lambda h: 2 * h, lambda j, r: r / j, config
        )

    assert root(1, 0.5, on_failure="accept") == 1.25
    assert root(50, tol=0.1, on_failure="accept") == pytest.approx(17 / 12)  # The second iterate.


def test_a_dense_jacobian_that_cannot_fit_is_refused_while_tracing():
    x, w = (jax.ShapeDtypeStruct(shape, "f") for shape in [(8, 2**20, 512), (512, 512)])
    with pytest.raises(MemoryError, match=r"512 x 512, need 24,576\.0 GiB"):
        jax.eval_shape(functools.partial(parallel_rnn, dense), x, w)
    many = jax.ShapeDtypeStruct((2**20, 1, 8, 512), "f")
    with pytest.raises(MemoryError, match="1,048,576 sequences"):
        jax.eval_shape(jax.vmap(functools.partial(parallel_rnn, dense), (0, None)), many, w)


X, W = draw(2, 3, 6), draw(*STRUCTURES["diagonal"][1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "fused"}, r"one of \['sequential', 'parallel'\]"),
        ({"jacobian_structure": "banded"}, "jacobian_structure must be one of"),
        ({"jacobian_structure": "block_diagonal"}, "block_size must be an integer"),
        ({"jacobian_structure": "block_diagonal", "block_size": 4}, "must divide the state's size"),
        ({"block_size": 2}, "block_size goes with"),
        ({"state_dim": 1}, r"map a state of shape \(1,\)"),
        ({"initial_state": draw(3, 6)}, "initial_state of shape"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        parallel_rnn(diagonal, X, W, **options)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda: parallel_rnn(lambda h, x: h, X), ValueError, "Pass state_dim"),
        (lambda: parallel_rnn(diagonal, X, "w"), TypeError, "functools.partial"),
        (lambda: NewtonConfig(-1), ValueError, "max_its"),
        (lambda: NewtonConfig(omega_sor=0), ValueError, "omega_sor"),
        (lambda: NewtonConfig(tol=np.nan), ValueError, "tol"),
        (lambda: NewtonConfig(on_failure="skip"), ValueError, "on_failure"),
        (lambda: pararnn.parallel_reduce_dense(X, X), ValueError, r"jac \(B, T, N, N\)"),
        (lambda: pararnn.parallel_reduce_diag(X, X, "c"), ranvier.KernelError, "no backend 'c'"),
        (lambda: pararnn.apply_rnn(pararnn.BaseRNNCell, X, 6), TypeError, "define recurrence_step"),
    ],
)
def test_misuse_is_named(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()

"""The GRU and the LSTM, in each mode."""

import hashlib
import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rnn_cases import (
    GRU,
    LENGTHS,
    LSTM,
    assert_close,
    cell_case,
    cell_loop,
    check_cell,
    compiled,
    draw,
    run_cell,
    with_gradients,
)

import ranvier
from ranvier import pararnn

slow = pytest.mark.slow
MODES = ("sequential", "parallel", "fused")


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """On any machine, the CPU's kernel then projects the inputs of float32 cells by itself."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})


@pytest.mark.parametrize(
    ("kind", "mode", "dtype"),
    [(GRU, "parallel", "float32"), (GRU, "fused", "float64"), (LSTM, "fused", "float32")],
)
def test_a_cell_matches_the_loop(kind, mode, dtype):
    with jax.enable_x64(dtype == "float64"):
        check_cell(kind, mode, 101, dtype, sizes=(14, 330))  # Two strips a head, and a part tile.


@slow
def test_a_fused_cell_has_gradients_in_plain_jax():
    ranvier.config.set_backend("cpu", "jax_raw")
    try:
        check_cell(LSTM, "fused", 4)
    finally:
        ranvier.config.clear_backends()


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("steps", LENGTHS)
@pytest.mark.parametrize("kind", [GRU, LSTM])
def test_every_mode_matches_the_loop_at_every_length(kind, steps, dtype):
    with jax.enable_x64(dtype == "float64"):
        cell, *args = cell_case(kind, "sequential", steps, dtype)
        expected = with_gradients(cell_loop)(cell, *args)
        for cell.mode in MODES:
            assert_close(with_gradients(run_cell)(cell, *args), expected)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("first", range(0, 12, 4))
def test_fused_mode_has_every_nonlinearity(first, dtype):
    names = list(pararnn.NONLINEARITIES)[first : first + 4]
    gates = dict(zip(("nonlin_f", "nonlin_o", "nonlin_c", "nonlin_state"), names, strict=True))
    with jax.enable_x64(dtype == "float64"):
        cell, x, initial = cell_case(LSTM, "fused", 3, dtype, sizes=(4, 40), **gates)
        cell.b.value[:, :9], x[0], initial[0] = 0, 0, 0  # These sit on the kinks.
        args = (cell, x, initial)
        assert_close(with_gradients(run_cell)(*args), with_gradients(cell_loop)(*args))


@pytest.mark.slow
def test_three_steps_solve_the_default_gru_at_64_steps():
    cell, x = GRU(8, 16, newton_config=pararnn.NewtonConfig()), draw(2, 64, 8)
    assert_close(
        compiled(GRU.__call__)(cell, x),
        compiled(cell_loop)(cell, x, np.zeros((2, 16), "f"))[0],
        1e-5,
    )
    # Users store seeds. Uniform draws are exact, and normal ones may differ in the last place.
    assert hashlib.sha256(np.asarray(cell.B.value).round(4)).hexdigest()[:16] == "fbb3f7ac2b895f52"
    np.testing.assert_allclose(cell.A.value[0, :3], [0.2245044, -0.2026632, -0.1672964], rtol=1e-5)
    np.testing.assert_allclose(cell.b.value, np.outer([1, 0, 0], np.linspace(0, -1, 16)), atol=1e-6)


@slow
def test_a_seed_is_split_in_the_order_of_the_arrays():
    cell, keys = LSTM(8, 16, b_init="uniform", seed=5), jax.random.split(jax.random.PRNGKey(5), 4)
    expected = [
        2 / 80**0.5 * jax.random.normal(keys[0], (3, 16)),
        jax.random.uniform(keys[1], (2, 4, 3, 8), minval=-(0.5**0.5), maxval=0.5**0.5),
        2 / 80**0.5 * jax.random.normal(keys[2], (2, 16)),
        jax.random.uniform(keys[3], (3, 16), minval=-0.9, maxval=0.9),
    ]
    assert_close([cell.A.value, cell.B.value, cell.C.value, cell.b.value], expected)


@slow
@pytest.mark.parametrize(
    ("name", "low", "high", "sd"),
    [
        ("xavier_uniform", -0.5, 0.5, 0.2887),
        ("kaiming_uniform", -0.8661, 0.8661, 0.5),
        ("uniform", -0.9, 0.9, 0.5196),
        ("gazillion", -9e4, 9e5, 2.858e5),
        ("xlstm", -3, 3, 0.4472),
        ("xavier_gaussian", -0.9, 0.9, 0.4167),
        ("small_gaussian", -0.02, 0.02, 0.008796),
        ("negative_exponential", np.exp(-8), 1, 0.2165),
        ("negative_exponential_mamba", np.exp(-16), np.exp(-1), 0.06253),
        ("constant_zero", 0, 0, 0),
        ("bias_uniform", -0.9, 0.9, 0.5196),
        ("bias_linspace", 3, 6, 0.866),
        ("bias_minus_linspace_small", -1, 0, 0.2887),
        ("bias_constant_1", 1, 1, 0),
        ("bias_constant_minus_1", -1, -1, 0),
        ("bias_constant_2", 2, 2, 0),
    ],
)
def test_the_initialisers_have_their_distributions(name, low, high, sd):
    first, second = np.asarray(pararnn.initialize(name, jax.random.key(0), (2, 50_000), 4, 20))
    assert np.float32(low) <= first.min() and first.max() <= np.float32(high)
    assert first.std() == pytest.approx(sd, rel=0.03)
    assert second.any() == (sd > 0 and not name.startswith("bias"))


@pytest.mark.parametrize("mode", [pytest.param("parallel", marks=slow), "fused"])
def test_a_stack_of_cells_runs_under_vmap(mode):
    cell, *args = cell_case(GRU, mode, 5)
    cells = jax.tree.map(lambda a: np.stack([a, -a, a / 2], axis=-1), cell)
    ours, theirs = (with_gradients(jax.vmap(f, (-1, None, None))) for f in (run_cell, cell_loop))
    assert_close(ours(cells, *args), theirs(cells, *args))


@pytest.mark.parametrize("backend", [None, pytest.param("jax_raw", marks=slow)])
@pytest.mark.parametrize("kind", [pytest.param(GRU, marks=slow), LSTM])
def test_the_fused_functions_give_states_and_adjoints(kind, backend):
    cell, _, initial = cell_case(kind, "fused", 0, sizes=(9, 3), num_heads=1)
    cell.B.value, cell.b.value = np.eye(9, dtype="f").reshape(1, 9, 3, 3), np.zeros((3, 3), "f")
    u, g = draw(2, 7, 3, 3), draw(2, 7, 3)
    name, peep = ("gru", ()) if kind is GRU else ("lstm_cifg", (cell.C.value,))
    forward, backward = (getattr(pararnn, f"fused_{name}_diag_{d}_p").call for d in ("fwd", "bwd"))
    (states,) = forward(cell.A.value, u, *peep, backend=backend)
    (adjoints,) = backward(g, states, cell.A.value, u, *peep, backend=backend)

    def from_step_2(state):
        later = cell_loop(cell, u[:, 3:].reshape(2, 4, 9), state)[0]
        return (later * g[:, 3:]).sum() + (state.reshape(2, -1, 3)[:, -1] * g[:, 2]).sum()

    state = compiled(cell_loop)(cell, u[:, :3].reshape(2, 3, 9), 0 * initial)[1]
    assert_close((states[:, 2], adjoints[:, 2]), (state, compiled(jax.grad(from_step_2))(state)))


@slow
@pytest.mark.parametrize("mode", MODES)
def test_empty_inputs_and_half_precision(mode):
    cell, x, initial = cell_case(LSTM, mode, 40)
    for part in (np.s_[:0], np.s_[:, :0]):
        state = initial[: len(x[part])]
        y, last = run_cell(cell, x[part], state)
        assert y.shape == (*x[part].shape[:2], 6) and np.array_equal(last, state)
    narrow = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (cell, x, initial))
    y = run_cell(*narrow)[0]
    expected = cell_loop(*jax.tree.map(lambda a: a.astype("f"), narrow))[0]
    assert y.dtype == jnp.bfloat16
    assert_close(y.astype("f"), expected, 2**-8)


@pytest.mark.parametrize("mode", [pytest.param("parallel", marks=slow), "fused"])
def test_memory_grows_linearly_with_the_length(mode):
    def scratch(steps):
        cell, x, _ = cell_case(GRU, mode, steps)
        gradient = jax.jit(jax.grad(lambda cell, x: (cell(x) ** 2).sum()))
        return gradient.lower(cell, x).compile().memory_analysis().temp_size_in_bytes

    assert scratch(2**16) / scratch(2**10) == pytest.approx(2**6, rel=0.05)


def test_a_cell_is_a_pytree_that_keeps_its_settings(tmp_path):
    config = pararnn.NewtonConfig(7, tol=1e-3)
    cell = cell_case(LSTM, "fused", 1, nonlin_c="elu", newton_config=config)[0]
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(cell)]
    assert paths == [".A.value", ".B.value", ".C.value", ".b.value"]
    stored = pickle.dumps(cell)
    assert b"pararnn._" not in stored
    copy = pickle.loads(stored)
    assert (copy.mode, copy.nonlin_c, copy.newton_config) == ("fused", "elu", config)
    before = jax.tree.structure(cell)
    assert jax.tree.structure(copy) == before
    ranvier.save(tmp_path / "cell", cell)
    loaded = ranvier.load(tmp_path / "cell")
    assert jax.tree.structure(loaded) == before
    assert_close(loaded, cell)
    cell.newton_config.max_its = 8  # A compiled function must not miss this.
    assert jax.tree.structure(cell) != before and config.max_its == 7


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda cell: GRU(3, 4), ValueError, "num_heads, 2, must divide input_dim, 3"),
        (lambda cell: GRU(4, 0), ValueError, "state_dim must be an integer of 1 or more"),
        (lambda cell: LSTM(4, 4, mode="fast"), ValueError, "'sequential', 'parallel', 'fused'"),
        (lambda cell: GRU(4, 4, nonlin_state="cos"), KeyError, "'cos'. Choose among identity"),
        (lambda cell: GRU(4, 4, a_init="he"), KeyError, "initializer 'he'"),
        (lambda cell: GRU(4, 4, newton_config=3), TypeError, "must be a NewtonConfig"),
        (lambda cell: cell(draw(5, 4)), ValueError, r"pass x\[None\]"),
        (lambda cell: cell(draw(1, 5, 3)), ValueError, r"\(batch, T, 4\), got \(1, 5, 3\)"),
        (lambda cell: cell(draw(1, 5, 4), draw(2, 6)), ValueError, r"\(1, 6\) or \(6,\)"),
        (lambda cell: cell(draw(1, 5, 4) * 1j), TypeError, "real numbers"),
        (lambda cell: jax.tree.map(np.ravel, cell)(draw(1, 5, 4)), ValueError, "A of shape"),
        (
            lambda cell: pararnn.fused_gru_diag_forward(draw(3, 5), draw(1, 2, 3, 4)),
            ValueError,
            r"A of shape \(3, 4\); got \(3, 5\)",
        ),
    ],
)
def test_misuse_is_named(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(cell_case(GRU, "fused", 1)[0])

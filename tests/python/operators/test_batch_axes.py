"""Products with any number of batch axes, and `astype`, on every kind of matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv
from ranvier import simulation as sim

M, N = SHAPE = 35, 33
# Multiples of 1/8, whose sums are exact in float32.
_random = np.random.default_rng(0)
WEIGHTS = _random.integers(1, 17, SHAPE) / 8 * (_random.random(SHAPE) < 0.2)
FORMS = {
    "values": lambda x: x,
    "bool": lambda x: rv.BinaryArray(x != 0),
    "float": rv.BinaryArray,
    "weighted": rv.WeightedArray,
    "packed bool": lambda x: rv.BitPackedBinary(x != 0),
    "packed float": rv.BitPackedBinary,
}
KINDS = {
    "CSR": lambda: rv.CSR.fromdense(WEIGHTS),
    "indexed CSC": lambda: rv.CSR.fromdense(WEIGHTS.T).build_weight_indices().T,
    "COO": lambda: rv.COO.fromdense(WEIGHTS),
    "PerPre": lambda: rv.random.fixed_fan_out(SHAPE, 4, seed=0, weight=0.5),
    "PerPost": lambda: rv.random.fixed_fan_out((N, M), 4, seed=0, weight=0.5).T,
    "Dense": lambda: rv.Dense(WEIGHTS),
    "TCSR": lambda: rv.TCSR(rv.CSR.fromdense(WEIGHTS.T)).T,
    "generated": lambda: rv.JITCScalarR(0.5, 0.2, 1, shape=SHAPE),
    "array": lambda: jnp.asarray(WEIGHTS),
}


def operand(*shape):
    random = np.random.default_rng(shape)
    return (random.integers(-8, 9, shape) / 4 * (random.random(shape) < 0.4)).astype(np.float32)


def counted(form, x):
    return np.float64(x if form in ("values", "weighted") else x != 0)


def dense_of(matrix):
    return np.asarray(matrix.todense() if hasattr(matrix, "todense") else matrix, np.float64)


def check_both_sides(kind, forms, batch):
    matrix, left, right = KINDS[kind](), operand(*batch, M), operand(*batch[:-1], N, batch[-1])

    @jax.jit
    def products(left, right):
        return [(FORMS[form](left) @ matrix, matrix @ FORMS[form](right)) for form in forms]

    for form, (pushed, pulled) in zip(forms, products(left, right), strict=True):
        for got, wanted in (
            (pushed, counted(form, left) @ dense_of(matrix)),
            (pulled, dense_of(matrix) @ counted(form, right)),
        ):
            np.testing.assert_array_equal(np.float64(got), wanted, form, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_products_follow_numpy(kind):
    check_both_sides(kind, list(FORMS), (2, 3, 4))


@pytest.mark.parametrize("batch", [(1, 1), (3, 1), (0, 2), (2, 0), (N, N)])
def test_batches_of_awkward_sizes(batch):
    check_both_sides("CSR", ["values", "packed bool"], batch)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(1, 1), (3, 1), (1, 3), (0, 2), (2, 0), (2, 1, 2, 3)])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_with_every_batch(kind, batch):
    check_both_sides(kind, list(FORMS), batch)


@pytest.mark.parametrize("form", ["values", "float", "packed float"])
def test_gradients_and_vmap(form):
    matrix, x, slope = KINDS["CSR"](), operand(2, 3, 4, M), operand(2, 3, 4, N)

    def loss(data, x):
        weights = matrix.with_data(data)
        pushed = jax.vmap(lambda x: FORMS[form](x) @ weights, 1, 1)(x)
        pulled = weights.T @ FORMS[form](x.swapaxes(-1, -2))
        return ((pushed + pulled.swapaxes(-1, -2)) * slope).sum()

    by_data, by_x = jax.jit(jax.grad(loss, (0, 1)))(matrix.data, x)
    outer = np.einsum("abci,abcj->ij", counted(form, x), slope)
    np.testing.assert_array_equal(by_data, 2 * outer[WEIGHTS != 0])
    np.testing.assert_array_equal(by_x, 2 * slope @ WEIGHTS.T)


def test_in_a_fused_loop():
    matrix, xs = KINDS["CSR"](), operand(5, 2, 3, M)

    def step(total, x):
        pulled = matrix.T @ x.swapaxes(1, 2)
        return total + rv.BinaryArray(x != 0) @ matrix, pulled

    total, pulled = rv.fused_scan(step, jnp.zeros((2, 3, N)), xs)
    np.testing.assert_array_equal(total, ((xs != 0) @ WEIGHTS).sum(0))
    np.testing.assert_array_equal(pulled, WEIGHTS.T @ xs.swapaxes(2, 3))


def test_units_lists_and_wrong_shapes():
    u = pytest.importorskip("brainunit")
    matrix, x = KINDS["CSR"](), operand(2, 3, M)
    current = (x * u.mV) @ (matrix * u.nS)
    assert current.unit == u.pA
    np.testing.assert_array_equal(current.mantissa, x @ WEIGHTS)
    np.testing.assert_array_equal(x.tolist() @ matrix, x @ WEIGHTS)
    with pytest.raises(ValueError, match=r"CSR @ x.*\(2, 3, 35\); expected \(..., 33, batch\)"):
        matrix @ x
    with pytest.raises(ValueError, match=r"@ array.*\(2, 3, 35\); expected \(..., 33\)"):
        rv.BinaryArray(x) @ WEIGHTS.T


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "array"])
def test_astype_changes_the_weights_alone(kind):
    matrix = KINDS[kind]()
    matrix.register_buffer("scale", jnp.ones(2))
    for half in (matrix.astype("float16"), jax.jit(lambda m: m.astype(np.float16))(matrix)):
        assert (type(half), half.dtype, list(half.buffers)) == (type(matrix), np.float16, ["scale"])
        assert half.buffers["scale"].dtype == matrix.dtype == half.astype(float).dtype == np.float32
        np.testing.assert_array_equal(dense_of(half), dense_of(matrix))


def test_astype_keeps_indexes_columns_delays_and_units():
    u = pytest.importorskip("brainunit")
    weights, columns = np.array([0.1, 1.7, 2.0]) * u.nS, {"delay": [3, 1, 2], "p": [0.1, 0.2, 0.3]}
    matrix = rv.CSR.from_edges([0, 1, 1], [1, 0, 2], weights, columns=columns)
    indexed, rounded = matrix.build_weight_indices(), weights.mantissa.astype(jnp.bfloat16)
    delayed = sim.DelayedMatrix.build(indexed, "delay")
    layout = matrix.delay_layout(matrix.columns["delay"], 4)
    for old in (indexed, indexed.T, indexed.with_static_structure(), delayed, layout):
        new = old.astype(jnp.bfloat16)
        assert jax.tree.structure(new) == jax.tree.structure(old)  # The unit is part of that.
        data, *rest = jax.tree.leaves(new)
        np.testing.assert_array_equal(data, rounded, strict=True)
        assert all(a is b for a, b in zip(rest, jax.tree.leaves(old)[1:], strict=True))
    assert matrix.astype(int).data.mantissa.tolist() == [0, 1, 2]
    drawn = rv.JITCUniformR(1 * u.nS, 2 * u.nS, 0.2, 1, shape=SHAPE).prepare_structure()
    half = drawn.astype(np.float16)
    assert half.structure is drawn.structure and half.whigh.unit == u.nS
    assert half.wlow.dtype == half.whigh.dtype == np.float16


def test_astype_has_a_gradient_and_reaches_float64():
    matrix = KINDS["CSR"]()
    total = jax.grad(lambda data: matrix.with_data(data).astype(np.float16).sum())(matrix.data)
    np.testing.assert_array_equal(total, np.ones(matrix.nse, np.float32), strict=True)
    with jax.enable_x64(True):
        assert matrix.astype(np.float64).dtype == np.float64


@pytest.mark.parametrize(
    ("kind", "dtype", "message"),
    [
        ("generated", int, "JITCScalarR.astype: dtype is int64; expected one of float16.*64.$"),
        ("CSR", np.complex64, "CSR.astype: dtype is complex64"),
        ("CSR", bool, "dtype is bool; .* or an integer type"),
        ("CSR", None, "dtype is None"),
        ("Dense", "half a float", "Dense.astype: dtype is 'half a float'"),
        ("COO", np.float64, "64-bit mode.*or use float32"),
    ],
)
def test_astype_refuses(kind, dtype, message):
    with pytest.raises(TypeError, match=message):
        KINDS[kind]().astype(dtype)

"""A named column stays with its synapse, whatever is done to the matrix."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier as rv

RANDOM = np.random.default_rng(0)
PRE, POST = RANDOM.integers(7, size=40), RANDOM.integers(9, size=40)
KINDS = RANDOM.choice(["NMDA", "AMPA", "GABA"], 40)


def from_edges(cls=rv.CSR, weights=None):
    """Each edge's weight and column "edge" are its number."""
    columns = {"edge": np.arange(40), "kind": KINDS, "release": 0.5}
    weights = np.arange(40) if weights is None else weights
    return cls.from_edges(PRE, POST, weights, shape=(7, 9), columns=columns)


def assert_aligned(matrix, pre=PRE, post=POST):
    edges = np.ravel(matrix.columns["edge"])
    np.testing.assert_array_equal(np.ravel(matrix.data), edges)
    entries = matrix.tocoo()
    np.testing.assert_array_equal([entries.row, entries.col], [pre[edges], post[edges]])
    kinds = np.array(matrix.columns.labels["kind"])[np.ravel(matrix.columns["kind"])]
    np.testing.assert_array_equal(kinds, KINDS[edges])


CHANGES = {
    "none": lambda W: W,
    "csc and back": lambda W: W.tocsc().tocsr(),
    "coo, sorted": lambda W: W.tocsc().tocoo().sort_indices(),
    "transposed": lambda W: W.T.tocsr().tocoo().T.tocsc(),
    "new weights": lambda W: (W * 2).with_data(W.data).build_weight_indices(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("cls", [rv.CSR, rv.CSC])
def test_conversions(cls, change):
    assert_aligned(CHANGES[change](from_edges(cls)))


def test_conversions_under_jit_and_with_a_static_structure():
    assert_aligned(jax.jit(CHANGES["transposed"])(from_edges()))
    static = from_edges().with_static_structure()
    assert len(jax.tree.leaves(static)) == 1
    assert_aligned(jax.jit(CHANGES["csc and back"])(static))
    total = jax.jit(lambda W: W.columns["release"].sum())
    assert (total(static), total(static.with_columns(release=1.0))) == (20, 40)


def test_rows_keep_their_columns():
    assert_aligned(from_edges(rv.CSC).slice_rows([5, 2]), np.where(PRE == 5, 0, 1))
    fixed = rv.random.fixed_fan_out((4, 9), 3, seed=0)
    fixed = fixed.with_columns(target=fixed.indices)
    for other in (fixed.slice_rows([3, 1]), fixed.T.tocsc(), fixed.tocsr()):
        np.testing.assert_array_equal(other.columns["target"], other.indices)


def test_a_shared_weight_and_units():
    u = pytest.importorskip("brainunit")
    matrix = rv.CSR.from_edges([1, 0], [0, 1], 2.0, columns={"delay": [3.0, 4.0] * u.ms})
    assert (matrix.tocsc().columns["delay"] / u.ms).tolist() == [3, 4]
    assert (matrix.columns["delay"] / u.ms).tolist() == [4, 3]


@pytest.mark.parametrize("change", [lambda W: W.tocoo(), lambda W: W.with_static_structure()])
def test_checkpoints_and_pickles(change, tmp_path):
    rv.save(tmp_path / "W.npz", matrix := change(from_edges()))
    for copy in (rv.load(tmp_path / "W.npz"), pickle.loads(pickle.dumps(matrix))):
        assert_aligned(copy)
        assert jax.tree.structure(copy) == jax.tree.structure(matrix)


def test_a_buffer_of_that_name_is_kept(tmp_path):
    matrix = rv.CSR(([1.0], [0], [0, 1]), shape=(1, 1), buffers={"columns": ("a", "b")})
    rv.save(tmp_path / "W.npz", matrix)
    for copy in (rv.load(tmp_path / "W.npz"), pickle.loads(pickle.dumps(matrix))):
        assert copy.tocsc().columns == ("a", "b")


def test_a_builder_calls_a_function_with_the_shape():
    columns = {"delay": lambda shape: np.arange(12).reshape(shape), "kind": "AMPA"}
    matrix = rv.random.fixed_fan_in((9, 4), 3, seed=0, columns=columns)
    assert matrix.columns["delay"][3].tolist() == [9, 10, 11]
    assert matrix.columns.labels == {"kind": ("AMPA",)}
    assert matrix.with_columns(kind=matrix.columns["kind"]).columns.labels == {"kind": ("AMPA",)}
    assert not matrix.with_columns(kind=None).columns.labels


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda W: rv.CSR.from_edges([0], [0], columns={"delay": [1, 2]}), r"'delay' .* \(2,\)"),
        (lambda W: W.with_columns(delay=jnp.ones(1)), "'delay' .* each of 40 synapses"),
        (lambda W: rv.random.fixed_total((3, 3), 4, seed=0, columns={"p": [1]}), "'p' has shape"),
        (lambda W: W.with_columns(kind=["a", 1.5] * 20), "'kind' holds 1.5"),
        (lambda W: W.with_columns(size=1e300), r"'size' holds 1e\+300"),
        (lambda W: W.with_columns(id=2**40), "'id' holds 1099511627776"),
        (lambda W: W.with_columns(kind=["a", None] * 20), "'kind' holds None"),
        (lambda W: rv.CSR.from_edges([0], [0], columns=[[1]]), "map names to arrays"),
        (lambda W: W.columns["delay"], "no column 'delay'; it has"),
        (lambda W: W.diag_add(jnp.ones(7)), "without a value in"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call(from_edges())

"""Matrices whose leaves were changed from outside, and indices that no product reads."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv

DENSE = np.array([[1, 0, 2, 0], [0, 3, 0, 4], [5, 0, 0, 6]], np.float32)
CSR = rv.CSR.fromdense(DENSE)
MATRICES = {
    "CSR": CSR,
    "indexed": CSR.build_weight_indices(),
    "fixed": rv.FixedNumPerPre.fromdense(DENSE),
    "COO": rv.COO.fromdense(DENSE),
    "Dense": rv.Dense(DENSE),
    "generated": rv.JITCNormalR((0.0, 1.0, 0.5, 3), shape=(3, 4)),
}
REFUSED = (jax.errors.JaxRuntimeError, ValueError)


def stacked(matrix):
    return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), matrix)


@pytest.mark.parametrize("name", MATRICES)
def test_a_stack_of_matrices_works_in_vmap_and_is_refused_outside(name):
    matrix, x = MATRICES[name], np.arange(4.0)
    assert_allclose(jax.vmap(lambda m: m @ x)(stacked(matrix)), [matrix @ x] * 2)
    for operand in (x, rv.BinaryArray(x)):
        with pytest.raises(ValueError, match=r"shape|stacked"):
            stacked(matrix) @ operand


@pytest.mark.parametrize("name", ["CSR", "indexed", "fixed", "COO"])
def test_a_matrix_with_cut_arrays_is_refused(name):
    cut = jax.tree.map(lambda leaf: leaf[:2], MATRICES[name])
    with pytest.raises(ValueError, match="cut or sharded"):
        rv.BinaryArray(np.ones(3)) @ cut


@pytest.mark.parametrize("name", MATRICES)
def test_any_tree_of_a_matrix_can_be_pickled_and_copied(name):
    matrix = MATRICES[name]
    zeros, shapes = jax.tree.map(jnp.zeros_like, matrix), jax.eval_shape(lambda: matrix)
    for tree in (zeros, stacked(matrix), shapes):
        for again in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
            assert jax.tree.structure(again) == jax.tree.structure(tree)
            assert all(jax.tree.leaves(jax.tree.map(lambda a, b: np.all(a == b), again, tree)))


def test_the_stored_form_of_a_pickle_opens():
    conn = {
        "format": "COMPRESSED",
        "rows": 3,
        "cols": 4,
        "indices": CSR.indices,
        "indptr": CSR.indptr,
    }
    attributes = {"data": CSR.data, "shape": (3, 4), "backend": None, "label": "a"}
    state = {"attributes": attributes, "buffers": {"label": True}, "flags": (), "static": False}
    matrix = object.__new__(rv.CSR)
    matrix.__setstate__(state | {"layout": {"conn": conn}})
    assert_array_equal(jax.jit(lambda m: m.todense())(matrix), DENSE)
    assert matrix.buffers == {"label": "a"}


USES = {
    "reverse index": lambda m: m.build_weight_indices() @ rv.BinaryArray(np.ones(4)),
    "integer weights": lambda m: m.apply(lambda w: w.astype(int)).todense(),
    "delay layout": lambda m: m.delay_layout(1, 2).deliver(np.zeros((2, 4)), np.ones(3), 0),
    "rule": lambda m: m.apply_on_post(lambda s, *_: s + 1, np.ones(4), edge_state=np.arange(6)),
    "arithmetic": lambda m: (m * DENSE).data,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("array", ["indices", "indptr"])
def test_structure_is_checked_wherever_it_is_rearranged(array, use):
    arrays = {"indices": CSR.indices, "indptr": CSR.indptr}
    arrays[array] = arrays[array].at[1].set(-1)

    def run(arrays):
        return USES[use](rv.CSR(CSR.data, **arrays, shape=(3, 4), check_structure=False))

    for attempt in (run, jax.jit(run)):
        with pytest.raises(REFUSED, match=rf"{array}\[1\] is -1"):
            attempt(arrays).block_until_ready()


def test_traced_coordinates_that_are_not_sorted_as_claimed_are_refused():
    @jax.jit
    def product(row):
        matrix = rv.COO(1.0, row, np.arange(3), shape=(3, 3), rows_sorted=True)
        return rv.BinaryArray([1, 0, 0]) @ matrix

    assert product(np.array([0, 0, 2])).tolist() == [1, 1, 0]
    with pytest.raises(REFUSED, match="is -1"):
        product(np.array([2, 0, 0])).block_until_ready()


def test_sorted_coordinates_can_be_carried_and_donated():
    def resort(matrix):
        return jax.lax.scan(lambda m, _: (m.sort_indices(), None), matrix, length=2)[0]

    assert_array_equal(jax.jit(resort, donate_argnums=0)(rv.COO.fromdense(DENSE)).todense(), DENSE)


@pytest.mark.parametrize("name", ["CSR", "Dense"])
def test_an_index_out_of_range_is_refused(name):
    matrix = MATRICES[name]
    for key in [(..., 9), (None, 9), np.array([[7]])]:
        with pytest.raises(IndexError):
            matrix[key]


def test_events_are_never_read_as_something_else():
    x = np.array([2, -1, 0.5])
    with pytest.raises(TypeError, match="from_scipy"):
        rv.BinaryArray(x) @ scipy.sparse.csr_array(DENSE)
    with pytest.raises(TypeError, match="graded"):
        CSR.update_on_pre(rv.WeightedArray(x), np.ones(4))
    got = rv.binary_densemv(DENSE, rv.BinaryArray(x), transpose=True, weighted=True)
    assert_array_equal(got, x @ DENSE)
    assert (rv.Dense([[2**24 + 1]]) @ np.ones(1, int)).tolist() == [2**24 + 1]


def test_generated_half_weights_stay_within_their_bounds():
    for low, high, dtype in [(-100, -0.25, jnp.bfloat16), (-4e4, 4e4, jnp.float16)]:
        matrix = rv.JITCUniformR(dtype(low), dtype(high), 1.0, 1, shape=(50, 50))
        for weights in (matrix.todense(), matrix.tocsr().data, rv.BinaryArray(np.eye(50)) @ matrix):
            assert weights.dtype == dtype and low <= weights.min() < weights.max() <= high


def test_solving_with_repeats_and_its_gradient():
    square, b = DENSE[:, :3], np.array([1.0, 2, 3], np.float32)

    def ours(shift, matrix):
        return matrix.diag_add(shift).solve(b).sum()

    def theirs(shift):
        return jnp.linalg.solve(square + jnp.diag(shift), b).sum()

    got = jax.jit(jax.value_and_grad(ours))(b + 9, rv.CSC.fromdense(square))
    jax.tree.map(
        lambda *pair: assert_allclose(*pair, rtol=1e-5), got, jax.value_and_grad(theirs)(b + 9)
    )


@pytest.mark.parametrize("backend", [None, "jax_raw"])
def test_a_product_traced_in_64_bit_mode_keeps_its_type_after_that_ends(backend):
    @jax.jit
    def product(x):
        with jax.enable_x64():
            return rv.BinaryArray(x) @ rv.CSR.fromdense(np.eye(2) * (1 + 2**-40), backend=backend)

    assert np.asarray(product(jnp.arange(2.0))).tolist() == [0, 1 + 2**-40]


def test_a_sparse_solve_refuses_complex_numbers():
    for matrix, b in ((np.eye(2), np.full(2, 1j)), (1j * np.eye(2), np.ones(2))):
        with pytest.raises(ValueError, match=r"solve: .* has type complex64"):
            rv.CSR.fromdense(matrix).solve(b)

"""The members of the stored matrices, against the same operations on dense arrays."""

import pickle
import subprocess
import sys

import brainunit as u
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from operator_cases import FORMATS, SPARSE_FORMATS

import ranvier as rv

DENSE = np.array([[1, 0, 2, 0], [0, 0, 0, 4], [5, 6, 0, 0]], np.float32)
every_format = pytest.mark.parametrize("name", FORMATS)
sparse_formats = pytest.mark.parametrize("name", SPARSE_FORMATS)


def make(name, dense=DENSE):
    padding = {"num_conn": 2} if name.startswith("Fixed") else {}
    return FORMATS[name][0].fromdense(dense, **padding)


@every_format
def test_attributes_and_transpose(name):
    matrix = make(name)
    assert (matrix.shape, matrix.ndim, matrix.size, len(matrix)) == ((3, 4), 2, 12, 3)
    assert repr(matrix) == f"{name}(float32[3, 4], nse={matrix.nse})" and matrix.nse >= 5
    assert_array_equal(matrix.block_until_ready().T.todense(), DENSE.T)
    assert matrix.sum() == DENSE.sum()
    assert_array_equal(matrix.with_data(2 * matrix.data).todense(), 2 * DENSE)
    for bad in (matrix.data[:1], matrix.data.astype("float16"), matrix.data * u.mS):
        with pytest.raises(AssertionError, match="with_data"):
            matrix.with_data(bad)
    with pytest.raises(NotImplementedError, match="todense"):
        matrix @ matrix.T
    assert (matrix @ np.arange(4)).dtype == (np.ones(3, np.float16) @ matrix).dtype == np.float32


@sparse_formats
def test_fromdense_pads_refuses_and_traces(name):
    cls = FORMATS[name][0]
    keyword, enough, few = ("num_conn", 5, 1) if name.startswith("Fixed") else ("nse", 8, 4)
    for run in (lambda f: f, jax.jit):
        matrix = run(lambda dense: cls.fromdense(dense, **{keyword: enough}))(DENSE)
        assert_array_equal(matrix.todense(), DENSE)
        assert_array_equal(rv.BinaryArray(np.eye(3)) @ matrix, DENSE)
    with pytest.raises(ValueError, match=keyword):
        cls.fromdense(DENSE, **{keyword: few})
    with pytest.raises(ValueError, match=keyword):
        jax.jit(cls.fromdense)(DENSE)
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"{keyword} is only {few}"):
        jax.jit(lambda dense: cls.fromdense(dense, **{keyword: few}))(DENSE).block_until_ready()
    for shape in [(0, 3), (3, 0), (2, 2)]:
        empty = cls.fromdense(np.zeros(shape))
        assert_array_equal(
            rv.BinaryArray(np.ones(shape[0])) @ empty, np.zeros(shape[1]), strict=False
        )
        assert empty.todense().shape == shape and (empty @ np.ones(shape[1])).shape == shape[:1]


@every_format
def test_arithmetic_acts_on_stored_values(name):
    matrix, other = make(name), np.arange(1.0, 13).reshape(3, 4)
    for got, want in [
        (-abs(+matrix), -DENSE),
        (np.float32(2) * matrix / 4, DENSE / 2),
        (other * matrix, other * DENSE),
        (jax.jit(lambda m: m * other)(matrix), other * DENSE),
        (matrix * make(name), DENSE**2),
        (matrix.apply2(2, jnp.power), DENSE**2),
    ]:
        assert type(got) is type(matrix)
        assert_array_equal(got.todense(), want)
    if name in ("CSR", "CSC", "COO"):
        assert_array_equal(
            [matrix + 1, other - matrix, matrix + matrix], [DENSE + 1, other - DENSE, 2 * DENSE]
        )
    else:
        assert_array_equal((1 - matrix).data, 1 - matrix.data)
    if name not in ("CSR", "CSC"):
        assert_array_equal((matrix % 2).todense(), DENSE % 2)
    if name != "Dense":
        with pytest.raises(NotImplementedError, match="same class and indices"):
            matrix * make(name, DENSE[::-1])
        shared = matrix.apply(lambda _: 0.5)
        assert shared.sum() == matrix.nse / 2
        assert_array_equal((shared * other).todense(), shared.todense() * other)


@every_format
def test_indexing_is_numpys(name):
    matrix = make(name)
    mask = np.array([True, False, True])
    for key in [
        1,
        -1,
        [2, 0, 2],
        slice(None, None, -2),
        mask,
        (2, 1),
        ([0, 2], [2, 1]),
        (slice(2), 3),
    ]:
        assert_array_equal(matrix[key], DENSE[key], strict=True)
        if not isinstance(key, tuple):
            assert_array_equal(matrix.slice_rows(key).todense(), DENSE[key].reshape(-1, 4))
    assert_array_equal(jax.jit(lambda m, rows: m[rows])(matrix, np.array([-1, 0])), DENSE[[-1, 0]])
    for key in (3, [-4], (0, 4)):
        with pytest.raises(IndexError, match=r"out of (range|bounds)"):
            matrix[key]


@pytest.mark.parametrize("name", ["CSR", "CSC", "Dense"])
def test_diagonals_and_linear_systems(name):
    diagonal = np.array([10.0, 20, 30])
    for add in (lambda m: m.diag_add(diagonal), jax.jit(lambda m: m.diag_add(diagonal))):
        assert_array_equal(add(make(name)).todense(), DENSE + np.eye(3, 4) * diagonal[:, None])
    system = make(name, DENSE[:, :3]).diag_add(diagonal)
    assert system.diag_add(diagonal).nse == system.nse
    b = np.array([[1.0, 0], [2, 1], [3, 0]])
    for solve in (lambda m, b: m.solve(b), jax.jit(lambda m, b: m.solve(b))):
        assert_allclose(system @ solve(system, b[:, 0]), b[:, 0], rtol=1e-5)
    assert_allclose(system @ system.solve(b), b, atol=1e-5)


def test_sorted_coordinates():
    shuffled = rv.COO(([6.0, 4, 1, 5, 2], [2, 1, 0, 2, 0], [1, 3, 0, 0, 2]), shape=(3, 4))
    matrix = shuffled.sort_indices()
    assert matrix.data.tolist() == [1, 2, 4, 5, 6] and matrix.ptr.tolist() == [0, 2, 3, 5]
    assert shuffled.ptr is None and matrix.T.info == ((4, 3), False, True)
    assert_array_equal(matrix.T @ rv.BinaryArray([1, 0, 1]), DENSE[0] + DENSE[2])
    with pytest.raises(ValueError, match=r"row\[1\] is 1, after 2"):
        rv.COO(1.0, shuffled.row, shuffled.col, shape=(3, 4), rows_sorted=True)
    with pytest.raises(ValueError, match="ptr"):
        rv.COO(1.0, matrix.row, matrix.col, [0, 1, 3, 5], shape=(3, 4), rows_sorted=True)


@pytest.mark.parametrize("cls", [rv.CSR, rv.CSC])
def test_edges_and_scipy(cls):
    matrix = cls.from_edges([2, 0, 2], [1, 0, 1], [3, 4, 5])
    assert_array_equal(matrix.todense(), [[4, 0, 0], [0, 0, 0], [0, 8, 0]])
    assert matrix.dtype == np.float32 and cls.from_edges([], []).shape == (0, 0)
    assert cls.from_edges([0, 1], [3, 3], shape=(2, 4)).to_scipy().sum() == 2
    for form in (scipy.sparse.coo_array, scipy.sparse.csr_matrix, scipy.sparse.lil_array):
        copied = cls.from_scipy(form(DENSE.astype(int)))
        assert_array_equal(copied.to_scipy().toarray(), DENSE, strict=True)
    with pytest.raises(ValueError, match=r"post\[1\] is -2"):
        cls.from_edges([0, 1], [0, -2])
    with pytest.raises(TypeError, match="pre has type float64"):
        cls.from_edges([0.5], [0])


def test_a_matrix_does_not_see_later_changes_to_its_numpy_arrays():
    indices, data = np.zeros((64, 64), np.int32), np.ones((64, 64), np.float32)
    matrix = rv.FixedNumPerPre(data, indices, shape=(64, 1))
    indices[:], data[:] = 99, 0
    assert matrix.todense().sum() == 64 * 64


@every_format
def test_buffers_pass_through_jit_and_pickle(name):
    matrix = make(name)
    matrix.register_buffer("trace", jnp.ones(3))
    matrix.register_buffer("label", "excitatory")
    doubled = jax.jit(lambda m: m * 2)(matrix)
    doubled.set_buffer("trace", jnp.zeros(3))
    restored = pickle.loads(pickle.dumps(doubled))
    assert (restored.label, restored.trace.sum(), matrix.buffers["trace"].sum()) == (
        "excitatory",
        0,
        3,
    )
    assert b"ranvier._" not in pickle.dumps(doubled)
    with pytest.raises(ValueError, match="register_buffer"):
        matrix.set_buffer("other", 1)


@every_format
def test_units(name):
    matrix, spikes = make(name, DENSE * u.mS), rv.BinaryArray([1, 0, 1])
    assert u.math.array_equal(jax.jit(lambda m: spikes @ m)(matrix), (DENSE[0] + DENSE[2]) * u.mS)
    assert u.math.allclose(matrix @ (np.ones(4) * u.mV), DENSE.sum(1) * u.uA)
    assert isinstance(matrix @ (np.ones(4) / u.mS), jax.Array)
    assert u.math.array_equal((make(name) * u.mS).tocsr().todense(), DENSE * u.mS)
    data = matrix.update_on_pre(spikes, np.ones(4) * 1000 * u.uS, w_max=0.006 * u.siemens)
    learned = matrix.with_data(data) if name == "COO" else data
    assert u.math.allclose(learned[2, :2], np.array([6, 6]) * u.mS)
    with pytest.raises(u.UnitMismatchError):
        matrix.update_on_pre(spikes, np.ones(4) * u.mV)


def test_events_follow_the_reverse_index_once_there_is_one():
    def primitives(matrix, as_argument):
        def product(m, x):
            return (m if as_argument else matrix) @ rv.BinaryArray(x)

        return str(jax.make_jaxpr(product)(matrix, np.ones(4)))

    assert "pull[" in primitives(make("CSR"), as_argument=True)
    assert "push[" in primitives(make("CSR").build_weight_indices(), as_argument=True)
    assert "push[" in primitives(make("CSR"), as_argument=False)


def test_a_batch_of_events_needs_less_scratch_memory_than_a_large_result():
    n = 10**7
    matrix = rv.JITCScalarR((1.0, 1e-5, 0), shape=(n, n))
    push = jax.jit(lambda x: rv.BinaryArray(x) @ matrix)
    memory = push.lower(jax.ShapeDtypeStruct((5, n), bool)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes


@pytest.mark.parametrize("name", ["CSR", "FixedNumPerPost"])
def test_scratch_memory_follows_the_neurons_and_not_the_synapses(name):
    def scratch(fan_out):
        indices = np.zeros((500, fan_out), np.int32)
        matrix = rv.FixedNumPerPre(jnp.ones(1, "bfloat16"), indices, shape=(500, 500))
        matrix = matrix.tocsr() if name == "CSR" else matrix.T

        def loss(data, x, matrix):
            return (rv.BinaryArray(x) @ matrix.with_data(data)).sum()

        program = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(
            matrix.data, np.ones((8, 500)), matrix
        )
        return program.compile().memory_analysis().temp_size_in_bytes

    assert scratch(2000) <= 1.1 * scratch(200) <= 64 * 500 * 8


SHARDED = """
import sys, jax, numpy as np, ranvier as rv
from jax.sharding import Mesh, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices("cpu")), "batch")
dense = np.arange(12.0).reshape(3, 4) % 5
x = np.arange(24.0).reshape(8, 3) % 3 - 1
shared = rv.CSC.fromdense(dense).apply(lambda _: 2.0)
specs = {"mesh": mesh, "in_specs": (P(), P("batch")), "out_specs": P("batch")}
for matrix in (rv.CSR.fromdense(dense), shared, rv.Dense(dense)):
    for wrap in (rv.BinaryArray, rv.CompactBinary.from_array):
        def product(data, x):
            return wrap(x) @ matrix.with_data(data)
        both = product, jax.shard_map(product, **specs)
        grads = [jax.jit(jax.grad(lambda *a, f=f: (f(*a) ** 2).sum(), (0, 1))) for f in both]
        jax.tree.map(np.testing.assert_array_equal, *(grad(matrix.data, x) for grad in grads))
def total(indices):
    spikes = np.ones(1)
    own = rv.binary_fcnmv(1.0, indices, spikes, shape=(1, 4), transpose=True)
    return jax.lax.psum(own, "batch")
total = jax.jit(jax.shard_map(total, mesh=mesh, in_specs=P("batch"), out_specs=P()))
assert np.isnan(total(np.array([[0], [4], [1], [1]]))).all()
assert total(np.array([[0], [3], [1], [1]])).tolist() == [1, 2, 0, 1]
assert not {"brainunit", "scipy.sparse", "numba"} & set(sys.modules)
"""


def test_shards_give_the_gradients_of_one_device_and_survive_a_bad_index():
    run = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert run.returncode == 0 and "indices[0] is 4" in run.stderr, run.stderr


@pytest.mark.slow
def test_offsets_beyond_two_to_the_31():
    rows, batch = 2**21, 1025
    matrix = rv.FixedNumPerPre(1.0, np.arange(rows)[:, None] % 2, shape=(rows, 2))

    @jax.jit
    def product(matrix):
        spikes = (jnp.arange(batch) == batch - 1)[:, None] & (jnp.arange(rows) == rows - 1)
        return rv.BinaryArray(spikes) @ matrix

    assert np.argwhere(product(matrix)).tolist() == [[batch - 1, 1]]

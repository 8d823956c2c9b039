"""The classes and functions, against dense algebra on the engine's exported entries."""

import functools
import inspect
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier
from ranvier._matrices.generated.engine import export_rows

SHAPE, PROB, SEED = (33, 47), 0.3, 5
# The class, the functions' letter, the engine's kind and the parameters.
FAMILIES = {
    "scalar": (ranvier.JITCScalarR, "s", 0, (1.5,)),
    "uniform": (ranvier.JITCUniformR, "u", 2, (-1.0, 3.0)),
    "normal": (ranvier.JITCNormalR, "n", 3, (0.5, 2.0)),
}
close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
same = np.testing.assert_array_equal


def make(family="normal", prob=PROB, seed=SEED, shape=SHAPE, **options):
    cls, _, _, parameters = FAMILIES[family]
    return cls((*parameters, prob, seed), shape=shape, **options)


def reference(family="normal", prob=PROB, seed=SEED, shape=SHAPE, corder=True, parameters=None):
    _, _, kind, default = FAMILIES[family]
    a, b = (*(parameters or default), 0)[:2]
    rows, cols = shape if corder else shape[::-1]
    words = [seed % 2**32, seed % 2**64 >> 32, np.float32(prob).view(np.uint32)]
    indptr, indices, draws = export_rows(words, rows, cols, kind)
    dense = np.zeros((rows, cols))
    weights = a + (b - a if family == "uniform" else b) * draws.astype(float) if kind else a
    dense[np.repeat(np.arange(rows), np.diff(indptr)), indices] = weights
    return dense if corder else dense.T


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def readings(matrix):
    """The matrix through every kind of product, each of which should give it back."""
    left, right = jnp.eye(matrix.shape[0]), jnp.eye(matrix.shape[1])
    events = ranvier.BinaryArray
    return {
        "todense": matrix.todense(),
        "transposed": matrix.T.todense().T,
        "left batch": left @ matrix,
        "right batch": matrix @ right,
        "left events": events(-3 * left) @ matrix,
        "right events": matrix @ events(right > 0),
        "packed": events(left > 0).bitpack() @ matrix,
        "one at a time": jax.lax.map(lambda x: events(x) @ matrix, left > 0),
        "vmap": jax.vmap(lambda x: matrix @ events(x), out_axes=1)(right),
        "gradient": jax.jacrev(lambda x: events(x) @ matrix)(left[0]).T,
    }


@pytest.mark.parametrize(
    ("family", "corder", "backend"),
    [
        ("scalar", True, None),
        ("uniform", False, None),
        ("normal", True, None),
        pytest.param("scalar", False, "jax_raw", marks=pytest.mark.slow),
        pytest.param("normal", True, "jax_raw", marks=pytest.mark.slow),
    ],
)
def test_one_seed_is_one_matrix(family, corder, backend):
    matrix, expected = (
        make(family, corder=corder, backend=backend),
        reference(family, corder=corder),
    )
    stored = {"csr": matrix.tocsr(), "csc": matrix.tocsc(), "coo": matrix.tocoo()}
    assert [type(form).__name__.lower() for form in stored.values()] == list(stored)
    exports = {name: form.tocsr().to_scipy().toarray() for name, form in stored.items()}
    for name, dense in (jax.jit(readings)(matrix) | exports).items():
        close(dense, expected, err_msg=name)


@pytest.mark.slow
def test_plain_backend_batches_over_seeds():
    dense = jax.vmap(lambda seed: make(seed=seed, backend="jax_raw").todense())(jnp.arange(2))
    close(dense, [reference(seed=seed) for seed in range(2)])


@pytest.mark.parametrize(
    ("family", "transpose", "corder"),
    [("scalar", True, False), ("uniform", False, True), ("normal", True, True)],
)
def test_functions_use_the_matrix_of_their_arguments(family, transpose, corder):
    _, letter, _, parameters = FAMILIES[family]
    expected = reference(family, shape=SHAPE[::-1] if transpose else SHAPE, corder=corder)
    x, y = values(expected.shape[1], 3), values(SHAPE[transpose])

    def call(name, *operand):
        function = getattr(ranvier, name.replace("X", letter))
        options = {"shape": SHAPE, "transpose": transpose, "corder": corder}
        return function(*parameters, PROB, *operand, SEED, **options)

    entries = reference(family, corder=corder)
    cases = [
        (("jitX",), expected),
        (("jitXmv", x[:, 0]), expected @ x[:, 0]),
        (("jitXmm", x), expected @ x),
        (("binary_jitXmv", x[:, 0]), expected @ (x[:, 0] != 0)),
        (("binary_jitXmm", x), expected @ (x != 0)),
        (("jitXmv_dt2t", y), (entries * (y if transpose else y[:, None]))[entries != 0]),
    ]
    results = jax.jit(lambda: [call(*arguments) for arguments, _ in cases])()
    for result, (arguments, wanted) in zip(results, cases, strict=True):
        close(result, wanted, err_msg=arguments[0])
    with pytest.raises(AssertionError, match=f"jit{letter}mv: .* shape"):
        call("jitXmv", x)


def test_functions_take_their_family_s_names():
    assert list(inspect.signature(ranvier.binary_jitumm).parameters) == [
        *("w_low", "w_high", "prob", "B", "seed", "shape", "transpose", "corder", "backend")
    ]
    dense = ranvier.jitn(w_scale=2, w_loc=0.5, seed=SEED, prob=PROB, shape=SHAPE, matrix_mode="mm")
    close(dense, reference())
    with pytest.raises(TypeError, match=r"jits: missing .* 'shape'"):
        ranvier.jits(1.0, PROB, SEED)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_reach_the_parameters_and_not_the_probability(family):
    x, y, cotangent = values(SHAPE[0]), values(SHAPE[1]), values(*SHAPE)

    def loss(matrix):
        return ranvier.BinaryArray(x) @ matrix @ y + (matrix.todense() * cotangent).sum()

    gradient = jax.jit(jax.grad(loss, allow_int=True))(make(family))
    *by_parameters, by_prob, _ = jax.tree.leaves(gradient)
    basis = [reference(family, parameters=tuple(unit)) for unit in np.eye(len(by_parameters))]
    close(by_parameters, [(x != 0) @ w @ y + (w * cotangent).sum() for w in basis])
    assert by_prob == 0


def test_seeds_and_probabilities_mean_the_same_traced_or_not():
    def both(prob, seed):
        matrix = make(prob=prob, seed=seed)
        return matrix.todense(), jnp.eye(SHAPE[0]) @ matrix

    probs, seeds = [0.1, 0.7, 0.0, 1.0], [0, -1, 2**31 - 1, -(2**31)]
    expected = [reference(prob=prob, seed=seed) for prob, seed in zip(probs, seeds, strict=True)]
    for dense in jax.jit(jax.vmap(both))(jnp.array(probs), jnp.array(seeds)):
        close(dense, expected)
    todense = jax.jit(lambda matrix: matrix.todense())
    for seed in (2**31, np.int64(2**40 + 1), 2**64 - 3, -(2**50)):
        close(todense(make(seed=seed)), reference(seed=int(seed)))
    for key in (jax.random.key(9), jax.random.PRNGKey(9)):
        close(make(seed=key).todense(), reference(seed=9))
        close(todense(make(seed=key)), reference(seed=9))
    with jax.enable_x64():
        dense, _ = jax.jit(both)(0.1, -(2**50))
        assert dense.dtype == np.float64
        np.testing.assert_allclose(dense, reference(prob=0.1, seed=-(2**50)), rtol=1e-15)
    unseeded = make(seed=None)
    close(unseeded.todense(), reference(seed=unseeded.seed))


def test_direction_options():
    assert (make().corder, make().event_side, make().T.event_side) == (True, "left", "right")
    assert not make(event_side="right").corder and type(make().T) is ranvier.JITCNormalC
    close(ranvier.JITCNormalC(0.5, 2.0, PROB, SEED, shape=SHAPE).mm.todense(), reference())


@pytest.mark.parametrize("family", FAMILIES)
def test_arithmetic_acts_on_each_entry(family):
    matrix, dense = make(family), reference(family)
    operations = [lambda w: -w, lambda w: w * 0, lambda w: -2 * w, lambda w: w / 4 + 1]
    operations += [lambda w: 3 - w, lambda w: w - np.ones(1)]
    if family == "scalar":
        operations += [lambda w: w * w + w, lambda w: 4 % w, lambda w: 2 / w]
    if family != "normal":
        operations += [lambda w: abs(w - 5)]
    for operation in operations:
        close(operation(matrix).todense()[dense != 0], operation(dense[dense != 0]))
    sums = jax.jit(lambda w: [w.sum(), w.sum(0), w.sum(-1)])(matrix)
    for result, axis in zip(sums, (None, 0, 1), strict=True):
        close(result, dense.sum(axis))


def test_with_data_takes_both_releases_forms():
    matrix, expected = make(), reference(parameters=(3.0, 4.0))
    close(matrix.with_data((3.0, 4.0)).todense(), expected)
    close(matrix.with_data(3.0, 4.0).todense(), expected)
    close(matrix.with_data(scale=4.0, loc=3.0).todense(), expected)
    assert make("scalar").with_data(weight=2).data == 2


def test_prepared_matrices_export_under_jit():
    matrix, dense, y = make(corder=False), reference(corder=False), values(SHAPE[0])
    scale = jax.jit(lambda w: (2 * w).dt2t(y, None))
    close(scale(matrix.prepare_structure()), 2 * (dense * y[:, None])[dense != 0])
    with pytest.raises(ValueError, match="prepare_structure"):
        scale(matrix)
    structure = matrix.prepare_structure().structure
    assert structure.nnz == np.count_nonzero(dense) and matrix.structure is None
    with pytest.raises(ValueError, match="another family"):
        ranvier.jitumv_dt2t(0.0, 1.0, PROB, y, SEED, shape=SHAPE, structure=structure)


@pytest.mark.skipif(not hasattr(ranvier, "JITCUniformR"), reason="not exported")
def test_pickles_keep_everything():
    matrix = (-make("uniform", seed=2**40, buffers={"label": "a"})).prepare_structure()
    copy = pickle.loads(pickle.dumps(matrix))
    close(copy.todense(), -reference("uniform", seed=2**40))
    assert copy.label == "a" and copy.structure.nnz == matrix.structure.nnz


def test_units():
    u = pytest.importorskip("brainunit")
    matrix = ranvier.JITCNormalR((0.5 * u.nS, 0.002 * u.uS, PROB, SEED), shape=SHAPE)
    x = values(SHAPE[1])
    close(matrix.todense().to_decimal(u.nS), reference())
    close(matrix.tocsr().todense().to_decimal(u.nS), reference())
    close((matrix @ (x * u.mV)).to_decimal(u.nS * u.mV), reference() @ x)
    close((make() * u.mV).todense().to_decimal(u.mV), reference())
    with pytest.raises(u.UnitMismatchError):
        ranvier.JITCUniformR((0 * u.nS, 1 * u.mV, PROB, SEED), shape=SHAPE)


def test_half_precision_is_rounded_once():
    matrix = ranvier.JITCScalarR((jnp.bfloat16(1), 1.0, SEED), shape=(1024, 2))
    result = ranvier.BinaryArray(np.ones(1024, bool)) @ matrix
    assert result.dtype == matrix.dtype == jnp.bfloat16
    same(result, [1024, 1024])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_shapes(shape):
    matrix = make(shape=shape)
    assert matrix.todense().shape == shape and matrix.tocsc().nse == 0
    same(np.ones(shape[0]) @ matrix, np.zeros(shape[1]))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        *(
            (functools.partial(make, prob=p), ValueError, "from 0 to 1")
            for p in (-0.1, 1.5, np.nan)
        ),
        (lambda: make(prob=np.ones(2)), ValueError, "prob has shape"),
        (lambda: make(seed=1.5), TypeError, "seed is 1.5"),
        (lambda: make(seed=2**64), TypeError, "seed is"),
        (lambda: make(shape=(2**31, 1)), ValueError, "each side"),
        (lambda: make(shape=(2**31 - 1,) * 2).todense(), MemoryError, "tocsr"),
        (lambda: make(shape=(10**6,) * 2).tocsr(), OverflowError, "64-bit"),
        (lambda: make(corder=True, event_side="right"), ValueError, "contradicts"),
        (lambda: make(backend="other").todense(), ranvier.KernelFallbackExhaustedError, "other"),
        (lambda: ranvier.JITCNormalR((1.0, PROB, 1), shape=SHAPE), ValueError, "loc, scale"),
        (lambda: ranvier.JITCUniformR(2.0, 1.0, PROB, 1, shape=SHAPE), ValueError, "above high"),
        (lambda: ranvier.JITCScalarR(np.ones(2), PROB, 1, shape=SHAPE), ValueError, "one value"),
        (lambda: make().with_data(1.0), ValueError, "loc and scale"),
        (lambda: make("scalar") + make("scalar", seed=6), NotImplementedError, "tocsr"),
        (lambda: make() * np.ones(SHAPE), NotImplementedError, "tocsr"),
        (lambda: 1 / make(), ranvier.UnsupportedOperationError, "normal"),
        (lambda: abs(make("uniform")), ranvier.UnsupportedOperationError, "opposite signs"),
        (lambda: make().update_on_post(1, 2), ranvier.UnsupportedOperationError, "tocsr"),
    ],
)
def test_refusals(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("use", [lambda w: w.todense(), lambda w: jnp.ones(SHAPE[0]) @ w])
def test_a_bad_traced_probability_is_refused(use):
    run = jax.jit(lambda prob: use(make("scalar", prob)))
    with jax.default_device(jax.devices("cpu")[0]):
        for bad in (-0.1, 1.5, np.nan):
            with pytest.raises(Exception, match="expected a probability"):
                run(bad).block_until_ready()
        close(run(PROB).sum(), reference("scalar").sum())


def test_a_bad_traced_probability_gives_nan_in_plain_jax():
    def use(prob):
        matrix = make("scalar", prob, backend="jax_raw")
        return matrix.todense(), jnp.ones(SHAPE[0]) @ matrix

    assert all(np.isnan(result).all() for result in jax.jit(use)(1.5))


MILLION = """
import jax, jax.numpy as jnp, ranvier
from ranvier import JITCNormalR
jax.config.update("jax_platforms", "cpu")
n = 10**6
def step(_, phase):
    return None, (ranvier.BinaryArray(jnp.arange(n) % 500 == phase) @ w).sum()
w = JITCNormalR((1.0, 0.1, 1000 / n, 1), shape=(n, n))
print(*jax.lax.scan(step, None, jnp.arange(3))[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_neurons_step_in_under_a_gigabyte():
    output = subprocess.run([sys.executable, "-c", MILLION], capture_output=True, check=True).stdout
    *totals, peak_kib = map(float, output.split())
    assert len(totals) == 3 and np.all(np.abs(np.array(totals) - 2e6) < 5 * np.sqrt(2.02e6))
    assert peak_kib * 1024 < 1e9


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("shape", "prob"),
    [((33, 47), 0.3), ((70, 1500), 1.0), ((70, 3000), 0.7), ((900, 900), 1e-3), ((65, 5), 0.0)],
)
def test_a_gpu_gives_the_cpu_s_matrix(family, shape, prob):
    # With these parameters a weight is its draw, so the comparison is of bits.
    parameters = (1.0,) if family == "scalar" else (0.0, 1.0)
    matrix = make(family, prob, 2**40 + 1, shape).with_data(parameters)
    expected = reference(family, prob, 2**40 + 1, shape, parameters=parameters)
    for name, dense in jax.jit(readings)(jax.device_put(matrix, jax.devices("gpu")[0])).items():
        same(dense, expected, err_msg=name)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpu_s_wide_and_sparse_rows():
    shape, prob = (3, 3 * 10**7), 2e-5
    matrix = make("normal", prob, shape=shape).with_data((0.0, 1.0))
    stored = matrix.tocsr().to_scipy()
    on_gpu = jax.device_put(matrix, jax.devices("gpu")[0])
    row = np.asarray(ranvier.BinaryArray(np.arange(3) == 2) @ on_gpu)
    same(np.flatnonzero(row), stored.indices[stored.indptr[2] :])
    same(row[row != 0], stored.data[stored.indptr[2] :])

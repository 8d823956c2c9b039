"""Formats x event forms x dtypes x sides x transformations, against dense float64.

Every case has repeated and unsorted entries, and many have empty rows, matrices or batches.
"""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from operator_cases import DEVICES, FORMATS, SPARSE_FORMATS, Case, cycle, seeds

import ranvier as rv


def in_scan(f):
    return lambda w, xs: jax.lax.scan(lambda w, x: (w, f(w, x)), w, xs)[1]


def weighted_sum(f):
    """A scalar that gives each element of the result another cotangent."""

    def total(w, x):
        y = f(w, x)
        return (y * ((np.arange(y.size) % 3 - 1).reshape(y.shape)).astype(y.dtype)).sum()

    return total


def grad(f):
    return jax.grad(weighted_sum(f), (0, 1))


def jvp(f):
    return lambda w, x: jax.jvp(f, (w, x), (1 - w, jnp.ones_like(x)))


def grad_of_grad(f):
    def through_gradients(w, x):
        by_w, by_x = grad(f)(w, x)
        return jnp.concatenate([by_w.ravel(), by_x.ravel()])

    return grad(through_gradients)


def vmap_last(f):
    return lambda w, xs: jax.vmap(f, (None, -1), -1)(w, jnp.moveaxis(xs, 0, -1))


# A transformation, and the axes that it needs before the weights and before the operand.
TRANSFORMATIONS = {
    "scan": (in_scan, (), (3,)),
    "vmap of operands": (lambda f: jax.vmap(f, (None, 0)), (), (3,)),
    "vmap along the last axis": (vmap_last, (), (5,)),
    "vmap of weights": (lambda f: jax.vmap(f, (0, None)), (2,), ()),
    "vmap of vmap": (lambda f: jax.vmap(vmap_last(f), (None, 0)), (), (2, 3)),
    "vmap of both, of vmap": (lambda f: jax.vmap(jax.vmap(f, (None, 0))), (2,), (2, 3)),
    "vmap of vmap of weights": (lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 0)), (2,), (3,)),
    "jvp": (jvp, (), ()),
    "grad": (grad, (), ()),
    "jvp of jvp": (lambda f: jvp(jvp(f)), (), ()),
    "jvp of grad": (lambda f: jvp(grad(f)), (), ()),
    "grad of grad": (grad_of_grad, (), ()),
    "vmap of grad": (lambda f: jax.vmap(grad(f), (None, 0)), (), (3,)),
    "grad of vmap": (lambda f: grad(vmap_last(f)), (), (3,)),
    "grad of vmap of weights": (lambda f: grad(jax.vmap(f, (0, None))), (2,), ()),
    "grad of scan": (lambda f: grad(in_scan(f)), (), (2,)),
    "grad of checkpoint": (lambda f: grad(jax.checkpoint(f)), (), ()),
}


@seeds(72, 504)
def test_products_are_the_dense_ones_rounded_once(seed, device):
    case = Case(seed, device)
    w, x = case.weights(), case.operand()
    event_type = case.random.choice(["bool", "int8", "uint16", "int32", "float16", "float32"])
    if case.form == "values":
        event_type = case.dtype
    elif case.form != "weighted" and event_type.startswith("float"):
        x[case.random.random(x.shape) < 0.1] = np.nan
    x = (x if np.dtype(event_type).kind not in "ub" else np.maximum(x, 0)).astype(event_type)
    with case.running():
        mode = cycle(["eager", "constant indices", "traced indices"], seed // 2)
        args = (*case.cast(w), x, case.arrays if mode == "traced indices" else None)
        got = case.product(*args) if mode == "eager" else jax.jit(case.product)(*args)
        case.check(got, case.reference(w, x.astype(float)))


@seeds(34, 612)
def test_transformations_are_those_of_the_dense_product(seed, device):
    case = Case(seed, device)
    transform, weight_axes, operand_axes = cycle(TRANSFORMATIONS.values(), seed)
    w, x = case.weights(*weight_axes), case.operand(*operand_axes)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        want = jax.jit(transform(case.reference))(w, x)

    def run(w, x, arrays):
        return transform(lambda w, x: case.product(w, x, arrays))(w, x)

    with case.running():
        arrays = case.arrays if case.random.random() < 0.5 else None
        case.check(jax.jit(run)(*case.cast(w, x), arrays), want, roundings=4)


@seeds(5, 40)
def test_vmap_over_structures_equals_a_loop(seed, device):
    case = Case(seed, device, SPARSE_FORMATS)
    w, x = case.weights(), case.operand()
    twin = copy.copy(case)
    axis = int(case.format not in ("CSC", "FixedNumPerPost", "COO"))
    twin.arrays = (case.shape[axis] - 1 - case.arrays[0], *case.arrays[1:])
    setattr(twin, ("rows", "cols")[axis], twin.arrays[0])
    with case.running():
        stacked = jax.tree.map(lambda *pair: np.stack(pair), case.arrays, twin.arrays)
        got = jax.jit(jax.vmap(case.product, (None, None, 0)))(*case.cast(w, x), stacked)
        case.check(got, np.stack([case.reference(w, x), twin.reference(w, x)]))


@seeds(12, 72)
def test_every_event_form_meets_generated_matrices(seed, device):
    case = Case(seed * len(FORMATS), device)
    case.left, case.dtype, case.x64 = seed // 6 % 2 == 0, np.dtype("float32"), False
    classes = [rv.JITCScalarR, rv.JITCUniformC, rv.JITCNormalR, rv.JITCScalarC, rv.JITCNormalC]
    cls = cycle(classes, seed)
    parameters = (0.5,) if "Scalar" in cls.__name__ else (0.25, 1.0)
    neurons = case.shape[0 if case.left else 1]
    case.operand_shape = cycle(
        [(neurons,), (34, neurons) if case.left else (neurons, 34)], seed // 5
    )
    x = case.operand()
    with case.running():
        matrix = cls((*parameters, 0.3, seed), shape=case.shape, corder=seed % 4 < 2)
        dense = np.asarray(matrix.todense(), float)
        got, pullback = jax.vjp(lambda x: case.times(matrix, x), *case.cast(x))
        counted = x if case.form in ("values", "weighted") else x != 0
        want = counted @ dense if case.left else dense @ counted
        by_x = want @ dense.T if case.left else dense.T @ want
        case.check((got, *pullback(*case.cast(want))), (want, by_x), roundings=16)


def sparse_case(seed, device):
    """A case with entries in every position that a fault may take, all of which a product reads."""
    for attempt in range(100):
        case = Case(seed + 60 * attempt, device, SPARSE_FORMATS, shape=(9, 6))
        if case.rows.size > 9 and 0 not in case.operand_shape:
            case.backend, case.indexed = None, False
            return case, np.ones(case.operand_shape)
    raise AssertionError("no seed gives entries")


def refused_when_traced(case, message, w, x, arrays):
    """A CPU raises. A GPU, and plain JAX, which cannot, give NaN."""
    for name in ("product", "gradient", "todense"):
        run = {
            "product": case.product,
            "gradient": lambda w, x, a: grad(lambda w, x: case.product(w, x, a))(w, x)[1],
            "todense": lambda w, x, a: case.matrix(w, a).todense(),
        }[name]
        if case.device == "gpu":
            assert np.isnan(np.asarray(jax.jit(run)(w, x, arrays), float)).any()
            continue
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
            jax.jit(run)(w, x, arrays).block_until_ready()
    case.backend = "jax_raw"
    assert np.isnan(np.asarray(jax.jit(case.product)(w, x, arrays), float)).all()
    case.backend = None


@seeds(10, 60)
def test_an_index_out_of_range_is_refused_by_position_and_value(seed, device):
    case, x = sparse_case(seed, device)
    which = seed % 2 if case.format == "COO" else 0
    limit = (
        9 if case.format in ("CSC", "FixedNumPerPost") or (case.format, which) == ("COO", 0) else 6
    )
    value = cycle([limit, -1, 10**9, 2**32 + 1], seed // 5)
    case.x64 |= value > 2**31
    arrays = [array.copy() for array in case.arrays]
    position = case.random.integers(arrays[which].size)
    arrays[which].flat[position] = value
    w = case.weights()
    with pytest.raises(ValueError, match=rf"(indices|row|col)\[[\d, ]+\] is {value};"):
        case.matrix(w, arrays)
    with case.running():
        refused_when_traced(case, rf"\[{position}\] is {value};", *case.cast(w, x), arrays)
        case.check(case.product(*case.cast(w, x)), case.reference(w, x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fault", ["late start", "falls", "ends early", "ends past the data"])
@pytest.mark.parametrize("seed", [0, 6])
def test_a_bad_row_pointer_is_refused(seed, fault, device):
    case, x = sparse_case(seed, device)
    indices, indptr = case.arrays[0], case.arrays[1].copy()
    position, value = {
        "late start": (0, 1),
        "falls": (3, -2),
        "ends early": (-1, indices.size - 1),
        "ends past the data": (-1, indices.size + 50),
    }[fault]
    indptr[position] = value
    message = rf"indptr\[{position % len(indptr)}\] is {value}\b"
    with pytest.raises(ValueError, match=message):
        case.matrix(case.weights(), (indices, indptr))
    with case.running():
        refused_when_traced(case, message, *case.cast(case.weights(), x), (indices, indptr))


@pytest.mark.parametrize("seed", range(10))
def test_lengths_that_disagree_are_refused_even_when_traced(seed):
    case, x = sparse_case(seed, "cpu")
    w = np.ones(case.rows.shape)
    for product in (case.product, jax.jit(case.product)):
        for bad in (np.ones(2), np.ones(2 * w.size), w[..., None]):
            with pytest.raises(ValueError, match=r"data has shape \("):
                product(bad, x, case.arrays)
        with pytest.raises(ValueError, match="has shape"):
            product(w, x, (*case.arrays[:-1], case.arrays[-1][:-1]))
        with pytest.raises(AssertionError, match=r"has shape \(10,\); expected"):
            product(w, np.ones(10), case.arrays)


@seeds(5, 40)
def test_conversions_add_repeats(seed, device):
    case = Case(seed, device, SPARSE_FORMATS)
    w = case.weights()

    def forms(matrix):
        others = (matrix, matrix.tocoo(), matrix.tocsr(), matrix.tocsc(), matrix.T.T)
        return [other.todense() for other in others], matrix.T.todense().T

    with case.running():
        matrix = case.matrix(*case.cast(w))
        for run in (forms, jax.jit(forms)):
            case.check(run(matrix), [case.dense(w)] * 6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_sums_of_small_floats_do_not_stall(dtype, name, device):
    count = 10_000
    with jax.default_device(jax.devices(device)[0]):
        column = np.full((count, 1), 0.01, jnp.dtype(dtype))
        matrix = FORMATS[name][0].fromdense(column)
        spikes = np.ones(count, bool)

        def sums(matrix, shared):
            repeats = rv.COO(shared, *np.zeros((2, count), int), shape=(1, 1))
            by_shared = jax.grad(lambda w: (repeats.with_data(w) @ shared[None]).sum())(shared)
            events = rv.BinaryArray(spikes)
            return events @ matrix, matrix.T @ events, repeats.todense(), repeats.sum(), by_shared

        for total in jax.jit(sums)(matrix, column[0, 0]):
            assert total.dtype == dtype
            assert abs(total.item() - count * float(column[0, 0])) <= 100 * jnp.finfo(dtype).eps / 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", [None, "jax_raw"])
def test_a_silent_event_adds_nothing_but_a_zero_value_follows_ieee(backend, device):
    with jax.default_device(jax.devices(device)[0]):
        matrix = rv.CSR.fromdense(np.array([[np.inf], [2], [4]]), backend=backend)
        x = np.array([0, 1, 1e-45], np.float32)
        assert (
            (rv.BinaryArray(x) @ matrix).tolist() == (matrix.T @ rv.BinaryArray(x)).tolist() == [6]
        )
        assert np.isnan(x @ matrix) and np.isnan(matrix.T @ x)


@seeds(6, 42)
def test_use_never_changes_a_matrix(seed, device):
    case = Case(seed, device)
    w, x = case.weights(), case.operand()
    want = case.reference(w, x)
    with case.running(), jax.checking_leaks():
        data, x = case.cast(w, x)
        matrix = case.matrix(data)
        tree = jax.tree.structure(matrix)
        for _ in range(2):
            case.check(jax.jit(lambda x: case.times(matrix, x))(x), want)
        assert jax.tree.structure(matrix) == tree
        restored = pickle.loads(pickle.dumps(matrix))
        assert jax.tree.structure(restored) == tree
        case.check(case.times(restored, x), want)
        _, carried = jax.lax.scan(lambda m, _: (m, case.times(m, x)), matrix, length=2)
        case.check(carried[1], want)


@seeds(5, 15)
def test_a_second_structure_reuses_the_program_unless_it_is_static(seed, device):
    case, x = sparse_case(seed, device)
    twin = copy.copy(case)
    axis = int(case.format not in ("CSC", "FixedNumPerPost", "COO"))
    twin.arrays = (np.roll(case.arrays[0], 1), *case.arrays[1:])
    setattr(twin, ("rows", "cols")[axis], twin.arrays[0])
    w = case.weights()
    traces = []

    @jax.jit
    def product(matrix, x):
        traces.append(1)
        return case.times(matrix, x)

    with case.running():
        data, operand = case.cast(w, x)
        for each in (case, twin):
            case.check(product(each.matrix(data), operand), each.reference(w, x))
        assert len(traces) == 1
        for each in (case, twin, case):
            static = each.matrix(data).with_static_structure()
            case.check(product(static, operand), each.reference(w, x))
        assert len(traces) == 3 and len(jax.tree.leaves(static)) == 1

        loss = weighted_sum(product)
        by_data = jax.grad(lambda data: loss(case.matrix(data), operand))(data)
        by_matrix = jax.grad(loss, allow_int=True)(case.matrix(data), operand)
        np.testing.assert_array_equal(by_matrix.data, by_data)
        np.testing.assert_array_equal(jax.grad(loss)(static, operand).data, by_data)

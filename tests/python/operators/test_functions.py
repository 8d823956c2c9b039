"""The functions of raw arrays, the event classes and the index helpers."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from operator_cases import DEVICES

import ranvier as rv

RANDOM = np.random.default_rng(0)
SHAPE = (37, 34)
INDICES = RANDOM.integers(34, size=(37, 3))
WEIGHTS = RANDOM.integers(1, 9, (37, 3)).astype(np.float32)
ROWS, INDPTR, PERM = np.repeat(np.arange(37), 3), np.arange(38) * 3, RANDOM.permutation(111)
DENSE = np.zeros(SHAPE, np.float32)
np.add.at(DENSE, (ROWS, INDICES.ravel()), WEIGHTS.ravel())
CSR = (WEIGHTS.ravel(), INDICES.ravel(), INDPTR)
COO = (WEIGHTS.ravel(), ROWS, INDICES.ravel())
FCN = (WEIGHTS, INDICES)
INDEXED = (WEIGHTS.ravel()[np.argsort(PERM)], *CSR[1:], PERM)


def compact_fields(x):
    events = rv.CompactBinary.from_array(x)
    return events.packed, events.active_ids, events.n_active


# Each pair of functions, with the arguments that come before an operand.
FAMILIES = {
    "csr{}": lambda x: CSR,
    "binary_csr{}": lambda x: CSR,
    "binary_csr{}_indexed": lambda x: INDEXED,
    "coo{}": lambda x: COO,
    "binary_coo{}": lambda x: COO,
    "fcn{}": lambda x: FCN,
    "binary_fcn{}": lambda x: FCN,
    "bitpack_binary_fcn{}": lambda x: (*FCN, rv.bitpack(x, -1)),
    "compact_binary_fcn{}": lambda x: (*FCN, *compact_fields(x)),
    "binary_dense{}": lambda x: (DENSE,),
}


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_function_is_the_dense_product(family, transpose):
    dense = DENSE.T if transpose else DENSE
    batch = np.random.default_rng(1).choice([0, 0, -1, 0.5, 2], (dense.shape[1], 35)).astype("f4")
    keywords = {"transpose": transpose} | ({} if "dense" in family else {"shape": SHAPE})
    for suffix, x, wrong in [("mv", batch[:, 0], batch), ("mm", batch, batch[:, 0])]:
        function, args = getattr(rv, family.format(suffix)), FAMILIES[family](x)
        want = dense @ ((x != 0) if "binary" in family else x)
        np.testing.assert_array_equal(function(*args, x, **keywords), want)
        with pytest.raises(AssertionError, match="has shape"):
            function(*args, wrong, **keywords)
        with pytest.raises(rv.KernelFallbackExhaustedError, match="no backend 'nope'"):
            function(*args, x, **keywords, backend="nope")


def test_keywords_that_existing_scripts_pass():
    x = np.arange(37.0) - 3
    keywords = {"shape": SHAPE, "transpose": True}
    for backend in ("numba", "warp", "pallas", "cuda_raw", "cusparse", "jax_raw"):
        got = rv.binary_csrmv(*CSR, x, **keywords, backend=backend, workspace=object())
        np.testing.assert_array_equal(got, (x != 0) @ DENSE)
    np.testing.assert_array_equal(rv.binary_csrmv(*CSR, x, **keywords, weighted=True), x @ DENSE)
    for wrap in (rv.BinaryArray, rv.BitPackedBinary, rv.CompactBinary.compacy_only_vector):
        np.testing.assert_array_equal(rv.fcnmv(*FCN, wrap(x), **keywords), (x != 0) @ DENSE)
    with pytest.raises(AssertionError, match="has type int32"):
        rv.binary_csrmv(INDICES.ravel(), *CSR[1:], x, **keywords)
    with pytest.raises(ValueError, match=r"indices\[0\] is 4294967297"):
        rv.binary_csrmv(1.0, INDICES.ravel() * 0 + 2**32 + 1, INDPTR, x, **keywords)


def test_only_the_plain_backend_avoids_the_engine():
    def program(**keywords):
        run = jax.jit(lambda x: rv.csrmv(*CSR, x, shape=SHAPE, **keywords))
        return run.lower(np.ones(34)).as_text()

    assert "ranvier_cpu_product" in program(backend="numba")
    assert "ranvier_cpu_product" not in program(backend="jax_raw")
    rv.config.set_backend("cpu", "jax_raw")
    try:
        assert "ranvier_cpu_product" not in program()
    finally:
        rv.config.clear_backends()


def test_another_platform_gets_plain_jax_and_one_warning():
    traced = jax.jit(lambda x: rv.csrmv(*CSR, x, shape=SHAPE) + rv.coomv(*COO, x, shape=SHAPE))
    with pytest.warns(rv.PerformanceWarning, match="plain JAX") as caught:
        program = traced.trace(np.ones(34)).lower(lowering_platforms=("tpu",)).as_text()
    assert len(caught) == 1 and "custom_call" not in program


@pytest.mark.parametrize("weights", [2, 111, 200])
def test_indexed_weights_may_be_shared_between_entries(weights):
    perm = RANDOM.integers(weights, size=111)
    data, x = np.arange(weights, dtype=np.float32), np.arange(37) % 2

    def total(data, perm):
        return rv.binary_csrmv_indexed(data, *CSR[1:], perm, x, shape=SHAPE, transpose=True).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(data, perm)
    assert value == (data[perm] * x[ROWS]).sum()
    np.testing.assert_array_equal(gradient, np.bincount(perm, x[ROWS], weights))
    with pytest.raises(ValueError, match=rf"perm\[0\] is {weights};"):
        total(data, perm * 0 + weights)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=rf"perm\[3\] is {weights};"):
        jax.jit(total)(data, perm * 0 + weights).block_until_ready()


def test_the_words_and_the_list_decide_and_the_array_gets_the_gradient():
    x, keywords = (np.arange(37) % 3 == 0).astype(np.float32), {"shape": SHAPE, "transpose": True}
    packed, ids, count = compact_fields(x)

    def total(w, shadow):
        return rv.bitpack_binary_fcnmv(w, INDICES, packed, shadow, **keywords).sum()

    value, (by_w, by_x) = jax.value_and_grad(total, (0, 1))(WEIGHTS, x * 0)
    assert value == (x @ DENSE).sum()
    np.testing.assert_array_equal(by_w, np.repeat(x, 3).reshape(37, 3))
    np.testing.assert_array_equal(by_x, DENSE.sum(1))
    first_two = rv.compact_binary_fcnmv(*FCN, packed, ids, count * 0 + 2, x, **keywords)
    np.testing.assert_array_equal(first_two, DENSE[0] + DENSE[3])
    by_neuron = rv.bitpack(x[:, None], 0)
    got = rv.bitpack_binary_fcnmm(*FCN, by_neuron, x[:, None], **keywords, pack_axis=0)
    np.testing.assert_array_equal(got[:, 0], x @ DENSE)
    with pytest.raises(ValueError, match=r"packed has shape \(1,\); expected \(2,\)"):
        rv.bitpack_binary_fcnmv(*FCN, packed[:1], x, **keywords)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", [None, "jax_raw"])
def test_packing_and_listing(backend, device):
    random = np.random.default_rng(2)
    shapes = [(0,), (1,), (33,), (9001,), (32, 1), (70, 65), (3, 0), (2, 40, 3)]
    rv.config.set_backend(device, backend)
    try:
        for shape, dtype in zip(
            shapes, ["f4", "?", "i1", "f2", "f4", "f4", "?", "i4"], strict=True
        ):
            x = random.choice([0] * 20 + [-1, 1, 2], shape).astype(dtype)
            x[x == -1] = np.nan if dtype[0] == "f" else -1
            on_device = jax.device_put(x, jax.devices(device)[0])
            for axis, words in enumerate(rv.BitPackedBinary(on_device).packed):
                last = np.ascontiguousarray(np.moveaxis(np.asarray(words), axis, -1))
                bits = np.unpackbits(last.view(np.uint8), -1, bitorder="little")
                want = np.moveaxis(x != 0, axis, -1)
                assert last.shape[-1] == -(-shape[axis] // 32) and bits.sum() == want.sum()
                np.testing.assert_array_equal(bits[..., : shape[axis]], want)
            if x.ndim < 3:
                events = rv.CompactBinary.from_array(on_device)
                rows = np.flatnonzero(x != 0 if x.ndim == 1 else (x != 0).any(1))
                assert events.n_active.tolist() == [len(rows)]
                np.testing.assert_array_equal(events.active_ids[: len(rows)], rows)
    finally:
        rv.config.clear_backends()


def test_event_wrappers():
    x = np.array([[0.5, -1, 2], [0, 0, 1]], np.float32)
    dense = np.arange(6.0).reshape(3, 2)
    for cls in (rv.BinaryArray, rv.BitPackedBinary):
        events = cls(rv.BinaryArray(x.tolist()))
        assert (events.shape, events.ndim, events.size, len(events)) == ((2, 3), 2, 6, 2)
        np.testing.assert_array_equal([events.value, list(events), events[:]], [x] * 3)
        np.testing.assert_array_equal(events @ dense, (x != 0) @ dense)
        np.testing.assert_array_equal(dense @ events, dense @ (x != 0))
        events.value = x - 2
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(events)) @ dense, (x != 2) @ dense)
        with pytest.raises(rv.MathError, match=r"shape \(\)"):
            cls(x[0, 0]) @ dense
        with pytest.raises(NotImplementedError, match=r"use \*"):
            cls(x[0, 0]) @ rv.CSR.fromdense(dense)
    assert isinstance(rv.BinaryArray(x).T, jax.Array)
    packed = rv.BinaryArray(x).bitpack().T
    assert isinstance(packed, rv.BitPackedBinary) and packed.original_shape == (3, 2)
    np.testing.assert_array_equal(packed.dot(dense.T), (x.T != 0) @ dense.T)
    for wrap in (rv.BitPackedBinary.from_array, rv.CompactBinary.from_array):
        stacked = jax.vmap(wrap)(jnp.asarray(x))
        np.testing.assert_array_equal(dense @ stacked, dense @ (x != 0))
        np.testing.assert_array_equal(jax.vmap(lambda e: e @ dense)(stacked), (x != 0) @ dense)
    with pytest.raises(ValueError, match="bit_width"):
        rv.CompactBinary.from_array(x, 16)
    with pytest.raises(ValueError, match=r"expected \(L,\)"):
        rv.CompactBinary.compacy_only_vector(x)


def test_slicing_rows_gives_zeros_out_of_range():
    rows = np.array([3, -1, 37, 2**32 + 1, 3])
    got = rv.csr_slice_rows(*CSR, rows, shape=SHAPE)
    np.testing.assert_array_equal(got, DENSE[3] * np.array([1, 0, 0, 0, 1])[:, None])
    gradient = jax.grad(lambda w: rv.csr_slice_rows(w, *CSR[1:], 1, shape=SHAPE).sum())(CSR[0])
    np.testing.assert_array_equal(gradient, ROWS == 1)


def test_index_helpers_agree_with_scipy():
    data, indices, indptr = CSR
    np.testing.assert_array_equal(rv.csr_to_coo_index(indptr, indices), (ROWS, indices))
    by_col = rv.csr_to_csc_index(indptr, indices, shape=SHAPE)
    np.testing.assert_array_equal(by_col[2], np.argsort(indices, stable=True))
    for form, (offsets, others, perm), source in [
        (scipy.sparse.csc_array, by_col, data),
        (scipy.sparse.csc_array, rv.coo_to_csc_index(ROWS, indices, shape=SHAPE), data),
        (scipy.sparse.csr_array, rv.coo2csr(ROWS[PERM], indices[PERM], shape=SHAPE), data[PERM]),
        (scipy.sparse.csr_array, rv.csc_to_csr_index(*by_col[:2], shape=SHAPE), data[by_col[2]]),
    ]:
        assert isinstance(perm, np.ndarray)
        np.testing.assert_array_equal(form((source[perm], others, offsets), SHAPE).toarray(), DENSE)
    offsets, _, perm = rv.csr_to_csc_index(
        jnp.asarray(indptr), indices, shape=SHAPE, include_perm=False
    )
    assert isinstance(offsets, jax.Array) and perm is None
    with pytest.raises(ValueError, match=r"row_ids\[0\] is -1"):
        rv.coo2csr(ROWS - 1, indices, shape=SHAPE)


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((DENSE, DENSE[0]), {}, "missing .* 'transpose'"),
        ((DENSE, DENSE[0], False), {"transpose": False}, "too many positional"),
        ((DENSE, DENSE[0]), {"transpose": False, "weights": DENSE}, "multiple values .* 'weights'"),
        ((DENSE, DENSE[0]), {"transpose": False, "shape": SHAPE}, "unexpected .* 'shape'"),
    ],
)
def test_a_call_must_fit_the_signature(args, keywords, message):
    with pytest.raises(TypeError, match=f"binary_densemv: .*{message}"):
        rv.binary_densemv(*args, **keywords)

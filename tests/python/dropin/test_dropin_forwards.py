"""The old names, the tuning record, TCSR and the `*_p` objects."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier
from ranvier._cli import main

DENSE = np.float32([[1, 0, 2], [0, 3, 0]])
ARRAYS = np.float32([2, 1, 3]), np.int32([2, 0, 1]), np.int32([0, 2, 3])
PRIMITIVES = [name for name in ranvier.__all__ if name.endswith("_p")]


def test_old_names_warn_at_the_caller():
    with pytest.warns(DeprecationWarning, match="FixedNumPerPre") as caught:
        assert ranvier.FixedPostNumConn is ranvier.FixedNumPerPre
    assert caught[0].filename == __file__
    assert not hasattr(ranvier, "EllLayout")


def test_hybrid_config(monkeypatch):
    monkeypatch.setenv("BRAINEVENT_CSR_HYBRID_CONFIG", '{"block_size": 128}')
    with pytest.warns(UserWarning, match="saves nothing"):
        assert ranvier.init_csr_config() == ranvier.HybridConfig(128, 2048, 128, 4096)
    for text in ("{", "[]", '{"task_nnz": "8"}'):
        monkeypatch.setenv("BRAINEVENT_CSR_HYBRID_CONFIG", text)
        with pytest.raises(ValueError, match="JSON object"):
            ranvier.get_hybrid_config()


def test_methods_that_only_forward():
    csr = ranvier.CSR(ARRAYS, shape=(2, 3))
    tiled = ranvier.TCSR.from_sorted_csr(csr.prepare_diag_add()).materialize_tcsc_mirror()
    assert tiled.has_tcsc_mirror
    assert_array_equal(tiled.todense(), DENSE)
    spikes = np.array([False, True])
    assert_array_equal(ranvier.BinaryArray(~spikes).with_value(spikes) @ csr, DENSE[1])
    own = ranvier.CompactBinary.from_array(spikes)
    rebuilt = ranvier.CompactBinary.from_packed(own.packed, own.active_ids, own.n_active, spikes, 2)
    assert_array_equal(rebuilt @ csr, DENSE[1])


def test_tcsr_is_its_matrix_in_row_order():
    W = ranvier.TCSR.fromcsr(ranvier.CSR(ARRAYS, shape=(2, 3)), binary_backend="jax")
    assert_array_equal(W.data, [1, 2, 3])
    assert_array_equal(W.T.data, [1, 3, 2])
    assert_array_equal(W.T.with_data(W.T.data * 2).todense(), 2 * DENSE.T)
    assert_array_equal(pickle.loads(pickle.dumps((W + W).T)).slice_rows([2])[0], [4, 0])
    assert_array_equal(W + 1, DENSE + 1)
    product = jax.jit(lambda W, x: ranvier.BinaryArray(x) @ W.T)
    assert_array_equal(product(W, np.array([False, True, True])), [2, 3])
    with pytest.raises(TypeError, match="tocsr"):
        ranvier.TCSR(W.tocsc())


@pytest.mark.parametrize(("algorithm", "expected"), [("bptt", [1, 1, 1]), ("pp_prop", [2, 2, -1])])
def test_tcsr_gradients(algorithm, expected):
    W = ranvier.TCSR.fromdense(DENSE, backward_algorithm=algorithm)
    total = jax.value_and_grad(lambda w, x: (ranvier.BinaryArray(x) @ W.with_data(w)).sum(), (0, 1))
    value, (by_weights, by_events) = jax.jit(total)(W.data, jnp.float32([2, -1]))
    assert value == 6
    assert_array_equal(by_weights, expected)
    assert_array_equal(by_events, DENSE.sum(axis=1))


def test_primitive_call_and_backends():
    kernel, x = ranvier.binary_csrmv_p, np.array([True, False])
    options = {"shape": (2, 3), "transpose": True}
    for backend in (None, "numba", "jax_raw"):
        assert_array_equal(kernel.call(*ARRAYS, vector=x, backend=backend, **options), DENSE[:1])
    outs = [jax.ShapeDtypeStruct((3,), np.float32)]
    assert_array_equal(kernel(*ARRAYS, x, outs=outs, backend="numba", **options), DENSE[:1])
    kernel.set_default("gpu", "cuda_raw")
    assert kernel.get_default("gpu") == "native"
    with pytest.raises(ranvier.KernelFallbackExhaustedError):
        kernel.call(*ARRAYS, x, backend="absent", **options)
    with pytest.raises(TypeError, match="indptr, vector"):
        kernel.call(*ARRAYS, **options)


@pytest.mark.parametrize(("clen", "prob"), [([8], 0.25), ([4, 2**23], 0.25), ([0], 0)])
def test_generated_primitives_take_a_length(clen, prob):
    (matrix,) = ranvier.jits_p.call(1.0, np.int32(clen), 5, shape=(9, 40))
    assert_allclose(matrix, ranvier.jits(1.0, prob, 5, shape=(9, 40)))


def test_command_times_the_builtin_operators(tmp_path):
    report = tmp_path / "times.json"
    words = "benchmark-performance --platform cpu --data slice --n-warmup 0 --n-runs 1 --output"
    assert main([*words.split(), str(report)]) == 0
    assert list(json.loads(report.read_text())["optimal_defaults"]) == ["csr_slice_rows"]


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIMITIVES)
def test_backends_agree_on_the_benchmark_data(name, monkeypatch):
    kernel = getattr(ranvier, name)
    # Compiling every configuration takes minutes; the last stands for them.
    *_, last = kernel._benchmark_data(platform="cpu")
    monkeypatch.setattr(kernel, "_benchmark_data", lambda platform: [last])
    assert ranvier.get_registry()[kernel.name] is kernel
    result = kernel.benchmark(platform="cpu", n_warmup=0, n_runs=1, catch_errors=False)
    assert {record.backend for record in result.records} == {"native", "jax_raw"}

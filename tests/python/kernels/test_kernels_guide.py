"""The code of docs/custom-kernels.md and docs/kernel-languages.md runs as it is written."""

import contextlib
import re

import jax
import manual
import matplotlib
import numpy as np
import pytest

import ranvier

X = np.random.default_rng(0).integers(0, 4, (2, 6, 300)).astype(np.float32)
# The trace as a matrix over time. Its powers of two keep every sum exact.
FILTER = np.tril(0.5 ** np.subtract.outer(np.arange(6), np.arange(6)))


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    ranvier.set_cache_dir(tmp_path_factory.mktemp("cache"))
    matplotlib.use("agg")
    with jax.default_device(jax.devices("cpu")[0]), contextlib.chdir(tmp_path_factory.mktemp("in")):
        page = manual.run("custom-kernels.md")
    matplotlib.pyplot.close("all")
    yield page
    ranvier.set_cache_dir(None)


@pytest.mark.parametrize(
    ("platform", "backend"),
    [
        ("cpu", "cpp"),
        pytest.param("cpu", "numba", marks=pytest.mark.slow),
        pytest.param("gpu", "cuda_raw", marks=pytest.mark.gpu),
    ],
)
def test_guides_kernel_and_rules_equal_a_matrix_product(guide, platform, backend):
    def value_and_pullback(x):
        value, pullback = jax.vjp(lambda x: guide["trace"](x, 0.5, backend=backend), x)
        return value, pullback(x)[0]

    x = jax.device_put(X, jax.devices(platform)[0])
    value, pulled = jax.jit(jax.vmap(value_and_pullback))(x)
    np.testing.assert_array_equal(value, FILTER @ X)
    np.testing.assert_array_equal(pulled, FILTER.T @ X)


def test_guides_cuda_kernel_compiles_and_links(guide):
    traced = jax.jit(lambda x: guide["trace"](x, 0.5)).trace(X[0])
    ranvier.config.set_compute_capability("8.0")
    try:
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    except ranvier.KernelNotAvailableError as error:
        if not isinstance(error.__cause__, ranvier.NvccNotFoundError):
            raise
        pytest.skip("needs nvcc")
    finally:
        ranvier.config.set_compute_capability(None)
    assert re.search(r"custom_call @\S*trace", text)


def test_reference_pages_examples():
    with jax.default_device(jax.devices("cpu")[0]):
        page = manual.run("kernel-languages.md")
    np.testing.assert_array_equal(page["currents"], [0.5, 0, 1])
    np.testing.assert_array_equal(page["scaled"], [[2, 4]])

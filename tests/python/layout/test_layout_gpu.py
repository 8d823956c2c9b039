"""The layout kernels on a GPU, against NumPy."""

import shutil
import warnings

import jax
import manual
import numpy as np
import pytest
from layout_cases import DTYPES, NAMES, assert_same_bits, check_backward, check_forward, random_bits

import ranvier
from ranvier import layout
from ranvier._runtime import cuda

pytestmark = pytest.mark.gpu

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not on PATH")

# What JAX cannot ask for: packed elements, a fill, and a source that runs backward in steps of two.
PACKED = """
#include "ranvier/layout.h"
using namespace ranvier::layout;
// @BE gather
void gather(const BE::Tensor x, BE::Tensor y, int64_t count, int64_t stream) {
  const auto on = Stream::cuda(stream);
  const auto type = Element::kUInt4;
  FillPlan::select(on, {y.numel(), 255, Element::kUInt8}).run(on, {y});
  ContiguizePlan::select(on, {{count}, {-2}, 2 * x.numel() - 1, type})
      .run(on, {{x.data(), type, 2 * x.numel(), {1}}, {y.data(), type, 2 * y.numel(), {count}}});
}
"""


@pytest.fixture(autouse=True)
def natively():
    if reason := cuda.unavailable_reason():
        pytest.skip(reason)
    with jax.enable_x64(), jax.default_device(jax.devices("cuda")[0]), warnings.catch_warnings():
        warnings.simplefilter("error", ranvier.PerformanceWarning)
        yield


@pytest.mark.parametrize("budget", [600, 300_000])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients_equal_numpys(name, budget):
    check_forward(name, range(30), budget)
    check_backward(name, range(10), budget)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposes_of_partial_tiles(dtype):
    x = random_bits(np.random.default_rng(0), (3, 517, 259), dtype)
    assert_same_bits(layout.permute(x, (0, 2, 1)), x.transpose(0, 2, 1))


@pytest.mark.parametrize("reps", [(2_000_000, 1), (1, 300_000), (700, 700)])
def test_teams_add_many_terms(reps):
    gradient = jax.grad(lambda x: layout.repeat(x, reps).sum())(np.ones((2, 3), np.float32))
    np.testing.assert_array_equal(gradient, np.full((2, 3), np.prod(reps)))


def test_more_than_2_to_the_32_elements():
    y = layout.roll(layout.pad(np.int8([1, 2]), (2**32, 0)), 1)
    assert (y[:2].tolist(), y[-2:].tolist()) == ([2, 0], [0, 1])


def test_a_cuda_graph_replays_the_launches():
    options = {"xla_gpu_graph_min_graph_size": 1}
    run = jax.jit(lambda x: layout.tril(layout.roll(x, 1, 0)), compiler_options=options)
    for seed in range(3):
        x = random_bits(np.random.default_rng(seed), (70, 70), np.int32)
        assert_same_bits(run(x), np.tril(np.roll(x, 1, 0)))


@needs_nvcc
def test_the_manuals_kernel():
    module = ranvier.load_cuda_inline("layout_turn", manual.blocks("layout.md", "cuda"))
    x = random_bits(np.random.default_rng(0), (100, 70), np.int32)
    assert_same_bits(module.turn(x, outs=x.T), x.T)


@needs_nvcc
@pytest.mark.parametrize("count", [1000, 999])
def test_packed_elements_from_a_kernel(count):
    module = ranvier.load_cuda_inline("layout_packed", PACKED)
    x = random_bits(np.random.default_rng(0), (1000,), np.uint8)
    halves = np.append(x[::-1][:count] >> 4, np.uint8([15] * (1000 - count)))
    assert_same_bits(module.gather(x, outs=x[:500], count=count), halves[::2] | halves[1::2] << 4)

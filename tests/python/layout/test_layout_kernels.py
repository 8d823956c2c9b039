"""The plans from a user's kernel, the manual's code, and what needs NVRTC or nvcc but no GPU."""

import ctypes
import shutil

import jax
import manual
import numpy as np
import pytest

import ranvier
from ranvier import layout
from ranvier._runtime import backends, cuda, native

SOURCE = """
#include "ranvier/layout.h"
using namespace ranvier::layout;

static const auto early = TrilPlan::select(Stream::cpu(), {{600, 600}, 0, Element::kFloat32});

// @BE lower
void lower(const BE::Tensor x, BE::Tensor y) { early.run(Stream::cpu(), {x, y}); }

// @BE needed
void needed(BE::Tensor y) {
  try {
    early.run(Stream::cpu(), {{y.data(), Element::kFloat32, 1, {600, 600}}, y});
  } catch (const BufferTooSmall& error) {
    FillPlan::select(Stream::cpu(), {1, error.needed, element_of(y)}).run(Stream::cpu(), {y});
  }
}
"""


@pytest.fixture(autouse=True)
def cache(tmp_path):
    ranvier.set_cache_dir(tmp_path)
    yield tmp_path
    ranvier.set_cache_dir(None)


def test_a_kernel_runs_plans_and_gets_their_errors():
    module = ranvier.load_cpp_inline("layout_plans", SOURCE, extra_cflags=["-O0"])
    x = np.random.default_rng(0).random((600, 600), np.float32)
    np.testing.assert_array_equal(module.lower(x, outs=x), np.tril(x))
    assert module.needed(outs=np.int32(0)) == 360_000
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"InvalidProblem: Tril: .* \(2, 600\)"):
        module.lower(x[:2], outs=x).block_until_ready()


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not on PATH")
def test_nvcc_builds_the_manuals_cuda_kernel():
    (source,) = manual.blocks("layout.md", "cuda")
    module = ranvier.load_cuda_inline("layout_nvcc", source, compute_capability="8.0")
    assert module.turn.platform == "CUDA"


# Values of the engine's DType: all moves, then each type of sum.
_PROGRAMS = [(sums, sm) for sums in (-1, 0, 1, 2, 3, 8, 9, 10, 11, 12) for sm in (80, 90)]


@pytest.mark.skipif(not cuda.locate_nvrtc(), reason="needs nvidia-cuda-nvrtc")
@pytest.mark.parametrize(
    ("sums", "architecture"),
    [
        p if p in [(-1, 90), (0, 80)] else pytest.param(*p, marks=pytest.mark.slow)
        for p in _PROGRAMS
    ],
)
def test_nvrtc_compiles_the_kernels(sums, architecture, cache):
    native.function("ranvier_layout_compile", ctypes.c_int, ctypes.c_int)(sums, architecture)
    (image,) = cache.glob("*/*.cubin")
    assert (b"ranvier_move_tiles_4" if sums < 0 else b"ranvier_sum_rows") in image.read_bytes()


def test_a_gpu_program_calls_the_cuda_handler(monkeypatch):
    monkeypatch.setattr(backends, "runs_natively", lambda *_: True)
    gradient = jax.jit(jax.grad(lambda x: layout.pad(x, 2, "wrap").sum()))
    lowered = gradient.trace(np.ones(3, np.float32)).lower(lowering_platforms=("cuda",))
    assert "ranvier_cuda_layout" in lowered.as_text()

"""Users' CUDA kernels, run on a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cpp_support import EXAMPLES, INT, needs_nvcc

import ranvier

pytestmark = [pytest.mark.gpu, needs_nvcc]


def adder(amount, stream=True):
    """A kernel `add` that adds `amount` to an int32 scalar."""
    parameter, queue = (", int64_t stream", "(cudaStream_t)stream") if stream else ("", "0")
    return f"""
    __global__ void k(const int* x, int* y) {{ *y = *x + {amount}; }}
    // @BE add
    void add(const BE::Tensor x, BE::Tensor y{parameter}) {{
      k<<<1, 1, 0, {queue}>>>(x.data_ptr<int>(), y.data_ptr<int>());
    }}"""


def test_the_examples_match_numpy(name):
    synapses = ranvier.load_cuda_dir(EXAMPLES / "synapses", name=name)
    random = np.random.default_rng(0)
    for size in (0, 1, 257, 100_000):
        for dtype in (np.float16, jnp.bfloat16, np.float32):
            g = random.integers(0, 64, size).astype(dtype)
            np.testing.assert_array_equal(
                synapses.decay(g, outs=g, factor=0.5), (g / 2).astype(dtype)
            )
    spikes = random.random(1000) < 0.1
    targets = random.integers(0, 300, (1000, 33), np.int32)
    summed = synapses.deliver(spikes, targets, outs=np.zeros(300, np.float32), weight=0.5)
    np.testing.assert_array_equal(summed, np.bincount(targets[spikes].ravel(), minlength=300) / 2)


@pytest.mark.parametrize(("stream", "graph"), [(True, True), (True, False), (False, True)])
def test_kernels_are_ordered_with_xlas_own(name, stream, graph):
    module = ranvier.load_cuda_inline(name, adder(1, stream), allow_cuda_graph=graph)

    def step(x, _):
        x = 2 * jax.ffi.ffi_call(f"{name}.add", INT)(x) % 1001
        return module.add(x, outs=INT), None

    expected = 0
    for _ in range(200):
        expected = 2 * (expected + 1) % 1001 + 1
    run = jax.jit(lambda x: jax.lax.scan(step, x, length=200, unroll=8)[0])
    assert [int(run(np.int32(0))) for _ in range(3)] == [expected] * 3
    np.testing.assert_array_equal(
        jax.vmap(lambda x: module.add(x, outs=x))(jnp.arange(3)), [1, 2, 3]
    )


def test_cuda_source_given_to_the_cpp_loader_runs_and_can_be_replaced(name):
    by_name = jax.jit(lambda x: jax.ffi.ffi_call(f"{name}.add", INT)(x))
    old = ranvier.load_cpp_inline(name, adder(1))
    assert by_name(0) == 1
    new = ranvier.load_cpp_inline(name, adder(2), replace=True)
    assert by_name(0) == jax.ffi.ffi_call(f"{name}.add", INT)(0) == new.add(0, outs=INT) == 2
    assert old.add(0, outs=INT) == 1


@pytest.mark.parametrize("check", ["BE_CHECK_KERNEL_LAUNCH();", ""])
def test_a_failed_launch_is_reported_and_the_next_one_works(name, check):
    source = f"""__global__ void k(int* y) {{ *y = 5; }}
    // @BE f
    void f(BE::Tensor y, int threads, int64_t stream) {{
      k<<<1, threads, 0, (cudaStream_t)stream>>>(y.data_ptr<int>()); {check}
    }}"""
    module = ranvier.load_cuda_inline(name, source)
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=rf"{name}\.f.*<{name}>:{4 if check else 3}"
    ):
        module.f(outs=INT, threads=5000).block_until_ready()
    assert module.f(outs=INT, threads=1) == 5


def test_warp_reductions_atomics_and_draws(name):
    source = """
    #include "cuda_common.h"
    #include "curand_common.h"
    __global__ void k(float* y, __half* h, __nv_bfloat16* b) {
      const float lane = threadIdx.x;
      curandStatePhilox4_32_10_t state;
      curand_init(1, threadIdx.x, 0, &state);
      float uniform = 0, normal = 0;
      for (int i = 0; i < 1000; ++i) {
        uniform += curand_uniform_f32(&state) + curand_uniform_f64(&state);
        normal += curand_normal_f32(&state) + curand_normal_f64(&state);
      }
      const float results[] = {warp_reduce_sum_f32(lane), warp_reduce_max_f32(lane),
          (float)warp_reduce_min_f64(-lane), warp_reduce_sum_f32(uniform) / 64000,
          warp_reduce_sum_f32(normal) / 64000};
      if (threadIdx.x == 0) for (int i = 0; i < 5; ++i) y[i] = results[i];
      atomic_add_f16(h, 1);
      atomic_add_bf16(b, 2);
    }
    // @BE f
    void f(BE::Tensor y, BE::Tensor h, BE::Tensor b, cudaStream_t stream) {
      BE_CUDA_CHECK(cudaMemsetAsync(h.data(), 0, h.nbytes(), stream));
      BE_CUDA_CHECK(cudaMemsetAsync(b.data(), 0, b.nbytes(), stream));
      k<<<1, 32, 0, stream>>>(y.data_ptr<float>(), h.data_ptr<__half>(),
                              b.data_ptr<__nv_bfloat16>());
    }"""
    outs = [np.zeros(5, np.float32), np.zeros(2, np.float16), np.zeros(2, jnp.bfloat16)]
    y, half, brain = ranvier.load_cuda_inline(name, source).f(outs=outs)
    assert (y[:3].tolist(), half[0], brain[0]) == ([496, 31, -31], 32, 64)
    # Five standard errors of a mean of 64,000 unit normals.
    np.testing.assert_allclose(y[3:], [0.5, 0], atol=0.02)

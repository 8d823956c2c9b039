"""Row C: the cold build of a ten-line kernel, and loading it from the cache."""

import importlib
import itertools
import statistics
import tempfile
import time
from typing import Any

import jax
import numpy as np
from benchmarks import harness

import ranvier

RUNS = 7

CPP = """
#include "brainevent/common.h"
// @BE leak
void leak(const BE::Tensor v, const BE::Tensor input, BE::Tensor next, float decay) {
  BE_CHECK(v.numel() == input.numel()) << "sizes differ: " << v.numel();
  const float* before = v.data_ptr<float>();
  const float* drive = input.data_ptr<float>();
  float* after = next.data_ptr<float>();
  for (int64_t i = 0; i < v.numel(); ++i) after[i] = decay * before[i] + drive[i];
}
"""

CUDA = """
#include "brainevent/common.h"
__global__ void step(const float* v, const float* input, float* next, int n, float decay) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) next[i] = decay * v[i] + input[i];
}
// @BE leak
void leak(const BE::Tensor v, const BE::Tensor input, BE::Tensor next, float decay,
          int64_t stream) {
  step<<<v.numel() / 256 + 1, 256, 0, (cudaStream_t)stream>>>(v.data_ptr<float>(),
      input.data_ptr<float>(), next.data_ptr<float>(), v.numel(), decay);
}
"""

_serial = itertools.count()


def _load_twice(package: Any, loader: str, source: str) -> tuple[float, float]:
    """Milliseconds to build into an empty cache, and to load from it. The kernel is checked."""
    name = f"row_c_{next(_serial)}"
    times = []
    with tempfile.TemporaryDirectory() as cache:
        before = package.get_cache_dir()
        package.set_cache_dir(cache)
        try:
            for attempt in ("cold", "cached"):
                start = time.perf_counter()
                getattr(package, loader)(name, source, target_prefix=f"{name}_{attempt}")
                times.append(1e3 * (time.perf_counter() - start))
        finally:
            package.set_cache_dir(before)
    device = jax.devices("gpu" if source is CUDA else "cpu")[0]
    v = jax.device_put(np.arange(1000, dtype=np.float32), device)
    for attempt in ("cold", "cached"):
        result = jax.ffi.ffi_call(f"{name}_{attempt}.leak", v)(v, v, decay=np.float32(0.5))
        np.testing.assert_array_equal(result, 1.5 * np.arange(1000))
    return times[0], times[1]


def _plain_milliseconds() -> float:
    """For XLA to compile the same function. Each is a new one, so no cache holds it."""
    v, shift = np.arange(1000, dtype=np.float32), next(_serial)
    start = time.perf_counter()
    compiled = jax.jit(lambda v, drive: 0.5 * v + drive + shift).lower(v, v).compile()
    taken = time.perf_counter() - start
    np.testing.assert_array_equal(compiled(v, v), 1.5 * v + shift)
    return 1e3 * taken


def _compare(label: str, loader: str, source: str) -> list[dict[str, Any]]:
    def theirs() -> float:
        if not harness.has_peer():
            return _plain_milliseconds()
        return _load_twice(importlib.import_module("brainevent"), loader, source)[0]

    try:
        runs = [(*_load_twice(ranvier, loader, source), theirs()) for _ in range(RUNS + 1)]
    except ranvier.NvccNotFoundError:
        raise harness.Skipped("nvcc was not found") from None
    cold, cached, peer = map(statistics.median, zip(*runs[1:], strict=True))
    return [
        {
            "name": f"Cold build of a {label} kernel",
            "unit": "ms",
            "ranvier": cold,
            "peer": peer,
            **({} if harness.has_peer() else {"peer_configuration": "plain JAX, jit"}),
            **harness.Targets(5, 10, 2, 5).here(harness.has_peer()),
        },
        {
            "name": f"Cached load of a {label} kernel, against our own cold build",
            "unit": "ms",
            "ranvier": cached,
            "peer": cold,
            **harness.Targets(10, 10, 10, 10).here(),
        },
    ]


def measure() -> list[dict[str, Any]]:
    return _compare("C++", "load_cpp_inline", CPP)


def measure_gpu() -> list[dict[str, Any]]:
    return _compare("CUDA", "load_cuda_inline", CUDA)

// Exponential decay of conductances, in any floating-point type.
//
//   synapses = ranvier.load_cuda_dir("synapses")
//   g = synapses.decay(g, outs=g, factor=0.98)
#include "launch.h"

template <class T>
__global__ void decay_kernel(const T* before, T* after, int64_t n, double factor) {
  const int64_t i = thread_index();
  if (i < n) after[i] = static_cast<T>(static_cast<double>(before[i]) * factor);
}

// @BE decay
void decay(const ranvier::Tensor g, ranvier::Tensor next, double factor, cudaStream_t stream) {
  RANVIER_CHECK(next.numel() == g.numel());
  RANVIER_DISPATCH_FLOATING_AND_HALF(g.dtype(), T, {
    decay_kernel<<<blocks_for(g.numel()), kBlock, 0, stream>>>(g.data_ptr<T>(), next.data_ptr<T>(),
                                                               g.numel(), factor);
  });
  RANVIER_CHECK_KERNEL_LAUNCH();
}

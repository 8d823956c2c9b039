// One step of leaky integrate-and-fire neurons, on XLA's threads.
//
//   lif = ranvier.load_cpp_file("lif_step.cc")
//   v, spikes = lif.lif_step(v, current, outs=(v, spikes), decay=0.95, threshold=1.0)
#include "ranvier/kernel.h"

using ranvier::Tensor;

// @BE lif_step
void lif_step(const Tensor& v, const Tensor& current, Tensor next, Tensor spikes, float decay,
              float threshold) {
  const int64_t n = v.numel();
  RANVIER_CHECK(current.numel() == n && next.numel() == n && spikes.numel() == n)
      << "every array needs " << n << " elements";
  const float* before = v.data_ptr<float>();
  const float* drive = current.data_ptr<float>();
  float* after = next.data_ptr<float>();
  bool* fired = spikes.data_ptr<bool>();
  const auto step = [=](int64_t i) {
    const float potential = decay * before[i] + drive[i];
    fired[i] = potential >= threshold;
    after[i] = fired[i] ? 0.0F : potential;
  };
  ranvier::parallel_for(n, step, /*grain=*/16384);
}

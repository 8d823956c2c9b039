// Adds `weight` at each target of each neuron that spiked. It uses brainevent's names.
//
//   synapses = ranvier.load_cuda_dir("synapses")
//   input = synapses.deliver(spikes, targets, outs=g, weight=0.6)
#include "brainevent/common.h"
#include "cuda_common.h"
#include "launch.h"

__global__ void deliver_kernel(const int8_t* spikes, const int32_t* targets, int64_t synapses,
                               int64_t fan_out, float* input, int64_t posts, float weight) {
  const int64_t i = thread_index();
  if (i >= synapses || !IS_ACTIVE_BOOL(spikes[i / fan_out])) return;
  if (targets[i] >= 0 && targets[i] < posts) atomic_add_f32(input + targets[i], weight);
}

// @BE deliver arg arg ret attr.weight stream
void deliver(const BE::Tensor spikes, const BE::Tensor targets, BE::Tensor input, float weight,
             int64_t stream) {
  BE_CHECK(targets.size(0) == spikes.numel()) << "targets needs one row for each neuron";
  auto queue = reinterpret_cast<cudaStream_t>(stream);
  BE_CUDA_CHECK(cudaMemsetAsync(input.data_ptr(), 0, input.nbytes(), queue));
  deliver_kernel<<<blocks_for(targets.numel()), kBlock, 0, queue>>>(
      spikes.data_ptr<int8_t>(), targets.data_ptr<int32_t>(), targets.numel(), targets.size(1),
      input.data_ptr<float>(), input.numel(), weight);
  BE_CHECK_KERNEL_LAUNCH();
}

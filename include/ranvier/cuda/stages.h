// The kernels before and after a product's main one.
#pragma once

#include "ranvier/cuda/job.h"

namespace ranvier::cuda::detail {

/// Rewrites an operand of `size` neurons in the form that the main kernel reads.
template <class K>
RANVIER_DEVICE void stage_operand(const Job<K>& job, const OperandArrays& arrays,
                                  const OperandKinds& kinds, int64_t size) {
  using Sum = typename K::Sum;
  if (!kinds.staged) return;
  const int64_t batch = job.batch();
  const Operand<Sum> given = job.operand(arrays.given, kinds.given, size, batch);
  const bool is_batch_first = kinds.given.batch_axis == BatchAxis::kFirst;
  if (is_packed(kinds.read.reading)) {
    // One vector is packed along its neurons, and a batch along its vectors.
    const bool by_neuron = kinds.read.reading == Reading::kBits;
    const auto test = [&](int64_t o, int64_t l, int64_t i) {
      return given.at(by_neuron ? 0 : l, static_cast<int32_t>(by_neuron ? l : o + i)) != 0;
    };
    pack_bits(job.template array<uint32_t>(arrays.read), by_neuron || is_batch_first ? 1 : size,
              by_neuron ? size : batch, !by_neuron && is_batch_first ? size : 1, test);
    return;
  }
  // A thread moves four vectors of one neuron, and neighbouring threads read neighbouring memory.
  const int64_t quads = arrays.read_batch / 4;
  for (int64_t i = grid_thread(); i < size * quads; i += grid_threads()) {
    const auto neuron = static_cast<int32_t>(is_batch_first ? i % size : i / quads);
    const int64_t quad = is_batch_first ? i / size : i % quads;
    Quad<Sum> values;
    RANVIER_UNROLL
    for (int k = 0; k < 4; ++k) {
      values.of[k] = 4 * quad + k < batch ? given.at(4 * quad + k, neuron) : 0;
    }
    job.template array<Quad<Sum>>(arrays.read)[neuron * quads + quad] = values;
  }
}

/// Initialises all that the main kernel reads in scratch memory, or adds to.
template <class K>
RANVIER_DEVICE void begin_product(Job<K>& job) {
  const Variant v = K::variant();
  const Arguments& args = job.args;
  if (grid_thread() == 0) *job.template array<Counters>(args.counters) = {0, 0};
  for (int64_t i = grid_thread(); v.clears && i < args.result_size; i += grid_threads()) {
    if (v.stages_sums()) {
      job.sums()[i] = 0;
    } else {
      job.store_result(i, 0);
    }
  }
  if (v.listed && v.row_indices != DType::kNone) {
    for (int64_t row = grid_thread(); row < args.rows; row += grid_threads()) {
      job.template array<uint8_t>(args.row_marks)[row] = 0;
    }
  }
  stage_operand(job, args.by_row, v.by_row, args.rows);
  stage_operand(job, args.by_col, v.by_col, args.cols);
}

/// Rounds staged sums into the result, applies the bounds if `clips`, and turns a fault into NaN.
template <class K>
RANVIER_DEVICE void finish_result(const Job<K>& job, bool clips) {
  using Sum = typename K::Sum;
  const Variant v = K::variant();
  const Arguments& args = job.args;
  const bool has_fault = job.template array<Counters>(args.counters)->fault == args.stamp;
  if (!has_fault && !v.stages_sums() && !clips) return;
  const Sum weight = v.outlet == Outlet::kCount ? job.number(args.weights, v.weights, 0) : 1;
  const Bounds<Sum> bounds = job.bounds();
  const int64_t stride = grid_threads();
  for (int64_t first = grid_thread(); first < args.result_size; first += stride * kUnroll) {
    Sum old[kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t i = first + u * stride;
      old[u] = v.accumulate && i < args.result_size ? job.load_result(i) : 0;
    }
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t i = first + u * stride;
      if (i >= args.result_size) break;
      Sum value = old[u];
      if (v.stages_sums()) {
        const bool is_turned = v.sum_axis != v.batch_axis;  // Only ever from batch-last.
        Sum sum =
            job.sums()[is_turned ? job.sum_shape().offset(i / args.neurons, i % args.neurons) : i];
        for (int64_t slab = 1; v.outlet == Outlet::kSlabs && slab < args.parts; ++slab) {
          sum += job.sums()[slab * args.result_size + i];
        }
        if (sum != 0) value += sum * weight;
      }
      if (clips) value = bounds.clip(value);
      if (has_fault) value = not_a_number<Sum>();
      if (!v.accumulate || value != old[u]) job.store_result(i, value);
    }
  }
}

template <class K>
RANVIER_DEVICE void finish_product(Job<K>& job) {
  finish_result(job, K::variant().clips_all());
}

}  // namespace ranvier::cuda::detail

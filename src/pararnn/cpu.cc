// The recurrences on a CPU. One step after another is the least work there is, and channels fill
// the vector registers, so nothing here is parallel over time.
#include <algorithm>

#include "pararnn/cpu_head.h"
#include "pararnn/recurrence.h"
#include "pararnn/tuning.h"

namespace ranvier::rnn::detail {
namespace {

/// Runs `body(group, begin, count)` on strips of the `width` items of each group.
template <class Body>
void for_strips(cpu::Executor* executor, int64_t groups, int64_t width, int64_t strip,
                int64_t item_work, const Body& body) {
  const int64_t strips = ceil_div(width, strip);
  cpu::parallel_for(groups * width * item_work < kLeastShared ? nullptr : executor, groups * strips,
                    [&](int64_t task) {
                      const int64_t begin = task % strips * strip;
                      body(task / strips, begin, std::min(strip, width - begin));
                    });
}

/// `count` adjacent recurrences, from the position whose vector is at `before` to that at `at`.
template <class T, int kSize>
void advance(const Scan scan, int64_t before, int64_t at, int64_t count) {
  auto* y = static_cast<T*>(scan.results);
#pragma GCC ivdep
  for (int64_t i = 0; i < count * kSize; i += kSize) {
    Vector<T, kSize> value;
    for (int k = 0; k < kSize; ++k) value.of[k] = y[before + i + k];
    value = scan.map_at<T, kSize>(at + i, true)(value);
    for (int k = 0; k < kSize; ++k) y[at + i + k] = value.of[k];
  }
}

/// The same for any size.
template <class T>
void advance_wide(const Scan scan, int64_t before, int64_t at, int64_t count) {
  constexpr int kSums = 8;  // Independent, so that a row's product vectorises.
  const int64_t size = scan.size;
  std::copy_n(static_cast<const T*>(scan.offsets) + at, count * size,
              static_cast<T*>(scan.results) + at);
  const T* row = static_cast<const T*>(scan.matrices) + scan.matrix_at(at);
  for (int64_t block = 0; block < count; ++block) {
    const T* __restrict x = static_cast<const T*>(scan.results) + before + block * size;
    T* __restrict y = static_cast<T*>(scan.results) + at + block * size;
    for (int64_t i = 0; i < size; ++i, row += size) {
      if (scan.is_adjoint) {
        for (int64_t j = 0; j < size; ++j) y[j] += row[j] * x[i];
        continue;
      }
      T total = y[i];
      int64_t j = 0;
      if (size >= kSums) {
        T sums[kSums]{};
        for (; j + kSums <= size; j += kSums) {
          for (int k = 0; k < kSums; ++k) sums[k] += row[j + k] * x[j + k];
        }
        for (const T sum : sums) total += sum;
      }
      for (; j < size; ++j) total += row[j] * x[j];
      y[i] = total;
    }
  }
}

template <class T>
void sweep(const Scan& scan, cpu::Executor* executor) {
  const auto step = scan.size == 1   ? advance<T, 1>
                    : scan.size == 2 ? advance<T, 2>
                                     : advance_wide<T>;
  // A scan has no weights to keep in L1, and waits on memory, which longer rows use better.
  const auto strip = ceil_div<int64_t>(4 * kStripBytes / sizeof(T), scan.size);
  for_strips(executor, scan.batch, scan.blocks, strip, scan.steps * scan.size * scan.size,
             [&](int64_t sequence, int64_t block, int64_t count) {
               int64_t before = scan.vector_at(sequence, 0, block);
               std::copy_n(static_cast<const T*>(scan.offsets) + before, count * scan.size,
                           static_cast<T*>(scan.results) + before);
               for (int64_t position = 1; position < scan.steps; ++position) {
                 const int64_t at = scan.vector_at(sequence, position, block);
                 step(scan, before, at, count);
                 before = at;
               }
             });
}

template <class T>
void sweep(const Pass& pass, cpu::Executor* executor) {
  for_strips(executor, pass.batch * pass.heads, pass.width, Strip<T>::kMostChannels, 4 * pass.steps,
             [&](int64_t group, int64_t begin, int64_t count) {
               const int64_t sequence = group / pass.heads;
               const int64_t channel = group % pass.heads * pass.width + begin;
               const int64_t first = pass.inputs_at(sequence, channel);
               Strip<T> strip(pass, sequence, channel, count);
               strip.advance({0, pass.steps, static_cast<const T*>(pass.inputs) + first,
                              pass.is_backward ? static_cast<T*>(pass.d_inputs) + first : nullptr,
                              kInputs * pass.width});
               strip.finish();
             });
}

}  // namespace

void run_on_cpu(const Pass& pass, bool is_double, cpu::Executor* executor) {
  is_double ? sweep<double>(pass, executor) : sweep<float>(pass, executor);
}

void run_on_cpu(const Pass& pass, const Projection& projection, cpu::Executor* executor) {
  for_strips(executor, pass.batch, pass.heads, 1, 4 * pass.steps * pass.width,
             [&](int64_t sequence, int64_t head, int64_t /*count*/) {
               sweep_head(pass, projection, sequence, head);
             });
}

void run_on_cpu(const Scan& scan, bool is_double, cpu::Executor* executor) {
  is_double ? sweep<double>(scan, executor) : sweep<float>(scan, executor);
}

}  // namespace ranvier::rnn::detail

// From an operation to its kernel variant, scratch memory and launches. No device is involved.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "product/fields.h"
#include "ranvier/cuda/arguments.h"
#include "ranvier/cuda/tuning.h"

namespace ranvier::cuda::detail {

struct Launch {
  std::string_view kernel;  ///< A function template of include/ranvier/cuda/ that takes a Job.
  int64_t blocks = 1;       ///< For each group.
  int64_t run_bits = 0;
  int64_t parts = 1;
  bool reads_queue = false;
  int resident_blocks = kResidentBlocks;  ///< Must follow from the variant and the kernel alone.
};

/// Of Arguments, const or not.
template <class A>
auto arrays_of(A& a) {
  return std::array{&a.indices,       &a.indptr,       &a.row_indices, &a.permutation,
                    &a.delays,        &a.step,         &a.weights,     &a.generator,
                    &a.active_rows,   &a.active_count, &a.bounds,      &a.by_row.given,
                    &a.by_row.read,   &a.by_col.given, &a.by_col.read, &a.result,
                    &a.second_result, &a.counters,     &a.queue,       &a.sums,
                    &a.row_marks,     &a.wanted};
}

/// Where an array of a product's arguments lies.
struct Source {
  enum class Kind : uint8_t { kNowhere, kField, kResult, kScratch };

  Kind kind = Kind::kNowhere;
  Field field = {};    ///< Of the product that was planned.
  int64_t offset = 0;  ///< In bytes, from the start of the aligned scratch memory.
};

/// The variant, the kernels and the scratch size do not depend on pointers or on the device.
struct Plan {
  Variant variant;
  Arguments arguments;
  std::vector<Launch> launches;
  size_t scratch_bytes = 0;
  /// Of a product, for each of `arrays_of(arguments)`.
  std::array<Source, std::tuple_size_v<decltype(arrays_of(arguments))>> sources;

  size_t index_of(const Array& array) const {
    const auto arrays = arrays_of(arguments);
    return std::ranges::find(arrays, &array) - arrays.begin();
  }
  const Source& source_of(const Array& array) const { return sources.at(index_of(array)); }
};

/// Sizes grids for one device.
struct Grid {
  int multiprocessors = 1;
  int64_t groups = 1;

  /// `wanted` blocks, but at least one, and no more than give each multiprocessor `waves` in all.
  int64_t blocks(int64_t wanted, int waves) const {
    const auto most = ceil_div(int64_t{multiprocessors} * waves, std::max<int64_t>(groups, 1));
    return std::clamp<int64_t>(wanted, 1, most);
  }
  int64_t for_threads(int64_t threads, int waves) const {
    return blocks(ceil_div<int64_t>(threads, kBlock), waves);
  }
};

/// Whether a plan's main kernel is one of ranvier/cuda/matmul.h.
inline bool is_matmul(const Plan& plan) {
  return plan.launches.size() > 1 && plan.launches[1].kernel.ends_with("_values_dense");
}

/// `product` has passed `check_description`. `scratch` may be null if the plan is not to be run.
Plan plan_product(const Product& product, std::byte* scratch, int multiprocessors);

/// A contiguous array of events.
struct EventArray {
  const void* data;
  DType dtype;
  int64_t outer, length, inner;
};

/// `words` is (outer, ceil(length / 32), inner).
Plan plan_bitpack(const EventArray& events, uint32_t* words, int multiprocessors);

/// `ids` is (outer, length) and `counts` (outer). `scratch` is aligned for int32.
Plan plan_compact(const EventArray& events, int32_t* ids, int32_t* counts, void* scratch);

/// `pattern` and `draws` are (groups, rows, cols), and must be zeroed first.
Plan plan_write_generated(const uint32_t* generators, WeightKind kind, int64_t groups, int64_t rows,
                          int64_t cols, uint8_t* pattern, float* draws, int multiprocessors);

inline Draw draw_of(WeightKind kind) {
  if (kind == WeightKind::kNormal) return Draw::kNormal;
  return kind == WeightKind::kUniform ? Draw::kUniform : Draw::kNone;
}

/// The most chunks that a generated row of `cols` columns can have.
inline int64_t most_chunks(int64_t cols) { return ceil_div<int64_t>(cols, 256); }

}  // namespace ranvier::cuda::detail

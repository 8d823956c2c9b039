// Events in their other forms: packed bits, and lists of active rows.
#pragma once

#include "ranvier/cuda/job.h"

namespace ranvier::cuda::detail {

/// `by_row` is (visits, rows, batch); the result packs its middle axis.
template <class K>
RANVIER_DEVICE void bitpack(Job<K>& job) {
  const Arguments& args = job.args;
  const auto test = [&](int64_t o, int64_t l, int64_t i) {
    return load_element<float>(args.by_row.read.data, K::variant().by_row.read.dtype,
                               Reading::kEvents, (o * args.rows + l) * job.batch() + i) != 0;
  };
  pack_bits(job.template array<uint32_t>(args.result), args.visits, args.rows, job.batch(), test);
}

// Compaction gives each of `parts` blocks a tile of rows. One launch counts each tile's active
// rows into `sums`, and the next writes them out after those of the tiles before. A single tile
// needs only the second.

template <class K>
RANVIER_DEVICE Span own_tile(const Job<K>& job) {
  const int64_t height = ceil_div(job.args.rows, job.args.parts);
  const int64_t top = position().block * height;
  return {top, smaller(top + height, job.args.rows)};
}

template <class K>
RANVIER_DEVICE int has_event(const Job<K>& job, int64_t row) {
  for (int64_t vector = 0; vector < job.batch(); ++vector) {
    if (job.by_row().at(vector, static_cast<int32_t>(row)) != 0) return 1;
  }
  return 0;
}

template <class K>
RANVIER_DEVICE void count_active(Job<K>& job) {
  const Span tile = own_tile(job);
  int count = 0;
  for (int64_t row = tile.begin + thread_index(); row < tile.end; row += kBlock) {
    count += has_event(job, row);
  }
  count = block_prefix(count).total;
  if (thread_index() == 0) job.template array<int32_t>(job.args.sums)[position().block] = count;
}

/// The result is the ids, ascending and then zero; the second result is their number.
template <class K>
RANVIER_DEVICE void list_active(Job<K>& job) {
  const Arguments& args = job.args;
  const int64_t own = position().block;
  int earlier = 0;
  int later = 0;
  for (int64_t other = thread_index(); other < args.parts; other += kBlock) {
    if (other < own) earlier += job.template array<int32_t>(args.sums)[other];
    if (other > own) later += job.template array<int32_t>(args.sums)[other];
  }
  int next = block_prefix(earlier).total;
  later = block_prefix(later).total;

  auto* ids = job.template array<int32_t>(args.result);
  const Span tile = own_tile(job);
  for (int64_t first = tile.begin; first < tile.end; first += kBlock) {
    const int64_t row = first + thread_index();
    const int is_active = row < tile.end ? has_event(job, row) : 0;
    const Prefix<int> place = block_prefix(is_active);
    if (is_active != 0) ids[next + place.before] = static_cast<int32_t>(row);
    next += place.total;
  }
  const int count = next + later;
  for (int64_t i = tile.begin + thread_index(); i < tile.end; i += kBlock) {
    if (i >= count) ids[i] = 0;
  }
  if (grid_thread() == 0) *job.template array<int32_t>(args.second_result) = count;
}

}  // namespace ranvier::cuda::detail

// The plans of the operations that are not products.
#include "cuda/plan.h"
#include "ranvier/cuda/device.h"
#include "ranvier/error.h"

namespace ranvier::cuda::detail {
namespace {

Plan reading(const EventArray& events) {
  Plan plan;
  plan.variant.by_row.read = {events.dtype, Reading::kEvents, BatchAxis::kLast};
  plan.variant.batched = events.inner != 1;
  plan.arguments.rows = events.length;
  plan.arguments.batch = events.inner;
  plan.arguments.by_row.read_batch = events.inner;
  plan.arguments.by_row.read = {const_cast<void*>(events.data),
                                events.length * events.inner * size_of(events.dtype)};
  return plan;
}

void check_neurons(const char* operation, int64_t count) {
  if (count <= kMaxNeurons) return;
  throw InvalidArgument(ranvier::detail::concat(operation, ": there are ", count,
                                                " neurons; expected at most ", kMaxNeurons, "."));
}

}  // namespace

Plan plan_bitpack(const EventArray& events, uint32_t* words, int multiprocessors) {
  const int64_t count = events.outer * ceil_div<int64_t>(events.length, 32) * events.inner;
  if (count == 0) return {};
  Plan plan = reading(events);
  plan.arguments.visits = events.outer;
  plan.arguments.result = {words};
  const int64_t threads = events.inner == 1 ? count * kWarp : count;
  plan.launches = {{"bitpack", Grid{multiprocessors}.for_threads(threads, kManyWaves)}};
  return plan;
}

Plan plan_compact(const EventArray& events, int32_t* ids, int32_t* counts, void* scratch) {
  check_neurons("compact", events.length);
  if (events.outer == 0) return {};
  Plan plan = reading(events);
  const int64_t tiles = std::clamp<int64_t>(ceil_div(events.length, kLeastTile), 1, kMostTiles);
  plan.variant.grouped = events.outer != 1;
  plan.arguments.groups = events.outer;
  plan.arguments.result = {ids, 4 * events.length};
  plan.arguments.second_result = {counts, 4};
  plan.arguments.sums = {scratch, 4 * tiles};
  plan.scratch_bytes = 4 * tiles * events.outer;
  if (tiles > 1) plan.launches.push_back({"count_active", tiles, 0, tiles});
  plan.launches.push_back({"list_active", tiles, 0, tiles});
  return plan;
}

Plan plan_write_generated(const uint32_t* generators, WeightKind kind, int64_t groups, int64_t rows,
                          int64_t cols, uint8_t* pattern, float* draws, int multiprocessors) {
  check_neurons("generated matrix", std::max(rows, cols));
  if (groups == 0 || rows == 0 || cols == 0) return {};
  Plan plan;
  plan.variant.draw = draw_of(kind);
  plan.variant.grouped = groups != 1;
  Arguments& arguments = plan.arguments;
  arguments = {.rows = rows, .cols = cols, .groups = groups};
  arguments.generator = {const_cast<uint32_t*>(generators), 12};
  arguments.result = {pattern, rows * cols};
  if (draws != nullptr) arguments.second_result = {draws, 4 * rows * cols};
  const Grid grid{multiprocessors, groups};
  const int64_t parts =
      std::clamp<int64_t>(grid.blocks(INT64_MAX, kOneWave) * kWarps / rows, 1, most_chunks(cols));
  plan.launches = {
      {"write_generated", grid.for_threads(rows * parts * kWarp, kManyWaves), 0, parts}};
  plan.launches[0].resident_blocks = kDrawingBlocks;
  return plan;
}

}  // namespace ranvier::cuda::detail

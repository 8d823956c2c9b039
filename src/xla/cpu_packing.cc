// Packing and compaction of events on the CPU. Both take one (groups, length, batch) array.
#include "capi/status.h"
#include "ranvier/cpu/active.h"
#include "xla/call.h"
#include "xla/dtype.h"

namespace ranvier::xla {
namespace {

using cpu::detail::for_each_bit;
using cpu::detail::mark_elements;

constexpr int64_t kBlock = 4096;

struct Events {
  Input input;
  int64_t groups, length, batch;

  explicit Events(const XLA_FFI_Buffer& buffer)
      : input{buffer.data, dtype_of(buffer), {}, Reading::kEvents},
        groups(buffer.dims[0]),
        length(buffer.dims[1]),
        batch(buffer.dims[2]) {}

  /// Calls `visit(first, count, words)` with the bits of each block of a group's elements.
  template <class Visit>
  void for_each_block(int64_t group, const Visit& visit) const {
    uint64_t words[kBlock / 64];
    const int64_t elements = length * batch;
    for (int64_t first = 0; first < elements; first += kBlock) {
      const int64_t count = std::min(kBlock, elements - first);
      mark_elements(input, group * elements + first, count, words);
      visit(first, count, words);
    }
  }

  /// Calls `visit(row, vector)` for each event of a group, by rising row.
  template <class Visit>
  void for_each_event(int64_t group, const Visit& visit) const {
    for_each_block(group, [&](int64_t first, int64_t count, const uint64_t* words) {
      for_each_bit(words, 0, ceil_div<int64_t>(count, 64), [&](int64_t i) {
        if (batch == 1) return visit(first + i, 0);
        visit((first + i) / batch, (first + i) % batch);
      });
    });
  }
};

void bitpack(Call& call) {
  const Events events(call.arg(0));
  const int64_t size = ceil_div<int64_t>(events.length, 32) * events.batch;
  for (int64_t group = 0; group < events.groups; ++group) {
    uint32_t* packed = static_cast<uint32_t*>(call.ret(0).data) + group * size;
    if (events.batch == 1) {
      events.for_each_block(group, [&](int64_t first, int64_t count, const uint64_t* words) {
        for (int64_t i = 0; i < ceil_div<int64_t>(count, 32); ++i) {
          packed[first / 32 + i] = static_cast<uint32_t>(words[i / 2] >> (i % 2 * 32));
        }
      });
      continue;
    }
    std::fill_n(packed, size, 0);
    events.for_each_event(group, [&](int64_t row, int64_t vector) {
      packed[row / 32 * events.batch + vector] |= 1U << (row % 32);
    });
  }
}

void compact(Call& call) {
  const Events events(call.arg(0));
  for (int64_t group = 0; group < events.groups; ++group) {
    int32_t* ids = static_cast<int32_t*>(call.ret(0).data) + group * events.length;
    int32_t count = 0;
    events.for_each_event(group, [&](int64_t row, int64_t /*vector*/) {
      if (count == 0 || ids[count - 1] != row) ids[count++] = static_cast<int32_t>(row);
    });
    std::fill(ids + count, ids + events.length, 0);
    static_cast<int32_t*>(call.ret(1).data)[group] = count;
  }
}

}  // namespace
}  // namespace ranvier::xla

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_bitpack(XLA_FFI_CallFrame* frame) {
  return ranvier::xla::handle(frame, ranvier::xla::bitpack);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_compact(XLA_FFI_CallFrame* frame) {
  return ranvier::xla::handle(frame, ranvier::xla::compact);
}

/// Its results are aliases of its arguments, so it only fixes the order of XLA's operations.
RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_barrier(XLA_FFI_CallFrame* frame) {
  return ranvier::xla::handle(frame, [](ranvier::xla::Call& /*call*/) {});
}

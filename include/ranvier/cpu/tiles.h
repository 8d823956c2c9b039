// Operands and results in the order that kernels compute in.
//
// A batch is cut into tiles of `lanes` vectors. A tile is row-major (neurons, lanes), in the type
// of the sums, and lanes past the batch's end hold zeros. With one lane, a tile is a plain vector.
#pragma once

#include "ranvier/core/vectors.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"

namespace ranvier::cpu::detail {

template <class Sum>
int lanes_for(int64_t batch) {
  constexpr int kNarrow = kNarrowTileBytes / sizeof(Sum);
  if (batch == 1) return 1;
  return batch <= kNarrow ? kNarrow : kWideTileBytes / sizeof(Sum);
}

template <class Sum>
struct Tiles {
  const Sum* data;
  int lanes;
  int64_t size;   ///< Neurons.
  int64_t count;  ///< Tiles.

  static size_t scratch_bytes(const VectorShape& shape, int lanes) {
    return bytes_for<Sum>(ceil_div<int64_t>(shape.batch, lanes) * lanes * shape.size);
  }

  const Sum* tile(int64_t index) const { return data + index * size * lanes; }

  Sum at(int64_t vector, int64_t neuron) const {
    return tile(vector / lanes)[neuron * lanes + vector % lanes];
  }

  /// In how many vectors a neuron is not zero.
  int64_t nonzeros(int64_t neuron) const {
    if (lanes == 1 && count == 1) return data[neuron] != 0 ? 1 : 0;
    int64_t found = 0;
    for (int64_t index = 0; index < count; ++index) {
      const Sum* values = tile(index) + neuron * lanes;
      found += std::count_if(values, values + lanes, [](Sum value) { return value != 0; });
    }
    return found;
  }
};

/// Whether an input is in tiles already.
template <class Sum>
bool is_staged(const Input& input, int lanes) {
  return input.dtype == dtype_of<Sum>() && !is_binary(input.reading) && lanes == 1 &&
         input.shape.neuron_stride() == 1;
}

/// What each element counts as, in tiles. The input is used in place if it has that form already.
template <class Sum>
Tiles<Sum> stage(const Input& input, int lanes, Resources& resources);

/// What one element counts as.
template <class Sum>
Sum element(const Input& input, int64_t vector, int64_t neuron) {
  if (is_packed(input.reading)) return static_cast<Sum>(input.bit(vector, neuron));
  return visit_dtype(input.dtype, [&]<class T>(TypeTag<T>) {
    const T raw = static_cast<const T*>(input.data)[input.shape.offset(vector, neuron)];
    return count_as<Sum>(raw, input.dtype == DType::kBool ? Reading::kEvents : input.reading);
  });
}

/// A result, and whether sums are added to it or replace it.
struct Sink {
  Output output;
  bool accumulate = false;

  /// Whether sums can be taken in the result itself, one vector at a time.
  template <class Sum>
  bool holds() const {
    return output.dtype == dtype_of<Sum>() && output.shape.neuron_stride() == 1;
  }

  /// Stores the neurons from `first` to `first + count` of a tile. `sums` starts at `first`.
  template <class Sum>
  void store(int64_t tile, int lanes, int64_t first, int64_t count, const Sum* sums) const;
};

/// One neuron of a tile, in as few of the instruction set's registers as hold it.
template <class Sum, int kTileBytes, class Tag>
struct Lanes {
  static constexpr int kCount = kTileBytes / sizeof(Sum);
  static constexpr int kBytes = std::min(kTileBytes, Tag::kVectorBytes);
  static constexpr int kRegisters = kTileBytes / kBytes;
  static constexpr int64_t kWidth = kBytes / sizeof(Sum);
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Sum Register __attribute__((vector_size(kBytes)));

  Register registers[kRegisters] = {};

  void load(const Sum* from) {
    for (int i = 0; i < kRegisters; ++i) __builtin_memcpy(&registers[i], from + i * kWidth, kBytes);
  }

  void store(Sum* to) const {
    for (int i = 0; i < kRegisters; ++i) __builtin_memcpy(to + i * kWidth, &registers[i], kBytes);
  }

  void add(const Lanes& other, Sum factor) {
    for (int i = 0; i < kRegisters; ++i) registers[i] += other.registers[i] * factor;
  }

  void add(const Lanes& a, const Lanes& b) {
    for (int i = 0; i < kRegisters; ++i) registers[i] += a.registers[i] * b.registers[i];
  }

  Sum total() const {
    if constexpr (kTileBytes > 16) {
      Sum all[kCount];
      store(all);
      Lanes<Sum, kTileBytes / 2, Tag> low;
      Lanes<Sum, kTileBytes / 2, Tag> high;
      low.load(all);
      high.load(all + kCount / 2);
      low.add(high, Sum{1});
      return low.total();
    } else if constexpr (kCount == 4) {
      return (registers[0][0] + registers[0][2]) + (registers[0][1] + registers[0][3]);
    } else {
      return registers[0][0] + registers[0][1];
    }
  }
};

/// Calls `kernel(TypeTag<Lanes<...>>)` for tiles of more than one lane, on the current ISA.
template <class Sum, class Kernel>
void with_lanes(int lanes, const Kernel& kernel) {
  if (lanes * sizeof(Sum) == kNarrowTileBytes) {
    // Wider registers would be of no use.
    on_baseline([&]<class Tag>(Tag) { kernel(TypeTag<Lanes<Sum, kNarrowTileBytes, Tag>>{}); });
  } else {
    with_isa([&]<class Tag>(Tag) { kernel(TypeTag<Lanes<Sum, kWideTileBytes, Tag>>{}); });
  }
}

}  // namespace ranvier::cpu::detail

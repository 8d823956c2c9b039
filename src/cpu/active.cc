#include "ranvier/cpu/active.h"

#include <bit>
#include <cstring>

#include "ranvier/cpu/rows.h"
#include "ranvier/cpu/tiles.h"

namespace ranvier::cpu::detail {
namespace {

constexpr int64_t kBlock = 2048;  // Elements judged at a time; their flags stay in L1.

template <class T>
void judge(const T* elements, int64_t count, Reading reading, uint8_t* __restrict flags) {
  // A graded event that the thread flushes to zero is silent, as it is where kernels read it.
  if constexpr (std::is_floating_point_v<T>) {
    if (reading == Reading::kNonzero) {
      for (int64_t i = 0; i < count; ++i) flags[i] = elements[i] != 0;
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) flags[i] = is_event(elements[i]);
}

void set_bit(const ActiveMask& mask, int64_t vector, int64_t neuron) {
  mask.bits[vector * mask.words + neuron / 64] |= uint64_t{1} << (neuron % 64);
}

void mark_listed(const Input& input, const ActiveList& list, const ActiveMask& mask) {
  const VectorShape& shape = input.shape;
  if (list.count < 0 || list.count > shape.size) {
    refuse_index("n_active", 0, std::to_string(list.count), shape.size + 1);
  }
  const auto* ids =
      read_indices<int32_t>("active_ids", list.ids, 0, list.count, shape.size, nullptr);
  for (int64_t k = 0; k < list.count; ++k) {
    for (int64_t vector = 0; vector < shape.batch; ++vector) {
      if (element<double>(input, vector, ids[k]) != 0) set_bit(mask, vector, ids[k]);
    }
  }
}

void mark_packed(const Input& input, const ActiveMask& mask) {
  const VectorShape& shape = input.shape;
  const bool by_neuron = input.reading == Reading::kBits;
  VectorShape packed = shape;
  int64_t& length = by_neuron ? packed.size : packed.batch;
  length = ceil_div<int64_t>(length, 32);
  const auto* words = static_cast<const uint32_t*>(input.data);
  for (int64_t b = 0; b < packed.batch; ++b) {
    // Whole words that lie side by side are the mask already.
    const bool is_mask =
        by_neuron && packed.neuron_stride() == 1 && std::endian::native == std::endian::little;
    const int64_t copied = is_mask ? shape.size / 32 : 0;
    if (copied > 0)
      std::memcpy(mask.bits + b * mask.words, words + packed.offset(b, 0), 4 * copied);
    for (int64_t i = copied; i < packed.size; ++i) {
      const int64_t valid = by_neuron ? shape.size - 32 * i : shape.batch - 32 * b;
      const uint64_t word =
          words[packed.offset(b, i)] & ((uint64_t{1} << std::min<int64_t>(valid, 32)) - 1);
      if (by_neuron) {
        mask.bits[b * mask.words + i / 2] |= word << (i % 2 * 32);
      } else {
        for_each_bit(&word, 0, 1, [&](int64_t bit) { set_bit(mask, 32 * b + bit, i); });
      }
    }
  }
}

/// For a batch on the last axis: searches memory in its own order.
void mark_interleaved(const Input& input, const ActiveMask& mask) {
  const int64_t batch = input.shape.batch;
  const int64_t elements = batch * input.shape.size;
  uint64_t words[kBlock / 64];
  for (int64_t first = 0; first < elements; first += kBlock) {
    const int64_t count = std::min(kBlock, elements - first);
    mark_elements(input, first, count, words);
    for_each_bit(words, 0, ceil_div<int64_t>(count, 64),
                 [&](int64_t i) { set_bit(mask, (first + i) % batch, (first + i) / batch); });
  }
}

int64_t count_bits(const uint64_t* words, int64_t count) {
  return with_isa([&](auto /*isa*/) {
    int64_t total = 0;
    for (int64_t i = 0; i < count; ++i) total += std::popcount(words[i]);
    return total;
  });
}

}  // namespace

void mark_elements(const Input& input, int64_t first, int64_t count, uint64_t* words) {
  with_isa([&](auto isa) {
    alignas(kCacheLine) uint8_t flags[kBlock];
    int64_t done = 0;
    if (input.dtype == DType::kBool) {
      const auto* bytes = static_cast<const uint8_t*>(input.data) + first;
      for (; done + 64 <= count; done += 64) words[done / 64] = nonzero_bytes(isa, bytes + done);
    }
    for (; done < count; done += kBlock) {
      const int64_t size = std::min(kBlock, count - done);
      std::fill_n(flags + (size - 1) / 64 * 64, 64, 0);
      visit_dtype(input.dtype, [&]<class T>(TypeTag<T>) {
        judge(static_cast<const T*>(input.data) + first + done, size, input.reading, flags);
      });
      for (int64_t i = 0; i < size; i += 64) words[(done + i) / 64] = nonzero_bytes(isa, flags + i);
    }
  });
}

ActiveMask find_active(const Input& input, const ActiveList& list, Resources& resources) {
  const VectorShape& shape = input.shape;
  ActiveMask mask{.words = ceil_div<int64_t>(shape.size, 64)};
  const int64_t all_words = mask.words * shape.batch;
  mask.bits = resources.take<uint64_t>(all_words);
  if (!is_sparse(input.reading)) {
    for (int64_t word = 0; word < all_words; ++word) {
      const int64_t left = shape.size - word % mask.words * 64;
      mask.bits[word] = left >= 64 ? ~uint64_t{0} : (uint64_t{1} << left) - 1;
    }
  } else if (list.count == 0 && !is_packed(input.reading) && shape.neuron_stride() == 1) {
    const int64_t bytes = shape.batch * shape.size * size_of(input.dtype);
    resources.for_ranges(shape.batch, bytes, 8 * kTaskElements, [&](int64_t begin, int64_t end) {
      for (int64_t vector = begin; vector < end; ++vector) {
        mark_elements(input, vector * shape.size, shape.size, mask.bits + vector * mask.words);
      }
    });
  } else {
    std::fill_n(mask.bits, all_words, 0);
    if (list.count != 0) {
      mark_listed(input, list, mask);
    } else if (is_packed(input.reading)) {
      mark_packed(input, mask);
    } else {
      mark_interleaved(input, mask);
    }
  }
  mask.total = count_bits(mask.bits, all_words);
  return mask;
}

void ActiveMask::split(int64_t vector, int64_t parts, int64_t* bounds) const {
  bounds[0] = 0;
  bounds[parts] = words;
  if (parts == 1) return;
  const uint64_t* own = of(vector);
  const int64_t count = count_bits(own, words);
  with_isa([&](auto /*isa*/) {
    int64_t word = 0;
    int64_t seen = 0;
    for (int64_t part = 1; part < parts; ++part) {
      while (seen < count * part / parts) seen += std::popcount(own[word++]);
      bounds[part] = word;
    }
  });
}

}  // namespace ranvier::cpu::detail

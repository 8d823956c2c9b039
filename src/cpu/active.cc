#include "ranvier/cpu/active.h"

#include <bit>
#include <cstring>

#include "cpu/simd.h"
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

template <class Tag>
void mark_floats(const float* floats, int64_t count, uint64_t* words) {
  using V = Simd<float, Tag>;
  typename V::Register some;
  for (; count >= 64; count -= 64, floats += 64) {
    uint64_t word = 0;
#pragma GCC unroll 16
    for (int64_t i = 0; i < 64; i += V::kWidth) {
      V::load(some, floats + i);
      word |= V::nonzero_floats(some) << i;
    }
    *words++ = word;
  }
  if (count == 0) return;
  uint64_t word = 0;
  for (int64_t i = 0; i < count; i += V::kWidth) {
    V::load(some, floats + i, std::min(V::kWidth, count - i));
    word |= V::nonzero_floats(some) << i;
  }
  *words = word;
}

template <class Tag>
void mark_stretch(Tag isa, const Input& input, int64_t first, int64_t count, uint64_t* words) {
  if (input.dtype == DType::kFloat32 && input.reading != Reading::kNonzero) {
    return mark_floats<Tag>(static_cast<const float*>(input.data) + first, count, words);
  }
  if (input.dtype == DType::kBool && count >= 64) {
    const auto* bytes = static_cast<const uint8_t*>(input.data) + first;
    for (int64_t i = 0; i < count / 64; ++i) words[i] = nonzero_bytes(isa, bytes + 64 * i);
    if (count % 64 != 0)
      words[count / 64] = nonzero_bytes(isa, bytes + count - 64) >> (-count & 63);
    return;
  }
  alignas(kCacheLine) uint8_t flags[kBlock];
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t size = std::min(kBlock, count - done);
    std::fill_n(flags + (size - 1) / 64 * 64, 64, 0);
    visit_dtype(input.dtype, [&]<class T>(TypeTag<T>) {
      judge(static_cast<const T*>(input.data) + first + done, size, input.reading, flags);
    });
    for (int64_t i = 0; i < size; i += 64) words[(done + i) / 64] = nonzero_bytes(isa, flags + i);
  }
}

/// Marks `stretches` of `count` elements that follow each other. Each starts a new word.
void mark_stretches(const Input& input, int64_t first, int64_t count, int64_t stretches,
                    uint64_t* words) {
  with_isa([&](auto isa) {
    for (int64_t i = 0; i < stretches; ++i) {
      mark_stretch(isa, input, first + i * count, count, words + i * ceil_div<int64_t>(count, 64));
    }
  });
}

/// Transposes a square of bits, by exchanging ever smaller corners.
void transpose(uint64_t (&square)[64]) {
  uint64_t low = 0xffffffff;
#pragma GCC unroll 6
  for (int half = 32; half > 0; half /= 2, low ^= low << half) {
    for (int first = 0; first < 64; first += 2 * half) {
      for (int i = first; i < first + half; ++i) {
        const uint64_t differences = (square[i] >> half ^ square[i + half]) & low;
        square[i] ^= differences << half;
        square[i + half] ^= differences;
      }
    }
  }
}

/// Turns one word of 64 vectors of a mask, or of those that are left.
void turn_square(const ActiveMask& from, const VectorShape& shape, int64_t word, int64_t to_word,
                 const ActiveMask& to) {
  const int64_t vectors = std::min<int64_t>(64, shape.batch - 64 * to_word);
  const int64_t neurons = std::min<int64_t>(64, shape.size - 64 * word);
  const uint64_t* source = from.of(64 * to_word) + word;
  uint64_t square[64] = {};
  if (from.total <= kBitsTurnedSingly * from.words * to.words) {
    for (int64_t i = 0; i < vectors; ++i) {
      for_each_bit(source + i * from.words, 0, 1,
                   [&](int64_t j) { square[j] |= uint64_t{1} << i; });
    }
  } else {
    for (int64_t i = 0; i < vectors; ++i) square[i] = source[i * from.words];
    transpose(square);
  }
  uint64_t* target = to.bits + 64 * word * to.words + to_word;
  for (int64_t j = 0, stride = to.words; j < neurons; ++j) target[j * stride] = square[j];
}

}  // namespace

void mark_elements(const Input& input, int64_t first, int64_t count, uint64_t* words) {
  mark_stretches(input, first, count, 1, words);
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
      mark_stretches(input, begin * shape.size, shape.size, end - begin,
                     mask.bits + begin * mask.words);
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

ActiveMask find_active_vectors(const Input& input, Resources& resources) {
  const VectorShape& shape = input.shape;
  if (shape.batch_axis == BatchAxis::kLast && !is_packed(input.reading) && shape.batch > 4) {
    return find_active({input.data, input.dtype, {shape.batch, shape.size}, input.reading}, {},
                       resources);
  }
  const ActiveMask mask = find_active(input, {}, resources);
  ActiveMask turned{.words = ceil_div<int64_t>(shape.batch, 64), .total = mask.total};
  turned.bits = resources.take<uint64_t>(turned.words * shape.size);
  const auto turn = [&](int64_t begin, int64_t end) {
    with_isa([&](auto /*isa*/) {
      for (int64_t word = begin; word < end; ++word) {
        for (int64_t i = 0; i < turned.words; ++i) turn_square(mask, shape, word, i, turned);
      }
    });
  };
  resources.for_ranges(mask.words, turned.words * shape.size, kTaskEntries, turn);
  return turned;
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

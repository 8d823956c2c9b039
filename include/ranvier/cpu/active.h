// The search for active elements. Every sparse reading becomes one bit mask per vector.
#pragma once

#include <bit>

#include "ranvier/core/connectivity.h"
#include "ranvier/core/vectors.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ranvier::cpu::detail {

/// Bit i says whether byte i of 64 is non-zero.
inline uint64_t nonzero_bytes(IsaTag<Isa::kBaseline> /*isa*/, const uint8_t* bytes) {
  uint64_t zeros = 0;
#ifdef __x86_64__
  for (int i = 0; i < 64; i += 16) {
    const __m128i block = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i));
    zeros |= static_cast<uint64_t>(_mm_movemask_epi8(_mm_cmpeq_epi8(block, __m128i{}))) << i;
  }
#else
  for (int i = 0; i < 64; ++i) zeros |= static_cast<uint64_t>(bytes[i] == 0) << i;
#endif
  return ~zeros;
}

#ifdef __x86_64__
[[RANVIER_TARGET_AVX2]] inline uint64_t nonzero_bytes(IsaTag<Isa::kAvx2> /*isa*/,
                                                      const uint8_t* bytes) {
  uint64_t zeros = 0;
  for (int i = 0; i < 64; i += 32) {
    const __m256i block = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + i));
    const auto half =
        static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_cmpeq_epi8(block, __m256i{})));
    zeros |= static_cast<uint64_t>(half) << i;
  }
  return ~zeros;
}

[[RANVIER_TARGET_AVX512]] inline uint64_t nonzero_bytes(IsaTag<Isa::kAvx512> /*isa*/,
                                                        const uint8_t* bytes) {
  const __m512i block = _mm512_loadu_si512(bytes);
  return _mm512_test_epi8_mask(block, block);
}
#endif

/// Sets bit i of `words` if element `first + i` of an unpacked array is active, for i below
/// `count`. The rest of the last word is cleared.
void mark_elements(const Input& input, int64_t first, int64_t count, uint64_t* words);

/// Calls `visit(i)` for each set bit, in rising order.
template <class Visit>
void for_each_bit(const uint64_t* words, int64_t begin_word, int64_t end_word, const Visit& visit) {
  for (int64_t word = begin_word; word < end_word; ++word) {
    for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1) {
      visit(word * 64 + std::countr_zero(bits));
    }
  }
}

/// The rows that a push should look at, if the caller knows them. See `Product::active_rows`.
struct ActiveList {
  const int32_t* ids = nullptr;
  int64_t count = 0;
};

/// Which neurons are active in each vector.
struct ActiveMask {
  uint64_t* bits = nullptr;
  int64_t words = 0;  ///< Per vector.
  int64_t total = 0;  ///< Set bits in all vectors.

  static size_t scratch_bytes(const VectorShape& shape) {
    return bytes_for<uint64_t>(ceil_div<int64_t>(shape.size, 64) * shape.batch);
  }

  const uint64_t* of(int64_t vector) const { return bits + vector * words; }

  /// Cuts a vector's words into `parts` ranges with about equally many bits: `parts + 1` bounds.
  void split(int64_t vector, int64_t parts, int64_t* bounds) const;
};

/// Values read so that those that are not zero are active.
inline Input as_events(Input input) {
  if (input.reading == Reading::kValues) input.reading = Reading::kEvents;
  return input;
}

/// Under `Reading::kValues`, every element is active.
ActiveMask find_active(const Input& input, const ActiveList& list, Resources& resources);

/// The same turned round: for each neuron, the vectors in which it is active.
ActiveMask find_active_vectors(const Input& input, Resources& resources);

inline size_t active_vectors_bytes(const VectorShape& shape) {
  return ActiveMask::scratch_bytes(shape) + ActiveMask::scratch_bytes({shape.batch, shape.size});
}

}  // namespace ranvier::cpu::detail

// One vector register of an instruction set, for kernels that keep many sums in registers.
#pragma once

#include <cstring>
#include <utility>

#include "ranvier/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ranvier::cpu::detail {

/// What the compiler's vector types cannot say. Registers go by reference: see `with_isa`.
template <class Tag>
struct Instructions {
  template <class Register>
  static void multiply_add(Register& sum, const Register& a, const Register& b) {
    sum += a * b;
  }

  template <class Register, class T>
  static void repeat(Register& to, T value) {
    to = value - Register{};
  }

  /// Keeps a loaded value in its register, where the compiler would load it again for each use.
  template <class Register>
  static void hold(Register& /*value*/) {}

  /// Reads `bytes`, at least one element and no more, and clears the rest.
  template <class Register, class T>
  static void load_first(Register& to, const T* from, int bytes) {
    Register loaded{from[0]};
    constexpr int kSize = sizeof(T);
#pragma GCC unroll 4
    for (int i = 1; i < 16 / kSize; ++i) {
      if (i * kSize < bytes) loaded[i] = from[i];
    }
    to = loaded;
  }

  /// Bit i says whether float i is anything but +0 or -0.
  template <class Register>
  static uint64_t nonzero_floats(const Register& floats) {
    using Words = uint32_t __attribute__((vector_size(16)));
    const auto is_set = reinterpret_cast<Words>(floats) << 1 != 0;
#ifdef __x86_64__
    return _mm_movemask_ps(reinterpret_cast<__m128>(is_set));
#else
    return (is_set[0] & 1) | (is_set[1] & 2) | (is_set[2] & 4) | (is_set[3] & 8);
#endif
  }
};

#ifdef __x86_64__
template <>
struct Instructions<IsaTag<Isa::kAvx2>> {
  template <class Register>
  [[RANVIER_TARGET_AVX2]] static void multiply_add(Register& sum, const Register& a,
                                                   const Register& b) {
    if constexpr (sizeof(sum[0]) == 4) {
      sum = _mm256_fmadd_ps(a, b, sum);
    } else {
      sum = _mm256_fmadd_pd(a, b, sum);
    }
  }

  [[RANVIER_TARGET_AVX2]] static void repeat(auto& to, float value) { to = _mm256_set1_ps(value); }
  [[RANVIER_TARGET_AVX2]] static void repeat(auto& to, double value) { to = _mm256_set1_pd(value); }

  template <class Register>
  [[RANVIER_TARGET_AVX2]] static void hold(Register& value) {
    asm("" : "+v"(value));
  }

  template <class Register>
  [[RANVIER_TARGET_AVX2]] static void load_first(Register& to, const void* from, int bytes) {
    const __m256i starts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes), starts);
    to = reinterpret_cast<Register>(_mm256_maskload_ps(static_cast<const float*>(from), mask));
  }

  template <class Register>
  [[RANVIER_TARGET_AVX2]] static uint64_t nonzero_floats(const Register& floats) {
    const auto words = reinterpret_cast<__m256i>(floats);
    const __m256i is_zero = _mm256_cmpeq_epi32(_mm256_add_epi32(words, words), __m256i{});
    return _mm256_movemask_ps(reinterpret_cast<__m256>(is_zero)) ^ 0xff;
  }
};

template <>
struct Instructions<IsaTag<Isa::kAvx512>> {
  template <class Register>
  [[RANVIER_TARGET_AVX512]] static void multiply_add(Register& sum, const Register& a,
                                                     const Register& b) {
    if constexpr (sizeof(sum[0]) == 4) {
      sum = _mm512_fmadd_ps(a, b, sum);
    } else {
      sum = _mm512_fmadd_pd(a, b, sum);
    }
  }

  [[RANVIER_TARGET_AVX512]] static void repeat(auto& to, float value) {
    to = _mm512_set1_ps(value);
  }
  [[RANVIER_TARGET_AVX512]] static void repeat(auto& to, double value) {
    to = _mm512_set1_pd(value);
  }

  template <class Register>
  [[RANVIER_TARGET_AVX512]] static void hold(Register& value) {
    asm("" : "+v"(value));
  }

  template <class Register>
  [[RANVIER_TARGET_AVX512]] static void load_first(Register& to, const void* from, int bytes) {
    const auto mask = static_cast<__mmask16>((1U << (bytes / 4)) - 1);
    to = reinterpret_cast<Register>(_mm512_maskz_loadu_ps(mask, from));
  }

  template <class Register>
  [[RANVIER_TARGET_AVX512]] static void store_first(void* to, const Register& from, int bytes) {
    const auto mask = static_cast<__mmask16>((1U << (bytes / 4)) - 1);
    _mm512_mask_storeu_ps(to, mask, reinterpret_cast<__m512>(from));
  }

  template <class Register>
  [[RANVIER_TARGET_AVX512]] static uint64_t nonzero_floats(const Register& floats) {
    return _mm512_test_epi32_mask(reinterpret_cast<__m512i>(floats), _mm512_set1_epi32(INT32_MAX));
  }
};
#endif

template <class T, class Tag>
struct Simd : Instructions<Tag> {
  using Element = T;
  static constexpr int kBytes = Tag::kVectorBytes;
  static constexpr int64_t kWidth = kBytes / sizeof(T);
  static constexpr int kQuarter = 16 / sizeof(T);  ///< Elements in 16 bytes.

  // NOLINTBEGIN(modernize-use-using): GCC drops the attributes from a dependent alias.
  typedef T Register __attribute__((vector_size(kBytes)));
  typedef T InMemory __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));
  typedef T Narrow __attribute__((vector_size(16)));
  // NOLINTEND(modernize-use-using)

  static void load(Register& to, const T* from) { to = *reinterpret_cast<const InMemory*>(from); }
  static void store(T* to, const Register& from) { *reinterpret_cast<InMemory*>(to) = from; }

  /// The first `count` elements; the others become 0.
  static void load(Register& to, const T* from, int64_t count) {
    Instructions<Tag>::load_first(to, from, static_cast<int>(count * sizeof(T)));
  }

  static void store(T* to, const Register& from, int64_t count) {
    if constexpr (kBytes == 64) {
      Instructions<Tag>::store_first(to, from, static_cast<int>(count * sizeof(T)));
    } else {
      // In pieces, since AVX2's masked store takes some 40 operations on AMD processors.
      T all[kWidth];
      store(all, from);
      int64_t done = 0;
#pragma GCC unroll 4
      for (int64_t piece = kWidth; piece > 0; piece /= 2) {
        if ((count & piece) == 0) continue;
        std::memcpy(to + done, all + done, piece * sizeof(T));
        done += piece;
      }
    }
  }

  /// The totals of four registers. All four add their elements in the same order.
  static void totals(const Register (&sums)[4], T (&to)[4]) {
    Register first;
    Register second;
    add_neighbours(first, sums[0], sums[1]);
    add_neighbours(second, sums[2], sums[3]);
    if constexpr (kQuarter == 4) {
      add_neighbours(first, first, second);
    } else {
      fold(second, to + 2);
    }
    fold(first, to);
  }

  /// Stores four elements, or adds them to those that are there.
  static void store_four(T* to, const T (&four)[4], bool adds) {
    for (int i = 0; i < 4; i += kQuarter) {
      Narrow sum;
      std::memcpy(&sum, four + i, 16);
      if (adds) {
        Narrow old;
        std::memcpy(&old, to + i, 16);
        sum += old;
      }
      std::memcpy(to + i, &sum, 16);
    }
  }

 private:
  /// In each 16 bytes: the sums of neighbouring elements of `a`, then those of `b`.
  static void add_neighbours(Register& to, const Register& a, const Register& b) {
    [&]<size_t... kLane>(std::index_sequence<kLane...>) {
      to = __builtin_shufflevector(a, b, even_source(kLane)...) +
           __builtin_shufflevector(a, b, (even_source(kLane) + 1)...);
    }(std::make_index_sequence<kWidth>{});
  }

  static constexpr int even_source(int lane) {
    const int twice = lane % kQuarter * 2;
    return lane / kQuarter * kQuarter + twice % kQuarter + twice / kQuarter * kWidth;
  }

  /// Adds up the pieces of 16 bytes.
  static void fold(const Register& pieces, T* to) {
    Narrow total;
    [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      total = __builtin_shufflevector(pieces, pieces, kLane...);
      if constexpr (kBytes > 16) {
        total += __builtin_shufflevector(pieces, pieces, (kLane + kQuarter)...);
      }
      if constexpr (kBytes > 32) {
        total += __builtin_shufflevector(pieces, pieces, (kLane + 2 * kQuarter)...) +
                 __builtin_shufflevector(pieces, pieces, (kLane + 3 * kQuarter)...);
      }
    }(std::make_integer_sequence<int, kQuarter>{});
    std::memcpy(to, &total, 16);
  }
};

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

/// Calls `visit(Constant<count>)`, for a count from 1 to kMost.
template <int kMost, class Visit>
void with_constant(int64_t count, const Visit& visit) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, visit);
  }
  visit(Constant<kMost>{});
}

}  // namespace ranvier::cpu::detail

// Random words in vector registers: a `Word` for the templates of core/random.h, on AVX2 and
// AVX-512.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>

#include <bit>
#include <cstring>

#include "ranvier/core/random.h"
#include "ranvier/cpu/isa.h"

namespace ranvier::cpu {

inline __m128i quarter_of(const RandomBlock& block) {
  return __m128i(__v4su{block.word[0], block.word[1], block.word[2], block.word[3]});
}

/// What the compiler's vector operators cannot say. Each function updates its first argument.
template <Isa kIsa>
struct LaneOps;

template <>
struct LaneOps<Isa::kAvx2> {
  using Register [[gnu::vector_size(32)]] = uint32_t;
  using Signed [[gnu::vector_size(32)]] = int32_t;
  using Floats [[gnu::vector_size(32)]] = float;

  [[RANVIER_TARGET_AVX2]] static void fill(Register& a, uint32_t value) { a = Register{} + value; }

  [[RANVIER_TARGET_AVX2]] static void repeat(Register& a, const RandomBlock& block) {
    a = Register(_mm256_broadcastsi128_si256(quarter_of(block)));
  }

  [[RANVIER_TARGET_AVX2]] static void mul_high(Register& a, const Register& b) {
    const __m256i even = _mm256_mul_epu32(__m256i(a), __m256i(b));
    const __m256i odd = _mm256_mul_epu32(_mm256_shuffle_epi32(__m256i(a), 0xf5),
                                         _mm256_shuffle_epi32(__m256i(b), 0xf5));
    a = Register(_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xaa));
  }

  /// Reads a float's exponent. Clearing each bit that follows a set one stops it rounding up.
  [[RANVIER_TARGET_AVX2]] static void leading_zeros(Register& a) {
    const Floats half = __builtin_convertvector(Signed((a >> 1) & ~(a >> 2)), Floats) + 0.5F;
    a = 157 - (Register(half) >> 23);
  }

  [[RANVIER_TARGET_AVX2]] static void lesser(Register& a, const Register& b) { a = a < b ? a : b; }

  [[RANVIER_TARGET_AVX2]] static void philox_round(Register& blocks, const Register& factors,
                                                   const Register& key) {
    const __m256i products = _mm256_mul_epu32(__m256i(blocks), __m256i(factors));
    blocks = Register(_mm256_shuffle_epi32(products, 0x1b)) ^
             (Register(_mm256_srli_epi64(__m256i(blocks), 32)) ^ key);
  }

  [[RANVIER_TARGET_AVX2]] static void running_sum(Register& a) {
    a += Register(_mm256_slli_epi64(__m256i(a), 32));
    a += __builtin_shufflevector(a, Register{}, 8, 8, 1, 1, 8, 8, 5, 5);
    a += __builtin_shufflevector(a, Register{}, 8, 8, 8, 8, 3, 3, 3, 3);
  }

  [[RANVIER_TARGET_AVX2]] static void look_up(Register& index, const Register& table) {
    index = Register(_mm256_permutevar8x32_epi32(__m256i(table), __m256i(index)));
  }

  [[RANVIER_TARGET_AVX2]] static uint64_t at_least(const Register& a, uint32_t bound) {
    return static_cast<uint32_t>(_mm256_movemask_ps(__m256(a >= bound)));
  }
};

/// The masked intrinsics take no undefined operand, about which GCC 12 would warn.
template <>
struct LaneOps<Isa::kAvx512> {
  using Register [[gnu::vector_size(64)]] = uint32_t;
  using Signed [[gnu::vector_size(64)]] = int32_t;
  using Floats [[gnu::vector_size(64)]] = float;

  [[RANVIER_TARGET_AVX512]] static void fill(Register& a, uint32_t value) {
    a = Register{} + value;
  }

  [[RANVIER_TARGET_AVX512]] static void repeat(Register& a, const RandomBlock& block) {
    a = Register(_mm512_maskz_broadcast_i32x4(0xffff, quarter_of(block)));
  }

  [[RANVIER_TARGET_AVX512]] static void mul_high(Register& a, const Register& b) {
    const __m512i even = _mm512_maskz_mul_epu32(0xff, __m512i(a), __m512i(b));
    const __m512i odd = _mm512_maskz_mul_epu32(0xff, _mm512_maskz_srli_epi64(0xff, __m512i(a), 32),
                                               _mm512_maskz_srli_epi64(0xff, __m512i(b), 32));
    a = Register(_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB));
  }

  [[RANVIER_TARGET_AVX512]] static void leading_zeros(Register& a) {
    a = Register(_mm512_lzcnt_epi32(__m512i(a)));
  }

  [[RANVIER_TARGET_AVX512]] static void lesser(Register& a, const Register& b) {
    a = a < b ? a : b;
  }

  [[RANVIER_TARGET_AVX512]] static void philox_round(Register& blocks, const Register& factors,
                                                     const Register& key) {
    const __m512i products = _mm512_maskz_mul_epu32(0xff, __m512i(blocks), __m512i(factors));
    blocks = Register(_mm512_ternarylogic_epi32(
        _mm512_maskz_shuffle_epi32(0xffff, products, _MM_PERM_ABCD),
        _mm512_maskz_srli_epi64(0xff, __m512i(blocks), 32), __m512i(key), 0x96));
  }

  [[RANVIER_TARGET_AVX512]] static void running_sum(Register& a) {
    a += Register(_mm512_maskz_alignr_epi32(0xffff, __m512i(a), __m512i{}, 15));
    a += Register(_mm512_maskz_alignr_epi32(0xffff, __m512i(a), __m512i{}, 14));
    a += Register(_mm512_maskz_alignr_epi32(0xffff, __m512i(a), __m512i{}, 12));
    a += Register(_mm512_maskz_alignr_epi32(0xffff, __m512i(a), __m512i{}, 8));
  }

  [[RANVIER_TARGET_AVX512]] static void look_up(Register& index, const Register& table) {
    index = Register(_mm512_maskz_permutexvar_epi32(0xffff, __m512i(index), __m512i(table)));
  }

  [[RANVIER_TARGET_AVX512]] static uint64_t at_least(const Register& a, uint32_t bound) {
    return _mm512_cmpge_epu32_mask(__m512i(a), __m512i(Register{} + bound));
  }
};

#ifdef __clang__
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// Four registers that move in step, so that their long chains of multiplications overlap. Being
/// larger than a register, this is passed in memory whatever the instruction set.
template <Isa kIsa>
struct alignas(64) Lanes {
  using Ops = LaneOps<kIsa>;
  using Register = typename Ops::Register;
  static constexpr int kWidth = sizeof(Register) / sizeof(uint32_t);
  static constexpr int kCount = 4 * kWidth;

  Register part[4];

  explicit Lanes(uint32_t value) {
    each([&](int i) { Ops::fill(part[i], value); });
  }

  /// Calls `body(i)` for each register, without a loop that would keep them in memory.
  template <class Body>
  static void each(const Body& body) {
    body(0);
    body(1);
    body(2);
    body(3);
  }

  /// A copy, with `update(register, i)` applied to each of its registers.
  template <class Update>
  Lanes with(const Update& update) const {
    Lanes result(0);
    each([&](int i) {
      result.part[i] = part[i];
      update(result.part[i], i);
    });
    return result;
  }

  Lanes operator+(const Lanes& b) const {
    return with([&](Register& a, int i) { a += b.part[i]; });
  }
  Lanes operator-(const Lanes& b) const {
    return with([&](Register& a, int i) { a -= b.part[i]; });
  }
  Lanes operator|(const Lanes& b) const {
    return with([&](Register& a, int i) { a |= b.part[i]; });
  }
  Lanes operator<<(const Lanes& b) const {
    return with([&](Register& a, int i) { a <<= b.part[i]; });
  }
  Lanes operator<<(uint32_t bits) const {
    return with([&](Register& a, int) { a <<= bits; });
  }
  Lanes operator>>(uint32_t bits) const {
    return with([&](Register& a, int) { a >>= bits; });
  }
  friend Lanes mul_high(const Lanes& x, const Lanes& y) {
    return x.with([&](Register& a, int i) { Ops::mul_high(a, y.part[i]); });
  }
  friend Lanes lesser(const Lanes& x, const Lanes& y) {
    return x.with([&](Register& a, int i) { Ops::lesser(a, y.part[i]); });
  }
  friend Lanes leading_zeros(const Lanes& x) {
    return x.with([](Register& a, int) { Ops::leading_zeros(a); });
  }

  /// The words of `philox`, for `counter` and for the counters whose first word follows its own.
  static Lanes random(Seed seed, const RandomBlock& counter) {
    Register factors{}, key{}, bump{}, first{}, stride{};
    Ops::repeat(factors, {{kPhiloxFactor0, 0, kPhiloxFactor1, 0}});
    Ops::repeat(key, {{seed.low, 0, seed.high, 0}});
    Ops::repeat(bump, {{kPhiloxBump0, 0, kPhiloxBump1, 0}});
    Ops::repeat(first, counter);
    Ops::repeat(stride, {{kWidth / 4, 0, 0, 0}});
    constexpr uint32_t kOffsets[16] = {0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0};
    Register offsets;
    std::memcpy(&offsets, kOffsets, sizeof(offsets));
    Lanes blocks =
        Lanes(0).with([&](Register& a, uint32_t i) { a = first + offsets + stride * i; });
    for (int round = 0; round < kPhiloxRounds; ++round) {
      each([&](int i) { Ops::philox_round(blocks.part[i], factors, key); });
      key += bump;
    }
    return blocks;
  }

  /// Each lane plus all before it, plus `start`.
  Lanes running_sum(uint32_t start) const {
    Register carry;
    Ops::fill(carry, start);
    return with([&](Register& a, int) {
      Ops::running_sum(a);
      Register total = Register{} + (kWidth - 1);
      Ops::look_up(total, a);
      a += carry;
      carry += total;
    });
  }

  /// `table[lane % kWidth]` for each lane.
  Lanes look_up(const uint32_t* table) const {
    Register entries;
    std::memcpy(&entries, table, sizeof(entries));
    return with([&](Register& a, int) { Ops::look_up(a, entries); });
  }

  /// A bit for each lane that is at least `bound`.
  uint64_t at_least(uint32_t bound) const {
    uint64_t mask = 0;
    each([&](int i) { mask |= Ops::at_least(part[i], bound) << (i * kWidth); });
    return mask;
  }

  /// The bits of the floats lane * unit. Lanes must be below 2^24.
  Lanes as_floats(float unit) const {
    return with([&](Register& a, int) {
      a = Register(__builtin_convertvector(typename Ops::Signed(a), typename Ops::Floats) * unit);
    });
  }

  void store(void* memory) const {
    each([&](int i) {
      std::memcpy(static_cast<char*>(memory) + i * sizeof(Register), &part[i], sizeof(Register));
    });
  }
};

#ifdef __clang__
#pragma clang attribute pop
#endif

}  // namespace ranvier::cpu
#endif

// Counter-based random numbers: every number is a pure function of a seed and a position, so any
// thread or device can draw any of them, in any order.
//
// All arithmetic is on 32-bit integers, and gives the same bits everywhere. Users store seeds, so
// no result here may ever change; docs/generated.md is the specification.
//
// A `Word` is uint32_t, or a vector of them with the same operators and functions.
#pragma once

#include "ranvier/core/portability.h"

namespace ranvier {

/// The upper half of the 64-bit product.
RANVIER_HOST_DEVICE uint32_t mul_high(uint32_t a, uint32_t b) {
  return static_cast<uint32_t>((static_cast<uint64_t>(a) * b) >> 32);
}

/// `word` must not be 0.
RANVIER_HOST_DEVICE uint32_t leading_zeros(uint32_t word) {
#ifdef __CUDA_ARCH__
  return static_cast<uint32_t>(__clz(static_cast<int>(word)));
#else
  return static_cast<uint32_t>(__builtin_clz(word));
#endif
}

RANVIER_HOST_DEVICE uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }

struct Seed {
  uint32_t low;
  uint32_t high;
};

/// Four words: a counter, or the random words that it stands for.
struct RandomBlock {
  uint32_t word[4];
};

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxFactor0 = 0xD2511F53U;
inline constexpr uint32_t kPhiloxFactor1 = 0xCD9E8D57U;
inline constexpr uint32_t kPhiloxBump0 = 0x9E3779B9U;
inline constexpr uint32_t kPhiloxBump1 = 0xBB67AE85U;

/// Philox4x32-10, keyed by `seed`.
RANVIER_HOST_DEVICE RandomBlock philox(Seed seed, RandomBlock counter) {
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = static_cast<uint64_t>(counter.word[0]) * kPhiloxFactor0;
    const uint64_t second = static_cast<uint64_t>(counter.word[2]) * kPhiloxFactor1;
    counter = {{static_cast<uint32_t>(second >> 32) ^ counter.word[1] ^ seed.low,
                static_cast<uint32_t>(second),
                static_cast<uint32_t>(first >> 32) ^ counter.word[3] ^ seed.high,
                static_cast<uint32_t>(first)}};
    seed = {seed.low + kPhiloxBump0, seed.high + kPhiloxBump1};
  }
  return counter;
}

namespace detail {

/// A non-zero word as 2^(31 - octave) (1 + fraction / 2^32).
template <class Word>
struct Octave {
  Word octave;
  Word fraction;
};

template <class Word>
RANVIER_HOST_DEVICE Octave<Word> split_octave(const Word& word) {
  const Word octave = leading_zeros(word);
  return {octave, (word << octave) << 1};
}

/// c(0) - t (c(1) - t (c(2) - ...)), with t = fraction / 2^32. For the polynomials below, which
/// interpolate at Chebyshev-Lobatto points, no partial result is negative.
template <int kTerms, class Word, class Coefficient>
RANVIER_HOST_DEVICE Word alternating_sum(const Word& fraction, const Coefficient& coefficient) {
  Word sum = coefficient(kTerms - 1);
  for (int term = kTerms - 2; term >= 0; --term) sum = coefficient(term) - mul_high(sum, fraction);
  return sum;
}

inline constexpr int kNormalTerms = 6;

/// The normal quantile of a two-sided tail in `octave`, in units of 2^-29.
RANVIER_HOST_DEVICE uint32_t normal_coefficient(uint32_t octave, int term) {
  static constexpr uint32_t kTable[32][kNormalTerms] = {
      {362113927, 422263428, 110247623, 73246244, 30722098, 7573972},
      {617589121, 325906943, 112150754, 63691767, 28419299, 6446536},
      {823624696, 272746897, 104771942, 58343271, 26231599, 5948948},
      {1000046556, 238291997, 97097132, 54079285, 24390123, 5537835},
      {1156352671, 213798963, 90368800, 50526108, 22842131, 5191974},
      {1297917114, 195309204, 84636661, 47521563, 21527356, 4897693},
      {1428112848, 180749200, 79750831, 44950939, 20398029, 4644455},
      {1549213447, 168919136, 75552397, 42727123, 19417457, 4424194},
      {1662833675, 159072445, 71908892, 40783476, 18557532, 4230731},
      {1770167199, 150718082, 68716025, 39068764, 17796595, 4059297},
      {1872124761, 143518611, 65892696, 37543263, 17117793, 3906176},
      {1969419289, 137233773, 63375665, 36175854, 16507874, 3768440},
      {2062620831, 131687406, 61115205, 34941880, 15956294, 3643755},
      {2152193399, 126747115, 59071804, 33821590, 15454573, 3530239},
      {2238520485, 122311284, 57213731, 32798990, 14995819, 3426362},
      {2321923230, 118300489, 55515230, 31860993, 14574372, 3330864},
      {2402673653, 114651658, 53955186, 30996796, 14185544, 3242700},
      {2481004502, 111314005, 52516126, 30197393, 13825417, 3160996},
      {2557116709, 108246128, 51183465, 29455222, 13490691, 3085013},
      {2631185124, 105413897, 49944927, 28763883, 13178564, 3014126},
      {2703362995, 102788904, 48790106, 28117920, 12886644, 2947798},
      {2773785507, 100347282, 47710115, 27512651, 12612875, 2885568},
      {2842572611, 98068826, 46697320, 26944038, 12355477, 2827037},
      {2909831310, 95936294, 45745124, 26408575, 12112904, 2771858},
      {2975657527, 93934880, 44847790, 25903203, 11883803, 2719726},
      {3040137634, 92051789, 44000308, 25425239, 11666987, 2670375},
      {3103349732, 90275897, 43198279, 24972322, 11461410, 2623568},
      {3165364707, 88597485, 42437826, 24542363, 11266144, 2579097},
      {3226247129, 87008018, 41715514, 24133507, 11080364, 2536776},
      {3286056009, 85499966, 41028290, 23744100, 10903334, 2496439},
      {3344845442, 84066659, 40373430, 23372663, 10734396, 2457937},
      {3402665160, 82702165, 39748494, 23017868, 10572957, 2421136},
  };
  return kTable[octave][term];
}

/// The size of a normal draw, in units of 2^-21; odd. `coefficient(octave, term)` reads the table.
template <class Word, class Coefficient>
RANVIER_HOST_DEVICE Word normal_size(const Word& word, const Coefficient& coefficient) {
  const Octave<Word> tail = split_octave<Word>((word << 1) | Word(1));
  const Word size = alternating_sum<kNormalTerms>(
      tail.fraction, [&](int term) { return coefficient(tail.octave, term); });
  return (size >> 8) | Word(1);
}

}  // namespace detail

/// -log2(word / 2^32) in units of 2^-27, within 1e-7. `word` must not be 0.
template <class Word>
RANVIER_HOST_DEVICE Word minus_log2(const Word& word) {
  const detail::Octave<Word> split = detail::split_octave(word);
  const Word rest = detail::alternating_sum<9>(split.fraction, [](int term) {
    // 1 - log2(1 + t), in units of 2^-31.
    constexpr uint32_t kCoefficients[] = {2147483647, 3098156058, 1548733343, 1028078062, 745502518,
                                          517328288,  291481403,  108696765,  19058266};
    return Word(kCoefficients[term]);
  });
  return (split.octave << 27) + (rest >> 4);
}

inline constexpr float kUniformUnit = 0x1p-24F;
inline constexpr float kNormalUnit = 0x1p-21F;

/// Uniform on [0, 1), from a random word. The conversion is exact.
RANVIER_HOST_DEVICE float uniform_draw(uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word >> 8)) * kUniformUnit;
}

/// Standard normal, from a random word: its quantile within 1e-5, never 0, and below 6.34 in size.
/// The conversion is exact.
RANVIER_HOST_DEVICE float normal_draw(uint32_t word) {
  const auto size = static_cast<int32_t>(detail::normal_size(
      word, [](uint32_t octave, int term) { return detail::normal_coefficient(octave, term); }));
  return static_cast<float>((word >> 31) != 0 ? -size : size) * kNormalUnit;
}

}  // namespace ranvier

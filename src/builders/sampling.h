// Uniform samples of integers, with and without replacement.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "ranvier/core/random.h"

namespace ranvier {

/// The words of the Philox counters (n mod 2^32, n div 2^32, row, stream), for n = 0, 1, ...
class WordStream {
 public:
  WordStream(Seed seed, uint32_t row, uint32_t stream) : seed_(seed), row_(row), stream_(stream) {}

  /// Exactly uniform below `bound`, which is positive: words that would bias it are skipped.
  uint32_t below(uint32_t bound) {
    while (true) {
      const uint64_t product = uint64_t{next()} * bound;
      const auto low = static_cast<uint32_t>(product);
      if (low >= bound || low >= (0U - bound) % bound) return static_cast<uint32_t>(product >> 32);
    }
  }

 private:
  uint32_t next() {
    if (used_ % 4 == 0) {
      const uint64_t n = used_ / 4;
      block_ = philox(seed_,
                      {{static_cast<uint32_t>(n), static_cast<uint32_t>(n >> 32), row_, stream_}});
    }
    return block_.word[used_++ % 4];
  }

  Seed seed_;
  uint32_t row_;
  uint32_t stream_;
  uint64_t used_ = 0;
  RandomBlock block_{};
};

/// Fills rows with ascending samples, in time linear in their length. It keeps its working memory
/// from one row to the next.
class Sampler {
 public:
  void with_repeats(WordStream& words, uint32_t bound, std::span<int32_t> sample) {
    top_up(words, bound, sample, 0);
  }

  /// The first distinct values that `words` gives; or, for a sample of more than half of all
  /// values, those that remain when the others are chosen in that way.
  void distinct(WordStream& words, uint32_t bound, std::span<int32_t> sample) {
    if (sample.size() > bound / 128) return mark(words, bound, sample);
    for (size_t have = 0; have < sample.size();) {
      top_up(words, bound, sample, have);
      have = std::unique(sample.begin(), sample.end()) - sample.begin();
    }
  }

 private:
  /// Draws all but the first `have` values, and sorts the whole. Uniform values leave one or two in
  /// each bucket, so little remains for the insertion sort.
  void top_up(WordStream& words, uint32_t bound, std::span<int32_t> sample, size_t have) {
    if (sample.empty()) return;
    for (int32_t& value : sample.subspan(have)) value = static_cast<int32_t>(words.below(bound));
    const auto shift = std::bit_width(bound / sample.size() / 2);
    unsorted_.assign(sample.begin(), sample.end());
    counts_.assign((bound >> shift) + 2, 0);
    for (const int32_t value : unsorted_) ++counts_[(static_cast<size_t>(value) >> shift) + 1];
    std::partial_sum(counts_.begin(), counts_.end(), counts_.begin());
    for (const int32_t value : unsorted_) sample[counts_[value >> shift]++] = value;
    for (size_t i = 1; i < sample.size(); ++i) {
      for (size_t j = i; j > 0 && sample[j - 1] > sample[j]; --j) {
        std::swap(sample[j - 1], sample[j]);
      }
    }
  }

  /// Draws into a bit per value, for samples dense enough to repay reading them all.
  void mark(WordStream& words, uint32_t bound, std::span<int32_t> sample) {
    const bool complement = sample.size() > bound / 2;
    marks_.assign(bound / 64 + 1, 0);
    for (size_t missing = complement ? bound - sample.size() : sample.size(); missing > 0;) {
      const uint32_t value = words.below(bound);
      missing -= (~marks_[value / 64] >> (value % 64)) & 1U;
      marks_[value / 64] |= uint64_t{1} << (value % 64);
    }
    size_t have = 0;
    for (size_t i = 0; have < sample.size(); ++i) {
      uint64_t bits = complement ? ~marks_[i] : marks_[i];
      for (; bits != 0 && have < sample.size(); bits &= bits - 1) {
        sample[have++] = static_cast<int32_t>(64 * i + std::countr_zero(bits));
      }
    }
  }

  std::vector<int32_t> unsorted_;
  std::vector<size_t> counts_;
  std::vector<uint64_t> marks_;
};

}  // namespace ranvier

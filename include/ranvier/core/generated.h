// Generated connectivity: a random matrix that is drawn as it is read, and never stored. Each entry
// is present with one probability, independently of the others.
//
// A row is cut into chunks, each wide enough to hold 256 to 512 entries on average. Within a chunk,
// entry k lies a geometrically distributed step past entry k - 1, and the first step starts from
// the column before the chunk. Step k is a function of (seed, probability, row, chunk, k), and
// steps come four to a block. A thread can therefore walk a chunk, and a warp or a vector register
// can draw many steps at once and take their running sum. The chunk ends at the first step that
// leaves it. The shape only crops the matrix.
//
// This is a stored format: no result here may ever change. docs/generated.md specifies it.
#pragma once

#include "ranvier/core/connectivity.h"
#include "ranvier/core/random.h"

namespace ranvier {

/// The random number u that comes with each entry, whose weight is then a + b u.
enum class Draw : uint8_t { kNone, kUniform, kNormal };

/// The last word of a Philox counter (block, chunk, row, stream).
enum class GeneratedStream : uint8_t { kGaps, kFineBits, kExtraBits, kDraws };

/// Whether these are the bits of a float32 from 0 to 1.
RANVIER_HOST_DEVICE bool is_probability(uint32_t bits) {
  return bits <= 0x3f800000U || bits == 0x80000000U;
}

/// The geometric distribution of the gap between entries: floor(log2(u) / log2(1 - p)).
///
/// A 32-bit u cannot tell neighbouring columns apart when p is tiny. It then picks only a cell of
/// 2^fine_bits columns, so narrow that the distribution is flat across it to a part in 10^4, and
/// further random bits pick the column in the cell.
struct GapLaw {
  uint32_t scale = 0;       ///< Cells per unit of -log2(u) are scale / 2^(shift + 5).
  uint32_t shift = 0;       ///< At most 31.
  uint32_t fine_bits = 0;   ///< At most 31.
  uint32_t extra_bits = 0;  ///< Fine bits past the 31st, at most 32. Any that is set ends the row.

  /// For the probability mantissa / 2^(31 + exponent), whose mantissa has its top bit set.
  RANVIER_HOST_DEVICE static GapLaw of(uint32_t mantissa, uint32_t exponent) {
    if (exponent == 0) return {};
    // -log2(1 - p) is rate / 2^point. Below one half, its series keeps the relative error small.
    uint32_t rate = 0;
    uint32_t point = 27;
    if (exponent == 1) {
      rate = minus_log2(0U - mantissa);
    } else {
      constexpr uint32_t kLog2E = 1549082005;  // In units of 2^-30.
      const uint32_t p = exponent > 32 ? 0 : mantissa >> (exponent - 1);
      for (uint32_t term = 28; term > 0; --term) rate = kLog2E / term + mul_high(rate, p);
      rate = mul_high(rate, mantissa);
      point = 29 + exponent;
    }
    const uint32_t zeros = leading_zeros(rate);
    const auto reciprocal = static_cast<uint32_t>(0x7fffffffffffffffU / (rate << zeros));
    point += zeros;
    const uint32_t cell_bits = point > 44 ? point - 44 : 0;
    const uint32_t fine = lesser(cell_bits, 31);
    return {reciprocal, 58 + cell_bits - point, fine, cell_bits - fine};
  }

  /// The gap in cells, below 2^18.
  template <class Word>
  RANVIER_HOST_DEVICE Word cells(const Word& word) const {
    return mul_high(minus_log2<Word>(word | Word(1)), Word(scale)) >> shift;
  }

  /// The gap in columns, capped at 2^31 - 1. Needs fine_bits > 0.
  template <class Word>
  RANVIER_HOST_DEVICE Word refine(const Word& gap_cells, const Word& fine_word) const {
    const Word start = lesser(gap_cells, Word(1U << (31 - fine_bits))) << fine_bits;
    return lesser(start | (fine_word >> (32 - fine_bits)), Word(0x7fffffffU));
  }
};

struct GeneratedRows {
  int64_t rows = 0;
  int64_t cols = 0;
  Seed seed{};
  float probability = 0;
  uint32_t chunk_bits = 0;  ///< A chunk is 2^chunk_bits columns wide.
  uint32_t chunks = 0;      ///< In each row; 0 if the matrix has no entries.
  GapLaw law;

  /// `generator` holds the seed's low and high word and the float32 probability. Nothing is
  /// checked: sizes must be at most kMaxNeurons, and what fails `is_probability` gives no entries.
  RANVIER_HOST_DEVICE static GeneratedRows of(int64_t rows, int64_t cols,
                                              const uint32_t* generator) {
    // Below 2^-76, the largest matrix would have an entry for one seed in 16,000.
    constexpr uint32_t kLeastProbability = (127U - 76U) << 23;
    const uint32_t bits = generator[2];
    GeneratedRows matrix{rows, cols, {generator[0], generator[1]}, bit_cast<float>(bits)};
    if (bits < kLeastProbability || bits > 0x3f800000U) return matrix;
    const uint32_t exponent = 127 - (bits >> 23);
    matrix.chunk_bits = lesser(8 + exponent, 31);
    matrix.chunks = static_cast<uint32_t>(((cols - 1) >> matrix.chunk_bits) + 1);
    matrix.law = GapLaw::of((bits << 8) | 0x80000000U, exponent);
    return matrix;
  }

  /// The mean number of entries in a row.
  RANVIER_HOST_DEVICE double expected_fan_out() const {
    return static_cast<double>(cols) * static_cast<double>(probability);
  }

  /// The columns of a chunk.
  RANVIER_HOST_DEVICE Span columns(uint32_t chunk) const {
    const int64_t begin = static_cast<int64_t>(chunk) << chunk_bits;
    const int64_t end = begin + (int64_t{1} << chunk_bits);
    return {begin, end < cols ? end : cols};
  }

  RANVIER_HOST_DEVICE static RandomBlock counter(int64_t row, uint32_t chunk, uint32_t block,
                                                 GeneratedStream stream) {
    return {{block, chunk, static_cast<uint32_t>(row), static_cast<uint32_t>(stream)}};
  }

  /// The steps to entries 4 block to 4 block + 3 of a chunk, each from 1 to 2^31. A running sum
  /// in 32 bits is right up to and including the first step that leaves the chunk; after that it
  /// may wrap around.
  RANVIER_HOST_DEVICE RandomBlock steps(int64_t row, uint32_t chunk, uint32_t block) const {
    RandomBlock gaps = philox(seed, counter(row, chunk, block, GeneratedStream::kGaps));
    for (uint32_t& gap : gaps.word) gap = law.cells(gap);
    if (law.fine_bits > 0) {
      const RandomBlock fine = philox(seed, counter(row, chunk, block, GeneratedStream::kFineBits));
      for (int i = 0; i < 4; ++i) gaps.word[i] = law.refine(gaps.word[i], fine.word[i]);
    }
    if (law.extra_bits > 0) {
      const RandomBlock extra =
          philox(seed, counter(row, chunk, block, GeneratedStream::kExtraBits));
      for (int i = 0; i < 4; ++i) {
        if ((extra.word[i] >> (32 - law.extra_bits)) != 0) gaps.word[i] = 0x7fffffffU;
      }
    }
    for (uint32_t& gap : gaps.word) ++gap;
    return gaps;
  }

  /// The random words of the same four entries, for `draw_from`.
  RANVIER_HOST_DEVICE RandomBlock draw_words(int64_t row, uint32_t chunk, uint32_t block) const {
    return philox(seed, counter(row, chunk, block, GeneratedStream::kDraws));
  }
};

/// Where a shard's rows and columns start in a generated matrix.
struct GeneratedOrigin {
  uint32_t row = 0;
  uint32_t col = 0;

  /// From the last two of a shard's five generator words.
  RANVIER_HOST_DEVICE static GeneratedOrigin of(const uint32_t* generator, bool is_shard) {
    if (!is_shard) return {};
    return {lesser(generator[3], 0x7fffffffU), lesser(generator[4], 0x7fffffffU)};
  }

  /// The columns of the matrix that ends with a shard of `cols` columns.
  RANVIER_HOST_DEVICE int64_t end(int64_t cols) const {
    return cols < kMaxNeurons - col ? col + cols : kMaxNeurons;
  }

  /// The chunk that holds the first column. At most `matrix.chunks`.
  RANVIER_HOST_DEVICE uint32_t chunk(const GeneratedRows& matrix) const {
    return lesser(col >> matrix.chunk_bits, matrix.chunks);
  }
};

/// An entry's u; 0 for Draw::kNone.
RANVIER_HOST_DEVICE float draw_from(Draw draw, uint32_t word) {
  if (draw == Draw::kNone) return 0;
  return draw == Draw::kUniform ? uniform_draw(word) : normal_draw(word);
}

/// Calls `visit(int32_t column, float u)` for those of a block's four entries that lie in the
/// chunk, and returns whether all do. `column` is that of the entry before, and is advanced.
template <class Visit>
RANVIER_HOST_DEVICE bool visit_block(const GeneratedRows& matrix, Draw draw, int64_t row,
                                     uint32_t chunk, uint32_t block, uint32_t& column,
                                     Visit&& visit) {
  const auto end = static_cast<uint32_t>(matrix.columns(chunk).end);
  const RandomBlock steps = matrix.steps(row, chunk, block);
  if (column + steps.word[0] >= end) return false;
  const RandomBlock words =
      draw == Draw::kNone ? RandomBlock{} : matrix.draw_words(row, chunk, block);
  for (int i = 0; i < 4; ++i) {
    column += steps.word[i];
    if (column >= end) return false;
    visit(static_cast<int32_t>(column), draw_from(draw, words.word[i]));
  }
  return true;
}

/// Calls `visit(int32_t column, float u)` for each entry of a chunk, in ascending order.
template <class Visit>
RANVIER_HOST_DEVICE void visit_chunk(const GeneratedRows& matrix, Draw draw, int64_t row,
                                     uint32_t chunk, Visit&& visit) {
  auto column = static_cast<uint32_t>(matrix.columns(chunk).begin - 1);
  uint32_t block = 0;
  while (visit_block(matrix, draw, row, chunk, block, column, visit)) ++block;
}

}  // namespace ranvier

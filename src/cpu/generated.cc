// Clang's `flatten` inlines one level only, and vector code that is left out of line is slower than
// scalar code. So all that lies between `with_isa` and the intrinsics is marked for inlining.
// Not for GCC, where that mark stops `flatten`.
#ifdef __clang__
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif
#include "ranvier/core/generated.h"
#ifdef __clang__
#pragma clang attribute pop
#endif

#include "ranvier/cpu/generated.h"

#include <array>

#include "cpu/random_lanes.h"
#include "cpu/row_blocks.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/error.h"

namespace ranvier::cpu {
namespace {

using ranvier::detail::concat;

/// The least mean row length for each vector width; a narrower drawer finishes sooner. On a Zen 4,
/// one pass takes 48 ns for a block, 67 ns on AVX2 and 83 ns on AVX-512. Vectors never meet
/// `extra_bits`, which come only with rows far shorter than these.
constexpr double kLeastForAvx2 = 2;
constexpr double kLeastForAvx512 = 28;

#ifdef __clang__
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// A drawer's `next` writes the chunk's next kCount entries, advances the cursor's column, and
/// returns how many lie in the chunk.
struct BlockDrawer {
  static constexpr int kCount = 4;

  static int next(const GeneratedRows& matrix, Draw draw, GeneratedCursor& at, int32_t* targets,
                  float* draws) {
    int count = 0;
    visit_block(matrix, draw, at.row, at.chunk, at.block, at.column, [&](int32_t column, float u) {
      if (draw != Draw::kNone) draws[count] = u;
      targets[count++] = column;
    });
    return count;
  }
};

#ifdef __x86_64__
/// The first octaves of the normal table, a row for each term.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only reads a table.
const auto kNormalByTerm = [] {
  std::array<std::array<uint32_t, 16>, ranvier::detail::kNormalTerms> table{};
  for (int term = 0; term < ranvier::detail::kNormalTerms; ++term) {
    for (uint32_t octave = 0; octave < 16; ++octave) {
      table[term][octave] = ranvier::detail::normal_coefficient(octave, term);
    }
  }
  return table;
}();

template <Isa kIsa>
struct VectorDrawer {
  using Word = Lanes<kIsa>;
  static constexpr int kCount = Word::kCount;

  static int next(const GeneratedRows& matrix, Draw draw, GeneratedCursor& at, int32_t* targets,
                  float* draws) {
    const auto random = [&](GeneratedStream stream) {
      return Word::random(matrix.seed, GeneratedRows::counter(at.row, at.chunk, at.block, stream));
    };
    Word gaps = matrix.law.cells(random(GeneratedStream::kGaps));
    if (matrix.law.fine_bits > 0) {
      gaps = matrix.law.refine(gaps, random(GeneratedStream::kFineBits));
    }
    const Word columns = (gaps + Word(1)).running_sum(at.column);
    columns.store(targets);
    at.column = static_cast<uint32_t>(targets[kCount - 1]);
    if (draw != Draw::kNone) store_draws(draw, random(GeneratedStream::kDraws), draws);
    const uint64_t outside = columns.at_least(static_cast<uint32_t>(matrix.columns(at.chunk).end));
    return outside == 0 ? kCount : std::countr_zero(outside);
  }

  static void store_draws(Draw draw, const Word& words, float* draws) {
    if (draw == Draw::kUniform) return (words >> 8).as_floats(kUniformUnit).store(draws);
    const Word size = ranvier::detail::normal_size(words, [](const Word& octave, int term) {
      return octave.look_up(kNormalByTerm[term].data());
    });
    (size.as_floats(kNormalUnit) | ((words >> 31) << 31)).store(draws);
    // A register holds only the first kWidth octaves of the table; the far tails are redone.
    uint64_t tails = (Word(~0U) - (words << 1)).at_least(~0U << (32 - Word::kWidth));
    if (tails == 0) return;
    uint32_t word[kCount];
    words.store(word);
    for (; tails != 0; tails &= tails - 1) {
      draws[std::countr_zero(tails)] = normal_draw(word[std::countr_zero(tails)]);
    }
  }
};
#endif

template <class Drawer>
int fill_run(const GeneratedRows& matrix, Draw draw, GeneratedCursor& cursor, int32_t* targets,
             float* draws) {
  GeneratedCursor at = cursor;
  int count = 0;
  while (at.chunk < matrix.chunks && count + Drawer::kCount <= kMaxRun) {
    if (at.block == 0) at.column = static_cast<uint32_t>(matrix.columns(at.chunk).begin - 1);
    const int inside = Drawer::next(matrix, draw, at, targets + count,
                                    draw == Draw::kNone ? nullptr : draws + count);
    count += inside;
    at.block += Drawer::kCount / 4;
    if (inside < Drawer::kCount) at = {at.row, at.chunk + 1};
  }
  at.done = at.chunk >= matrix.chunks;
  cursor = at;
  return count;
}

#ifdef __clang__
#pragma clang attribute pop
#endif

}  // namespace

GeneratedRows generated_rows(int64_t rows, int64_t cols, const uint32_t* generator) {
  if (rows < 0 || rows > kMaxNeurons || cols < 0 || cols > kMaxNeurons) {
    throw InvalidArgument(concat("generated matrix: the shape is (", rows, ", ", cols,
                                 "); expected sizes from 0 to ", kMaxNeurons, "."));
  }
  if (!is_probability(generator[2])) {
    throw InvalidArgument(concat("generated matrix: prob is ", bit_cast<float>(generator[2]),
                                 "; expected a probability from 0 to 1."));
  }
  return GeneratedRows::of(rows, cols, generator);
}

int draw_run(const GeneratedRows& matrix, WeightKind kind, GeneratedCursor& cursor,
             int32_t* targets, float* draws) {
  const Draw draw = kind == WeightKind::kNormal    ? Draw::kNormal
                    : kind == WeightKind::kUniform ? Draw::kUniform
                                                   : Draw::kNone;
#ifdef __x86_64__
  const double fan_out = matrix.expected_fan_out();
  if (current_isa() != Isa::kBaseline && fan_out >= kLeastForAvx2) {
    const auto fill = [&](auto set) {
      return fill_run<VectorDrawer<decltype(set)::kIsa>>(matrix, draw, cursor, targets, draws);
    };
    const bool is_wide = current_isa() == Isa::kAvx512 && fan_out >= kLeastForAvx512;
    return is_wide ? detail::on_avx512(fill) : detail::on_avx2(fill);
  }
#endif
  return fill_run<BlockDrawer>(matrix, draw, cursor, targets, draws);
}

void write_dense(const GeneratedRows& matrix, WeightKind kind, uint8_t* pattern, float* draws,
                 Executor* executor) {
  const int64_t cols = matrix.cols;
  const bool has_draws = kind != WeightKind::kShared;
  for_row_blocks(executor, matrix.rows, static_cast<double>(cols), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(pattern + row * cols, cols, 0);
      if (has_draws) std::fill_n(draws + row * cols, cols, 0.0F);
      for_each_run(matrix, kind, row, [&](const int32_t* targets, const float* u, int count) {
        for (int i = 0; i < count; ++i) {
          pattern[row * cols + targets[i]] = 1;
          if (has_draws) draws[row * cols + targets[i]] = u[i];
        }
      });
    }
  });
}

}  // namespace ranvier::cpu

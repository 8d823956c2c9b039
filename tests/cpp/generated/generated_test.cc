// The distributions and the golden digests are tested from Python, which has SciPy. These tests
// cover the arithmetic, each instruction set, thread counts and the bounds of buffers.
#include "ranvier/cpu/generated.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <utility>

#include "ranvier/builders.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/error.h"

namespace ranvier {
namespace {

using Entries = std::vector<std::pair<int32_t, float>>;

GeneratedRows matrix_of(int64_t cols, float probability, int64_t rows = kMaxNeurons) {
  const uint32_t generator[] = {7, 0x80000001U, bit_cast<uint32_t>(probability)};
  return cpu::generated_rows(rows, cols, generator);
}

TEST(Random, PhiloxGivesItsPublishedAnswers) {
  const auto words = [](const RandomBlock& block) { return std::to_array(block.word); };
  EXPECT_EQ(words(philox({}, {})), words({{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}));
  EXPECT_EQ(
      words(philox({0xa4093822, 0x299f31d0}, {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}})),
      words({{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}));
}

TEST(Random, LogarithmAndNormalQuantileKeepTheirBounds) {
  double log_error = 0;
  double normal_error = 0;
  for (int octave = 0; octave < 32; ++octave) {
    for (uint32_t step = 0; step <= 2048; ++step) {
      const uint32_t word = (step == 2048 ? ~0U : 0x80000000U + (step << 20)) >> octave;
      log_error = std::max(log_error, std::abs(minus_log2(word) * 0x1p-27 + std::log2(word) - 32));
      const double size = normal_draw(word >> 1);
      const double density = std::exp(-size * size / 2) * std::sqrt(2 / M_PI);
      const double tail = std::erfc(size / std::sqrt(2.0));
      normal_error = std::max(normal_error, std::abs(tail - (word | 1U) * 0x1p-32) / density);
      ASSERT_TRUE(size > 0 && size < 6.34 && normal_draw(word >> 1 | 0x80000000U) == -size);
    }
  }
  EXPECT_LT(log_error, 1e-7);
  EXPECT_LT(normal_error, 1e-5);
  EXPECT_EQ(uniform_draw(0), 0);
  EXPECT_LT(uniform_draw(~0U), 1);
}

TEST(Generated, GapsHaveTheRightScaleAtEveryProbability) {
  double error = 0;
  for (uint32_t bits = 0x3f7fffffU; bits >= (127U - 76U) << 23; bits -= 65521) {
    const double probability = bit_cast<float>(bits);
    const GapLaw law = matrix_of(1, bit_cast<float>(bits)).law;
    const int exponent = static_cast<int>(law.fine_bits + law.extra_bits - law.shift) - 5;
    const double ratio = std::ldexp(law.scale, exponent) * -std::log1p(-probability) / M_LN2;
    error = std::max(error, std::abs(ratio - 1));
    ASSERT_TRUE(law.shift < 32 && law.extra_bits <= 32);
  }
  EXPECT_LT(error, 1e-7);
}

Entries by_definition(const GeneratedRows& matrix, Draw draw, int64_t row) {
  Entries entries;
  for (uint32_t chunk = 0; chunk < matrix.chunks; ++chunk) {
    visit_chunk(matrix, draw, row, chunk,
                [&](int32_t at, float u) { entries.emplace_back(at, u); });
  }
  return entries;
}

Entries by_runs(const GeneratedRows& matrix, WeightKind kind, int64_t row) {
  Entries entries;
  std::vector<int32_t> targets(cpu::kRunBuffer);
  std::vector<float> draws(cpu::kRunBuffer);
  for (cpu::GeneratedCursor cursor{row}; !cursor.done;) {
    const int count = cpu::draw_run(matrix, kind, cursor, targets.data(), draws.data());
    EXPECT_LE(count, cpu::kMaxRun);
    for (int i = 0; i < count; ++i) entries.emplace_back(targets[i], draws[i]);
  }
  return entries;
}

TEST(Generated, EveryInstructionSetDrawsTheDefinition) {
  const std::pair<int64_t, float> shapes[] = {{0, 0.5F},
                                              {1, 1},
                                              {33, 0},
                                              {1025, 1},
                                              {700, 0.999F},
                                              {2049, 0.3F},
                                              {40, 0.02F},
                                              {300, 0.02F},
                                              {500000, 0.1F},
                                              {9000000, 1e-4F},
                                              {kMaxNeurons, 3e-7F},
                                              {kMaxNeurons, 4e-9F}};
  const std::pair<WeightKind, Draw> kinds[] = {{WeightKind::kShared, Draw::kNone},
                                               {WeightKind::kUniform, Draw::kUniform},
                                               {WeightKind::kNormal, Draw::kNormal}};
  for (const auto& [cols, probability] : shapes) {
    const GeneratedRows matrix = matrix_of(cols, probability);
    for (const auto& [kind, draw] : kinds) {
      for (const int64_t row : {int64_t{0}, int64_t{1}, int64_t{77}, kMaxNeurons - 1}) {
        const Entries expected = by_definition(matrix, draw, row);
        int32_t last = -1;
        for (const auto& entry : expected) ASSERT_LT(std::exchange(last, entry.first), entry.first);
        ASSERT_LT(last, cols);
        for (const auto isa : {cpu::Isa::kBaseline, cpu::Isa::kAvx2, cpu::Isa::kAvx512}) {
          cpu::limit_isa(isa);
          ASSERT_TRUE(by_runs(matrix, kind, row) == expected) << cols << " at " << probability;
        }
      }
    }
  }
}

TEST(Generated, DenseAndCompressedExportsAgree) {
  cpu::ThreadPool pool(3);
  const GeneratedRows matrix = matrix_of(700, 0.2F, 300);
  const BuiltRows built = export_rows(matrix, WeightKind::kNormal, &pool);
  std::vector<uint8_t> pattern(size_t{300} * 700, 9);
  std::vector<float> draws(pattern.size(), 9);
  cpu::write_dense(matrix, WeightKind::kNormal, pattern.data(), draws.data(), &pool);
  std::vector<float> expected(pattern.size());
  for (int64_t row = 0; row < 300; ++row) {
    for (int64_t p = built.indptr[row]; p < built.indptr[row + 1]; ++p) {
      expected[row * 700 + built.indices[p]] = built.draws[p];
    }
  }
  EXPECT_TRUE(draws == expected);
  for (size_t i = 0; i < pattern.size(); ++i) ASSERT_TRUE(pattern[i] == (expected[i] != 0));
}

TEST(Generated, RefusesBadProbabilitiesAndSizes) {
  for (const float bad : {-0.1F, 1.5F, NAN, INFINITY, -1e-45F}) {
    EXPECT_THROW(matrix_of(4, bad), InvalidArgument);
  }
  EXPECT_EQ(matrix_of(4, -0.0F).chunks, 0U);
  EXPECT_THROW(matrix_of(kMaxNeurons + 1, 0.5F), InvalidArgument);
}

void check_rule(const BuildRequest& request, cpu::Executor& pool) {
  const BuiltRows built = build_rows(request);
  const BuiltRows shared = build_rows(request, &pool);
  ASSERT_TRUE(built.indptr == shared.indptr && built.indices == shared.indices);
  const bool is_fixed = request.rule == Rule::kFixedFanOut || request.rule == Rule::kFixedFanIn;
  for (int64_t row = 0; row < built.rows; ++row) {
    const Span span = built.view().span(row);
    ASSERT_TRUE(!is_fixed || span.size() == request.count);
    for (int64_t p = span.begin; p < span.end; ++p) {
      const int32_t target = built.indices[p];
      ASSERT_TRUE(is_target(target, built.cols) && (request.self_connections || target != row));
      ASSERT_TRUE(p == span.begin || target - built.indices[p - 1] >= (request.repeats ? 0 : 1));
    }
  }
  ASSERT_TRUE(request.rule != Rule::kFixedTotal || built.view().entries() == request.count);
}

TEST(Builders, KeepTheirRulesOnAnyNumberOfThreads) {
  cpu::ThreadPool pool(3);
  for (const bool self : {false, true}) {
    check_rule({Rule::kProbability, 700, 600, 0.3F, 0, 5, self}, pool);
    for (const bool repeats : {false, true}) {
      for (const int64_t count : {0, 1, 64, 127}) {
        check_rule({Rule::kFixedFanOut, 900, 128, 0, count, 5, self, repeats}, pool);
        check_rule({Rule::kFixedFanIn, 20000, 50, 0, count, 5, self, repeats}, pool);
        check_rule({Rule::kFixedFanOut, 3, kMaxNeurons, 0, count, 5, self, repeats}, pool);
        check_rule({Rule::kFixedTotal, 128, 128, 0, 128 * count, 5, self, repeats}, pool);
      }
    }
    check_rule({Rule::kFixedFanOut, 5, 2, 0, 300, 5, self, true}, pool);
    check_rule({Rule::kFixedTotal, 0, 0, 0, 0, 5, self}, pool);
  }
}

TEST(Builders, AShardHoldsTheSynapsesOntoItsNeurons) {
  cpu::ThreadPool pool(3);
  for (const BuildRequest& request :
       {BuildRequest{Rule::kProbability, 900, 2000, 0.3F, 0, 5, false},
        BuildRequest{Rule::kFixedTotal, 900, 2000, 0, 99999, 5}}) {
    const BuiltRows whole = build_rows(request);
    for (const Span post : {Span{0, 0}, Span{0, 700}, Span{1030, 2000}}) {
      BuiltRows kept{.indptr = {0}};
      for (int64_t row = 0; row < whole.rows; ++row) {
        for (int64_t p = whole.indptr[row]; p < whole.indptr[row + 1]; ++p) {
          const auto target = static_cast<int32_t>(whole.indices[p] - post.begin);
          if (is_target(target, post.size())) kept.indices.push_back(target);
        }
        kept.indptr.push_back(std::ssize(kept.indices));
      }
      const BuiltRows shard = build_shard(request, post, &pool);
      EXPECT_TRUE(shard.indptr == kept.indptr && shard.indices == kept.indices);
    }
  }
}

TEST(Builders, RefuseWhatCannotBe) {
  EXPECT_THROW(build_shard({Rule::kFixedFanIn, 4, 4}, {2, 5}), InvalidArgument);
  EXPECT_THROW(build_rows({Rule::kFixedFanOut, 4, 4, 0, 4, 0, false}), InvalidArgument);
  EXPECT_THROW(build_rows({Rule::kFixedTotal, 1, 1, 0, 1, 0, false, true}), InvalidArgument);
  EXPECT_THROW(build_rows({Rule::kProbability, 4, 4, 0.5F, 0, 0, true, true}), InvalidArgument);
  EXPECT_THROW(build_rows({Rule::kFixedFanIn, -1, 4}), InvalidArgument);
  EXPECT_THROW(build_rows({Rule::kFixedFanOut, kMaxNeurons, 4, 0, INT64_MAX, 0, true, true}),
               Error);
}

}  // namespace
}  // namespace ranvier

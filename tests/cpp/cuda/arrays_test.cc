// Generated matrices, bit packing and compaction under the emulator.
#include <gtest/gtest.h>

#include <random>

#include "cuda/emulated_gpu.h"
#include "reference.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;

/// The u of each entry, row-major, as one thread draws them; NaN where there is none.
std::vector<float> draw_plainly(int64_t rows, int64_t cols, const uint32_t* generator, Draw draw) {
  const GeneratedRows matrix = GeneratedRows::of(rows, cols, generator);
  std::vector<float> draws(rows * cols, NAN);
  for (int64_t row = 0; row < rows; ++row) {
    for (uint32_t chunk = 0; chunk < matrix.chunks; ++chunk) {
      visit_chunk(matrix, draw, row, chunk,
                  [&](int32_t col, float u) { draws[row * cols + col] = u; });
    }
  }
  return draws;
}

constexpr WeightKind kKinds[] = {WeightKind::kShared, WeightKind::kUniform, WeightKind::kNormal};
constexpr float kProbabilities[] = {0.3F, 1, 0.02F, 0.6F, 0, 1e-5F, 0.1F};

/// A product through a generated matrix must equal that through its entries, stored as
/// coordinates. The stored path is checked against the reference elsewhere.
TEST(CudaGenerated, ProductsEqualThoseOfTheDrawnEntries) {
  for (uint32_t seed = 0; seed < 84; ++seed) {
    Recipe r = draw_recipe(seed);
    r.primitive = seed % 2 == 0 ? Primitive::kPush : Primitive::kPull;
    r.format = Format::kFixed;
    r.rows = seed % 5 == 0 ? 2 : 19;
    r.cols = seed % 5 == 0 ? 5000 : 129;  // One past what a warp draws at once.
    r.batch = seed % 11 == 1 ? 33 : std::clamp<int64_t>(r.batch, 1, 3);
    r.groups = std::clamp<int64_t>(r.groups, 1, 2);
    r.result = DType::kFloat64;
    r.slots = r.longest_row = 0;
    r.permuted = r.bounded = r.accumulate = false;
    r.listed = seed % 4 == 0 && is_sparse(r.row_reading);
    const Case drawn(r, seed);
    const WeightKind kind = kKinds[seed % 3];
    // The later seeds take a shard, which starts within a chunk.
    const uint32_t first_row = seed < 56 ? 0 : 3;
    const uint32_t first_col = seed < 56 ? 0 : 37 * (seed - 55);
    const int64_t whole_cols = first_col + r.cols;
    const uint32_t generator[] = {seed, 7, bit_cast<uint32_t>(kProbabilities[seed % 7]), first_row,
                                  first_col};
    const double parameters[] = {0.5, -2};

    std::vector<int32_t> rows;
    std::vector<int32_t> cols;
    std::vector<double> weights;
    const std::vector<float> draws =
        draw_plainly(first_row + r.rows, whole_cols, generator, draw_of(kind));
    for (int32_t i = 0; i < r.rows * r.cols; ++i) {
      const float u = draws[(first_row + i / r.cols) * whole_cols + first_col + i % r.cols];
      if (std::isnan(u)) continue;
      rows.push_back(static_cast<int32_t>(i / r.cols));
      cols.push_back(static_cast<int32_t>(i % r.cols));
      weights.push_back(parameters[0] + parameters[1] * u);
    }
    const auto compute = [&](const MatrixRef& matrix) {
      Product product = drawn.product;
      std::vector<double> result(r.groups * product.result_size(), NAN);
      product.matrix = matrix;
      product.result = result.data();
      run_emulated(product, seed, 3);
      return result;
    };
    // Each u is a multiple of 2^-24, so these sums are exact.
    EXPECT_EQ(compute({.format = Format::kGenerated,
                       .rows = r.rows,
                       .cols = r.cols,
                       .weights = {parameters, DType::kFloat64},
                       .weight_kind = kind,
                       .generator = {generator, DType::kUInt32},
                       .whole_cols = first_col > 0 ? whole_cols : 0}),
              compute({.format = Format::kCoordinate,
                       .rows = r.rows,
                       .cols = r.cols,
                       .entries = static_cast<int64_t>(rows.size()),
                       .indices = {cols.data(), DType::kInt32},
                       .weights = {weights.data(), DType::kFloat64},
                       .row_indices = {rows.data(), DType::kInt32}}))
        << "seed " << seed;
  }
}

TEST(CudaGenerated, ABadProbabilityMakesTheResultNan) {
  for (const float probability : {-0.1F, 1.5F, NAN}) {
    for (const Primitive primitive : {Primitive::kPush, Primitive::kPull}) {
      const Case drawn({.primitive = primitive, .activity = 0, .weight_kind = WeightKind::kShared},
                       0);
      const uint32_t generator[] = {1, 2, bit_cast<uint32_t>(probability)};
      Product product = drawn.product;
      product.matrix.format = Format::kGenerated;
      product.matrix.entries = 0;
      product.matrix.generator = {generator, DType::kUInt32};
      std::vector<float> result(product.result_size(), 1);
      product.result = result.data();
      run_emulated(product);
      EXPECT_TRUE(std::ranges::all_of(result, [](float value) { return std::isnan(value); }));
    }
  }
}

TEST(CudaGenerated, WrittenMatricesHoldTheDrawnEntries) {
  for (uint32_t seed = 0; seed < 7; ++seed) {
    const int64_t rows = seed % 2 == 0 ? 2 : 30;
    const int64_t size = rows * 1500;
    const WeightKind kind = kKinds[seed % 3];
    const uint32_t generators[] = {seed, 0, bit_cast<uint32_t>(kProbabilities[seed]),
                                   seed, 1, bit_cast<uint32_t>(seed == 0 ? 1.5F : 0.05F)};
    std::vector<uint8_t> pattern(2 * size);
    std::vector<float> draws(kind == WeightKind::kShared ? 0 : 2 * size);
    run_emulated(
        plan_write_generated(generators, kind, 2, rows, 1500, pattern.data(), draws.data(), 1),
        seed);
    for (int64_t group = 0; group < 2; ++group) {
      int64_t i = group * size;
      for (const float u : draw_plainly(rows, 1500, generators + 3 * group, draw_of(kind))) {
        ASSERT_EQ(pattern[i], !std::isnan(u));
        ASSERT_TRUE(draws.empty() || draws[i] == (std::isnan(u) ? 0 : u));
        ++i;
      }
    }
  }
}

/// Random events of one type, among zeros of either sign.
struct Events {
  std::vector<bool> truth;
  std::vector<std::byte> bytes;
  EventArray array;

  Events(EventArray shape, uint32_t one_in) : array(shape) {
    const int64_t count = array.outer * array.length * array.inner;
    bytes.resize(count * size_of(array.dtype));
    array.data = bytes.data();
    std::minstd_rand random(count);
    const double active[] = {2, array.dtype < DType::kUInt8 ? -1.0 : 1,
                             is_floating(array.dtype) ? NAN : 1.0};
    const double silent[] = {0.0, -0.0};
    for (int64_t i = 0; i < count; ++i) {
      truth.push_back(random() % one_in == 0);
      Case::poke({array.data, array.dtype}, i,
                 truth.back() ? active[random() % 3] : silent[random() % 2]);
    }
  }

  bool at(int64_t o, int64_t l, int64_t i) const {
    return truth[(o * array.length + l) * array.inner + i];
  }
};

TEST(CudaEvents, BitpackSetsEachEventsBitAndNoOther) {
  int next = 0;
  for (const int64_t length : {0L, 1L, kLeastVote - 1, kLeastVote, 32L, 33L, 4100L}) {
    for (const int64_t inner : {1, 3}) {
      const Events events({nullptr, static_cast<DType>(next++ % 13), 3, length, inner}, 3);
      const int64_t across = (length + 31) / 32;
      std::vector<uint32_t> expected(3 * across * inner);
      for (int64_t k = 0; k < 3 * length * inner; ++k) {
        const int64_t l = k / inner % length;
        expected[(k / inner / length * across + l / 32) * inner + k % inner] |=
            uint32_t{events.truth[k]} << (l % 32);
      }
      std::vector<uint32_t> words(expected.size(), 0xdeadbeef);
      run_emulated(plan_bitpack(events.array, words.data(), 1), next);
      EXPECT_EQ(words, expected) << length << " x " << inner;
    }
  }
}

TEST(CudaEvents, CompactListsActiveRowsInOrder) {
  int next = 0;
  for (const int64_t length : {0L, 1L, 257L, kLeastTile, kLeastTile + 1, 5 * kLeastTile - 3}) {
    for (const int64_t inner : {0, 1, 3}) {
      const uint32_t one_in = ++next % 4 == 0 ? 1 : 9;
      const Events events({nullptr, static_cast<DType>(next % 13), 3, length, inner}, one_in);
      std::vector<int32_t> expected_ids(3 * length);
      std::vector<int32_t> expected_counts(3);
      for (int64_t o = 0; o < 3; ++o) {
        for (int32_t l = 0; l < length; ++l) {
          bool any = false;
          for (int64_t i = 0; i < inner; ++i) any |= events.at(o, l, i);
          if (any) expected_ids[o * length + expected_counts[o]++] = l;
        }
      }
      std::vector<int32_t> ids(3 * length, -1);
      std::vector<int32_t> counts(3, -1);
      std::vector<int64_t> scratch(3 * (length / 256 + 2), -1);
      run_emulated(plan_compact(events.array, ids.data(), counts.data(), scratch.data()), next);
      EXPECT_EQ(ids, expected_ids) << length << " x " << inner;
      EXPECT_EQ(counts, expected_counts);
    }
  }
}

}  // namespace
}  // namespace ranvier::testing

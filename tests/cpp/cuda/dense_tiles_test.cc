// Large batches of events through a dense matrix, and its gradient, under the emulator.
#include <gtest/gtest.h>

#include "cuda/emulated_gpu.h"
#include "reference.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;
using enum Primitive;
using enum Reading;

constexpr int64_t kVectors = kTileBytes / sizeof(float);

/// Checks the result, and says whether tiles made it.
bool runs_in_tiles(const Recipe& recipe, uint64_t seed) {
  const Case drawn(recipe, seed);
  const Plan plan = run_emulated(drawn.product, seed, 2);
  EXPECT_EQ(drawn.mismatch(), "") << "seed " << seed;
  return plan.launches[1].kernel == "push_tiled_dense";
}

TEST(CudaDenseTiles, StartAtTheirThresholds) {
  for (const int more : {0, 1}) {
    Recipe recipe{.format = Format::kDense,
                  .rows = kLeastTiledGrid * kLeastSlab,
                  .cols = 2,
                  .batch = kLeastTiledBatch - 1 + more,
                  .activity = 0.002};
    EXPECT_EQ(runs_in_tiles(recipe, 0), more == 1);
    recipe.rows += more - 1;
    recipe.batch = kLeastTiledBatch;
    EXPECT_EQ(runs_in_tiles(recipe, 1), more == 1);
  }
}

/// Types, readings and options at random. The last tile is not full.
Recipe dense_recipe(uint64_t seed, Primitive primitive) {
  Recipe r = draw_recipe(seed);
  r.primitive = primitive;
  r.format = Format::kDense;
  r.weight_kind = WeightKind::kPerSynapse;
  r.slots = r.longest_row = 0;
  r.permuted = r.bounded = false;
  r.groups = 1 + static_cast<int64_t>(seed % 3 == 0);
  r.batch_axis = seed / 4 % 2 == 0 ? BatchAxis::kFirst : BatchAxis::kLast;
  r.row_reading = r.col_reading = std::array{kEvents, kNonzero, kBits, kBatchBits}[seed % 4];
  r.listed = primitive == kPush && seed % 5 == 0;
  r.accumulate &= primitive != kPull;
  r.activity = 0.1;
  return r;
}

TEST(CudaDenseTiles, PushAndPullMatchTheReference) {
  for (const uint64_t seed : {0, 2, 5, 7, 9, 11, 12, 14}) {
    Recipe r = dense_recipe(seed, seed < 8 ? kPush : kPull);
    r.rows = 32 * kLeastSlab + 7;
    r.cols = 3;
    r.batch = 3 * kVectors + 5;
    if (r.primitive == kPull) std::swap(r.rows, r.cols);
    EXPECT_TRUE(runs_in_tiles(r, seed));
  }
}

TEST(CudaDenseTiles, TheGradientByWeightsMatchesTheReference) {
  for (const uint64_t seed : {0, 2, 5, 7}) {
    Recipe r = dense_recipe(seed, kPerSynapse);
    r.col_reading = kValues;
    r.cols = seed == 2 ? kStrip + 1 : kBlock + 1;
    r.rows = kLeastTiledGrid * kVectors / r.groups / (seed == 2 ? 2 : 1) - 3;
    r.batch = kLeastTiledBatch + 1;
    r.activity = 0.02;
    EXPECT_TRUE(runs_in_tiles(r, seed));
  }
}

TEST(CudaDenseTiles, AGradientIsSummedInOneOrder) {
  const ArrayRef floats{nullptr, DType::kFloat32};
  const Product product{.primitive = kPerSynapse,
                        .matrix = {Format::kDense, 2048, 1024, int64_t{2048} * 1024},
                        .by_row = {floats, kEvents},
                        .by_col = {floats, kValues},
                        .batch = 100'000};
  const Launch launch = plan_product(product, nullptr, 132).launches[1];
  EXPECT_EQ(launch.kernel, "push_tiled_dense");
  EXPECT_EQ(launch.parts, 1);
}

TEST(CudaDenseTiles, ASilentVectorTakesNothingFromARowThatItsNeighbourReads) {
  constexpr int64_t kRows = kLeastTiledGrid * kLeastSlab;
  std::vector<float> weights(kRows * 2, NAN);
  std::vector<float> events(kVectors * kRows);
  std::vector<float> result(kVectors * 2);
  // Row 7 is infinite, and row 9 needs all 24 bits.
  weights[14] = weights[15] = INFINITY;
  weights[18] = weights[19] = 1 + 0x1p-23F;
  events[7] = events[kRows + 9] = 3;
  const Plan plan = run_emulated(Product{.matrix = {.format = Format::kDense,
                                                    .rows = kRows,
                                                    .cols = 2,
                                                    .entries = kRows * 2,
                                                    .weights = {weights.data(), DType::kFloat32}},
                                         .by_row = {{events.data(), DType::kFloat32}, kEvents},
                                         .result = result.data(),
                                         .batch = kVectors});
  EXPECT_EQ(plan.launches[1].kernel, "push_tiled_dense");
  std::vector<float> expected{INFINITY, INFINITY, weights[18], weights[19]};
  expected.resize(result.size());
  EXPECT_EQ(result, expected);
}

}  // namespace
}  // namespace ranvier::testing

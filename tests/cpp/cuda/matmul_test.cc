// Dense products of values, and pulls that skip what is not wanted, under the emulator.
#include <gtest/gtest.h>

#include "cuda/emulated_gpu.h"
#include "ranvier/cuda/device.h"
#include "reference.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;
using enum Primitive;
using enum Reading;

Plan expect_right(const Recipe& recipe, uint64_t seed) {
  const Case drawn(recipe, seed);
  Plan plan = run_emulated(drawn.product, seed, 1 + static_cast<int>(seed % 2));
  EXPECT_EQ(drawn.mismatch(), "") << "seed " << seed;
  return plan;
}

/// With zeros, infinities and NaN among the factors.
Recipe of_values(uint64_t seed) {
  Recipe r = draw_recipe(seed);
  r.row_reading = r.col_reading = kValues;
  r.listed = false;
  r.value_activity = seed % 3 == 0 ? 0.2 : 1;
  r.infinities = static_cast<int>(seed / 3 % 2 * 3);
  if (r.primitive != kPerSynapse && !r.accumulate) r.wanted = std::array{-1., 0., .1, .9}[seed % 4];
  return r;
}

TEST(CudaMatmul, MatchesTheReferenceForRandomRecipes) {
  for (uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Recipe r = of_values(seed);
    r.format = Format::kDense;
    r.weight_kind = WeightKind::kPerSynapse;
    r.permuted = false;
    r.slots = 0;
    if (seed % 7 == 0) r.cols += int64_t{kWarp} * kUnroll;
    const Plan plan = expect_right(r, seed);
    EXPECT_TRUE(plan.launches.empty() || r.bounded || is_matmul(plan)) << "seed " << seed;
  }
}

TEST(CudaMatmul, SlabsStartAtTheirThreshold) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const auto more = static_cast<int64_t>(seed / 3 % 2);
    Recipe r{.primitive = static_cast<Primitive>(seed % 3),
             .format = Format::kDense,
             .rows = 9,
             .cols = 6,
             .batch = 5,
             .groups = 1 + static_cast<int64_t>(seed / 6),
             .row_reading = kValues,
             .result = seed < 6 ? DType::kFloat32 : DType::kBFloat16,
             .accumulate = seed >= 6 && seed % 3 != 1,
             .wanted = seed % 3 == 1 ? 0.2 : -1};
    int64_t& summed = r.primitive == kPush ? r.rows : r.primitive == kPull ? r.cols : r.batch;
    summed = 2 * kLeastPatchRows * (r.primitive == kPull ? kWarp : 1) - 1 + 2 * more;
    EXPECT_EQ(expect_right(r, seed).launches[1].parts, 1 + more);
  }
}

TEST(CudaMatmul, SumsHaveOneOrderOnEveryDevice) {
  for (const Primitive primitive : {kPush, kPull}) {
    Recipe r{primitive, Format::kDense, 4000, 40};
    r.row_reading = kValues;
    if (primitive == kPull) std::swap(r.rows, r.cols);
    const Case drawn(r, 0);
    for (int i = 0; i < 160'000; ++i) Case::poke(drawn.product.matrix.weights, i, std::sin(i));
    const auto sums = [&](uint64_t seed, int multiprocessors) {
      EXPECT_GT(run_emulated(drawn.product, seed, multiprocessors).launches[1].parts, 2);
      const auto* first = static_cast<const float*>(drawn.product.result);
      return std::vector(first, first + 40);
    };
    EXPECT_EQ(sums(1, 1), sums(2, 132));
  }
}

TEST(CudaMatmul, LanesLieAlongALargeBatchThatIsLast) {
  for (const int more : {0, 1}) {
    const Recipe r{.primitive = kPull,
                   .format = Format::kDense,
                   .batch = kWarp - 1 + more,
                   .batch_axis = BatchAxis::kLast};
    EXPECT_EQ(expect_right(r, 0).launches[1].kernel,
              more == 1 ? "push_values_dense" : "pull_values_dense");
  }
}

TEST(CudaWanted, SparseProductsKeepWhatIsWanted) {
  for (uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    const Recipe r = of_values(seed);
    if (r.primitive == kPull && r.format != Format::kDense) expect_right(r, seed);
  }
}

TEST(CudaWanted, APullSkipsRowsThatNoVectorWants) {
  for (const Format format : {Format::kFixed, Format::kDense}) {
    for (const int64_t batch : {1, 3}) {
      const Case drawn({.primitive = kPull, .format = format, .batch = batch, .wanted = 0}, 0);
      const Product& product = drawn.product;
      for (int64_t i = 0; i < product.matrix.entries; ++i) {
        Case::poke(product.matrix.weights, i, NAN);
      }
      Case::poke(product.wanted, product.row_shape().offset(batch - 1, 7), 1);
      run_emulated(product);
      const auto* result = static_cast<const float*>(product.result);
      for (int64_t i = 0; i < product.result_size(); ++i) {
        EXPECT_TRUE(i % product.matrix.rows == 7 ? std::isnan(result[i]) : result[i] == 0) << i;
      }
    }
  }
}

}  // namespace
}  // namespace ranvier::testing

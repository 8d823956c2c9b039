// Stored products under the emulator: right results, on both sides of each threshold.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "cuda/emulated_gpu.h"
#include "ranvier/cuda_product.h"
#include "reference.h"

namespace ranvier::testing {
namespace {

using namespace cuda::detail;
using enum Primitive;
using enum Reading;

Plan expect_right(const Recipe& recipe, uint64_t seed, int multiprocessors = 1) {
  const Case drawn(recipe, seed);
  Plan plan = run_emulated(drawn.product, seed, multiprocessors);
  EXPECT_EQ(drawn.mismatch(), "") << "seed " << seed;
  return plan;
}

/// RANVIER_TEST_SEEDS asks for more.
TEST(CudaProducts, MatchTheReferenceForRandomRecipes) {
  const char* asked = std::getenv("RANVIER_TEST_SEEDS");
#ifdef __SANITIZE_ADDRESS__
  const uint64_t seeds = asked != nullptr ? std::stoull(asked) : 400;
#else
  const uint64_t seeds = asked != nullptr ? std::stoull(asked) : 2500;
#endif
  for (uint64_t seed = 0; seed < seeds && !HasFailure(); ++seed) {
    expect_right(draw_recipe(seed), seed, 1 + static_cast<int>(seed % 2));
  }
}

TEST(CudaProducts, TeamsOfEachWidthCoverTheirRows) {
  for (const int lanes : {4, 8, 16, 32}) {
    for (const int more : {0, 1}) {
      const Recipe recipe{.primitive = more == 0 ? kPull : kPush,
                          .format = Format::kFixed,
                          .row_length = lanes * kUnroll + more,
                          .row_reading = kValues};
      EXPECT_EQ(expect_right(recipe, lanes).variant.team_lanes, std::min(lanes << more, 32));
    }
  }
}

TEST(CudaProducts, LongRowsAreCutOnlyPastTheThreshold) {
  for (const Primitive primitive : {kPush, kPull, kPerSynapse}) {
    const int64_t trip = (primitive == kPull ? 32 : kBlock) * int64_t{kUnroll};
    for (const int more : {0, 1}) {
      const Recipe recipe{.primitive = primitive,
                          .format = Format::kFixed,
                          .rows = 2,
                          .batch = 1 + more,
                          .row_length = 2 * kPieceTrips * trip + more,
                          .activity = 0.9,
                          .result = DType::kFloat64};
      EXPECT_EQ(expect_right(recipe, 1).variant.splits, more == 1);
    }
  }
}

TEST(CudaProducts, OneLongRowAmongShortOnesIsShared) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Recipe recipe{.primitive = seed % 2 == 0 ? kPull : kPush,
                  .rows = 300,
                  .cols = 600,
                  .batch = seed % 3 == 0 ? 1 : 3,
                  .groups = seed % 5 == 0 ? 2 : 1,
                  .row_length = 2,
                  .longest_row = 4 * kPieceTrips * kNarrowestTeam * kUnroll +
                                 static_cast<int64_t>(seed / 4) - 1,
                  .row_reading = kValues,
                  .col_reading = seed % 4 == 0 ? kEvents : kValues,
                  .weight_kind = seed < 6 ? WeightKind::kShared : WeightKind::kPerSynapse};
    EXPECT_TRUE(expect_right(recipe, seed).variant.splits);
  }
  for (const int more : {0, 1}) {
    const Recipe recipe{
        .rows = 9, .cols = kLongSparseRow + more, .longest_row = kLongSparseRow + 1, .activity = 1};
    EXPECT_EQ(expect_right(recipe, 0).variant.splits, more == 1);
  }
}

TEST(CudaProducts, BlocksTakeManyRoundsOfRows) {
  for (const Primitive primitive : {kPush, kPull, kPerSynapse}) {
    const Recipe recipe{.primitive = primitive,
                        .rows = 2 * kManyWaves * kBlock + 77,
                        .row_length = 1,
                        .activity = 0.003};
    expect_right(recipe, 0);
  }
  expect_right({.rows = 3000, .batch = 3, .row_length = 20, .activity = 0.05, .listed = true}, 1);
}

TEST(CudaProducts, DenseStripsAndSlabsMeetAtTheirEdges) {
  for (const int more : {0, 1}) {
    const int64_t length = 2 * kLeastSlab - 1 + more;
    Recipe recipe{
        .format = Format::kDense, .rows = length, .cols = kStrip + more, .activity = 0.05};
    EXPECT_EQ(expect_right(recipe, 0).launches[1].parts, 1 + more);
    recipe.primitive = kPull;
    recipe.col_reading = kNonzero;
    std::swap(recipe.rows, recipe.cols);
    EXPECT_EQ(expect_right(recipe, 1).launches[1].parts, 1 + more);
  }
  expect_right({.format = Format::kDense, .rows = 4000, .cols = 3, .listed = true}, 2);
}

TEST(CudaProducts, EventsAreStagedByVoteOrByLoop) {
  for (const int64_t length : {kLeastVote - 1, kLeastVote}) {
    expect_right({.primitive = kPull, .cols = length, .col_reading = kEvents}, 0);
    expect_right({.primitive = kPerSynapse, .batch = length, .batch_axis = BatchAxis::kLast}, 1);
  }
}

TEST(CudaProducts, PaddingBitsOfABatchAreIgnored) {
  for (const int64_t batch : {3, 32, 33}) {
    expect_right({.primitive = kPerSynapse,
                  .batch = batch,
                  .row_reading = kBatchBits,
                  .col_reading = kBatchBits},
                 0);
  }
}

TEST(CudaProducts, ClippedWeightsStayInBoundsWithoutAPass) {
  for (uint64_t seed = 0; seed < 32; ++seed) {
    Recipe recipe{.primitive = kPerSynapse,
                  .format = static_cast<Format>(seed % 4),
                  .groups = seed % 3 == 0 ? 2 : 1,
                  .result = static_cast<DType>(seed / 4 % 4),
                  .accumulate = true,
                  .bounded = true};
    if (seed >= 16) std::swap(recipe.row_reading, recipe.col_reading);
    // The same update without the promise leaves the weights as the promise says.
    const Case with_pass(recipe, seed);
    Case promised(recipe, seed);
    for (int step = 0; step < 3; ++step) {
      run_emulated(with_pass.product, seed);
      run_emulated(promised.product, seed);
      EXPECT_TRUE(step > 0 || promised.mismatch().empty());
      promised.product.is_clipped = true;
    }
    const int64_t bytes = recipe.groups * promised.product.result_size() * size_of(recipe.result);
    EXPECT_EQ(std::memcmp(with_pass.product.result, promised.product.result, bytes), 0) << seed;
  }
  Case silent({.primitive = kPerSynapse, .activity = 0, .accumulate = true, .bounded = true}, 0);
  silent.product.is_clipped = true;
  Case::poke({silent.product.result, DType::kFloat32}, 0, 99);
  EXPECT_EQ(run_emulated(silent.product).launches.back().kernel, "per_synapse_rows");
  EXPECT_EQ(*static_cast<float*>(silent.product.result), 99);
}

/// A 2 x 2 matrix whose entries are (0, 0) and (1, 1), or all four if it is dense.
struct Diagonal {
  int32_t indices[2] = {0, 1};
  float weights[4] = {INFINITY, INFINITY, INFINITY, INFINITY};
  float operand[4] = {0, 0, 0, 0};
  float result[4] = {};

  Product product(Primitive primitive, Format format, Reading reading, int64_t batch) {
    const ArrayRef places{indices, DType::kInt32};
    const OperandRef zeros{{operand, DType::kFloat32}, reading};
    const OperandRef infinite{{weights, DType::kFloat32}, kValues};
    return {.primitive = primitive,
            .matrix = {.format = format,
                       .rows = 2,
                       .cols = 2,
                       .entries = format == Format::kDense ? 4 : 2,
                       .indices = places,
                       .weights = infinite.array,
                       .row_indices = places},
            .by_row = primitive == kPerSynapse ? infinite : zeros,
            .by_col = zeros,
            .result = result,
            .batch = batch};
  }
};

TEST(CudaProducts, SilenceAddsNothingButAZeroValueFollowsIeee) {
  for (const Primitive primitive : {kPush, kPull, kPerSynapse}) {
    for (const Format format : {Format::kFixed, Format::kCoordinate, Format::kDense}) {
      for (const Reading reading : {kValues, kEvents, kNonzero}) {
        for (const int64_t batch : {1, 2}) {
          Diagonal matrix;
          Product product = matrix.product(primitive, format, reading, batch);
          if (batch == 1 && format == Format::kFixed)
            product.matrix.weight_kind = WeightKind::kShared;
          run_emulated(product);
          const float got = matrix.result[1];
          EXPECT_TRUE(reading == kValues ? std::isnan(got) : got == 0) << got;
        }
      }
    }
  }
}

TEST(CudaProducts, HalfSumsDoNotStall) {
  constexpr int64_t kTerms = 10000;
  const std::vector<int32_t> indices(kTerms, 0);
  const std::vector<BFloat16> weights(kTerms, BFloat16::round(0.01F));
  const bool event = true;
  for (const Primitive primitive : {kPush, kPull}) {
    BFloat16 result{};
    const OperandRef one{{&event, DType::kBool}, kEvents};
    run_emulated(Product{primitive,
                         {Format::kFixed,
                          1,
                          1,
                          kTerms,
                          {indices.data(), DType::kInt32},
                          {},
                          {weights.data(), DType::kBFloat16}},
                         one,
                         one,
                         &result,
                         DType::kBFloat16});
    EXPECT_EQ(result.widen(), 100);
  }
}

TEST(CudaProducts, OffsetsPassThirtyTwoBits) {
  // Of these 4 GiB, only the last page is ever touched.
  constexpr int64_t kEntries = (int64_t{1} << 32) + 3;
  void* pages = mmap(nullptr, kEntries, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  std::fill_n(static_cast<uint8_t*>(pages) + kEntries - 2, 2, 1);
  const int64_t indptr[] = {0, kEntries - 3, kEntries};
  const bool spikes[] = {false, true};
  const float weight = 2;
  std::array<float, 2> result{};
  run_emulated(Product{.matrix = {Format::kCompressed,
                                  2,
                                  2,
                                  kEntries,
                                  {pages, DType::kUInt8},
                                  {indptr, DType::kInt64},
                                  {&weight, DType::kFloat32},
                                  WeightKind::kShared},
                       .by_row = {{spikes, DType::kBool}, kEvents},
                       .result = result.data()});
  EXPECT_EQ(result, (std::array<float, 2>{2, 4}));
  munmap(pages, kEntries);
}

TEST(CudaProducts, ScratchFollowsNeuronsAndNotSynapses) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Recipe recipe = draw_recipe(seed);
    if (recipe.format == Format::kDense) continue;
    recipe.rows = 0;
    const Case drawn(recipe, seed);
    Product product = drawn.product;
    constexpr int64_t kNeurons = 300000;
    product.matrix.rows = product.matrix.cols = kNeurons;
    product.matrix.entries = kNeurons << (seed % 20);
    EXPECT_LE(cuda::scratch_bytes(product), product.groups * kNeurons * (product.batch + 3) * 20);
  }
}

}  // namespace
}  // namespace ranvier::testing

// The prebuilt CPU kernels, against the definition.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/thread_pool.h"
#include "ranvier/error.h"
#include "reference.h"
#include "run.h"

namespace ranvier {
namespace {

using testing::Case;
using ::testing::HasSubstr;
using testing::Recipe;
using testing::result_bytes;
using testing::run;
using ::testing::ThrowsMessage;

constexpr Primitive kPrimitives[] = {Primitive::kPush, Primitive::kPull, Primitive::kPerSynapse};

TEST(CpuProduct, MatchesTheDefinitionOnEveryInstructionSet) {
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    const Case test(testing::draw_recipe(seed), seed);
    run(test.product);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

/// Large enough to be cut into parts and tasks, and to overflow the queue of active rows.
Recipe large_recipe(uint64_t seed) {
  Recipe recipe = testing::draw_recipe(seed);
  recipe.rows = 1500;
  recipe.cols = recipe.format == Format::kDense ? 150 : 120;
  recipe.row_length = 70;
  recipe.batch = std::array{1, 1, 3, 17}[seed % 4];
  recipe.groups = 1;
  recipe.activity = 0.9;
  recipe.offset = DType::kInt32;
  return recipe;
}

TEST(CpuProduct, MatchesTheDefinitionOnThreads) {
  cpu::ThreadPool pool(3);
  for (uint64_t seed = 0; seed < 45; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    const Case test(large_recipe(seed), seed);
    run(test.product, &pool);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(CpuProduct, MatchesTheDefinitionInBandsOfColumns) {
  cpu::ThreadPool pool(3);
  for (uint64_t seed = 0; seed < 24; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    const DType dtype = std::array{DType::kFloat32, DType::kFloat64, DType::kFloat16}[seed / 3 % 3];
    const Case test({.format = static_cast<Format>(seed % 2),
                     .rows = 900,
                     .cols = 200003,
                     .row_length = 53,
                     .longest_row = 1100,
                     .activity = 0.9,
                     .weight_kind = static_cast<WeightKind>(seed / 9 % 2 == 0),
                     .index = seed % 4 == 0 ? DType::kInt64 : DType::kInt32,
                     .weight = dtype,
                     .result = dtype,
                     .accumulate = seed % 5 == 0},
                    seed);
    run(test.product, &pool);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(CpuProduct, FrequentEventsInTilesGiveWhatSingleVectorsGive) {
  cpu::ThreadPool many(12);  // So many threads are better used on single vectors.
  for (uint64_t seed = 0; seed < 12; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    const Case test({.format = static_cast<Format>(seed % 2),
                     .rows = 300,
                     .cols = 900,
                     .batch = seed < 6 ? 7 : 12,
                     .row_length = 40,
                     .activity = 0.6},
                    seed);
    for (int64_t p = 0; p < test.product.matrix.entries; ++p) {
      Case::poke(test.product.matrix.weights, p, p % 997 == 0 ? INFINITY : std::sin(p));
    }
    run(test.product);
    const auto in_tiles = result_bytes(test.product);
    run(test.product, &many);
    ASSERT_TRUE(result_bytes(test.product) == in_tiles) << "seed " << seed;
  }
}

TEST(CpuProduct, RoundsAlikeOnAnyNumberOfThreads) {
  cpu::ThreadPool two(2);
  cpu::ThreadPool five(5);
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Recipe recipe{.primitive = static_cast<Primitive>(seed % 2),
                  .format = static_cast<Format>(seed / 2 % 4),
                  .rows = 1200,
                  .cols = 150,
                  .batch = seed < 8 ? 1 : 5,
                  .row_length = 90,
                  .activity = 0.9};
    if (seed >= 16 && recipe.format != Format::kDense) recipe.row_reading = Reading::kValues;
    recipe.col_reading = recipe.row_reading;
    const Case test(recipe, seed);
    for (int64_t p = 0; p < test.product.matrix.entries; ++p) {
      Case::poke(test.product.matrix.weights, p, std::sin(p));
    }
    run(test.product);
    const auto alone = result_bytes(test.product);
    for (cpu::ThreadPool* pool : {&two, &five}) {
      run(test.product, pool);
      ASSERT_TRUE(result_bytes(test.product) == alone) << "seed " << seed;
    }
  }
}

/// Keeps its tasks until it is destroyed, as a pool that is busy with other work would.
struct LateExecutor : cpu::Executor {
  std::vector<std::pair<void (*)(void*), void*>> tasks;
  ~LateExecutor() override {
    for (const auto& [task, data] : tasks) task(data);
  }
  int threads() const override { return 4; }
  void schedule(void (*task)(void*), void* data) noexcept override {
    tasks.emplace_back(task, data);
  }
};

TEST(CpuProduct, FinishesAloneIfThePoolIsBusy) {
  LateExecutor late;
  const Case test({.rows = 1500, .row_length = 70, .activity = 1}, 1);
  run(test.product, &late);
  EXPECT_EQ(test.mismatch(), "");
  EXPECT_FALSE(late.tasks.empty());
}

TEST(CpuProduct, SilentEventsAddNothingUnderInfiniteFactors) {
  for (uint64_t seed = 0; seed < 36; ++seed) {
    Recipe recipe{.primitive = kPrimitives[seed % 3],
                  .format = static_cast<Format>(seed / 3 % 4),
                  .batch = std::array{1, 3, 20}[seed / 12],
                  .activity = 0};
    if (recipe.primitive != Primitive::kPush) {
      std::swap(recipe.row_reading, recipe.col_reading);
    }
    const Case test(recipe, seed);
    const Product& product = test.product;
    const bool has_weights = recipe.primitive != Primitive::kPerSynapse;
    for (int64_t i = 0; i < recipe.rows; ++i) {
      Case::poke(has_weights ? product.matrix.weights : product.by_row.array, i, INFINITY);
    }
    run(product);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(CpuProduct, RefusesBadIndicesByPositionAndValue) {
  cpu::ThreadPool pool(2);
  const std::pair<DType, int64_t> faults[] = {
      {DType::kInt32, 31},          {DType::kInt32, -1},         {DType::kInt8, -128},
      {DType::kUInt32, 4294967295}, {DType::kInt64, 4294967297}, {DType::kInt64, -4294967295}};
  for (uint64_t seed = 0; seed < 36; ++seed) {
    const auto [dtype, value] = faults[seed % 6];
    const Case test({.primitive = kPrimitives[seed / 6 % 3],
                     .format = static_cast<Format>(seed % 5 % 3),
                     .rows = 900,
                     .batch = seed < 18 ? 1 : 9,
                     .row_length = 50,
                     .row_reading = Reading::kValues,
                     .index = dtype},
                    seed);
    const int64_t position = test.product.matrix.entries - 3;
    Case::poke(test.product.matrix.indices, position, static_cast<double>(value));
    EXPECT_THAT(
        [&] { run(test.product, &pool); },
        ThrowsMessage<InvalidArgument>(HasSubstr(detail::concat("[", position, "] is ", value))));
  }
}

TEST(CpuProduct, RefusesBadOffsets) {
  const std::pair<int64_t, double> faults[] = {{0, 1}, {5, -1}, {5, 2e9}, {20, 0}, {33, 1e6}};
  for (const Primitive primitive : kPrimitives) {
    for (const auto& [position, value] : faults) {
      const Case test({.primitive = primitive, .row_reading = Reading::kValues}, 3);
      Case::poke(test.product.matrix.indptr, position, value);
      EXPECT_THAT([&] { run(test.product); },
                  ThrowsMessage<InvalidArgument>(HasSubstr(
                      detail::concat("indptr[", position, "] is ", static_cast<int64_t>(value)))));
    }
  }
}

TEST(CpuProduct, RefusesBadAuxiliaryArrays) {
  const auto refusal = [](const Recipe& recipe, auto array_of) {
    const Case test(recipe, 5);
    Case::poke(array_of(test.product), 0, 30000);
    try {
      run(test.product);
    } catch (const InvalidArgument& error) {
      return std::string(error.what());
    }
    return std::string("accepted");
  };
  const auto permutation = [](const Product& p) { return p.matrix.permutation; };
  Recipe recipe{.row_reading = Reading::kValues, .permuted = true, .accumulate = true};
  EXPECT_THAT(refusal(recipe, permutation), HasSubstr("perm[0] is 30000"));
  recipe.primitive = Primitive::kPerSynapse;
  EXPECT_THAT(refusal(recipe, permutation), HasSubstr("perm[0] is 30000"));
  EXPECT_THAT(refusal({.format = Format::kCoordinate},
                      [](const Product& p) { return p.matrix.row_indices; }),
              HasSubstr("row[0] is 30000"));
  EXPECT_THAT(refusal({.listed = true}, [](const Product& p) { return p.active_rows; }),
              HasSubstr("active_ids[0] is 30000"));
  EXPECT_THAT(refusal({.listed = true}, [](const Product& p) { return p.active_count; }),
              HasSubstr("n_active[0] is 30000"));
}

TEST(CpuProduct, ScratchDoesNotGrowWithTheSynapses) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Recipe recipe = testing::draw_recipe(seed);
    if (recipe.format == Format::kDense) continue;
    recipe.groups = 1;
    Product product = Case(recipe, seed).product;
    MatrixRef& matrix = product.matrix;
    matrix.rows = matrix.cols = 30000;
    matrix.entries = matrix.rows << 20;
    const int64_t neurons = (matrix.rows + matrix.cols) * (product.batch + 1);
    EXPECT_LE(cpu::scratch_bytes(product), neurons * 8 * 8) << "seed " << seed;
  }
}

TEST(CpuProduct, RefusesTooLittleScratchAndTooManyNeurons) {
  Case test({}, 1);
  EXPECT_THAT([&] { cpu::run(test.product, {}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("scratch")));
  test.product.matrix.cols = kMaxNeurons + 1;
  EXPECT_THAT([&] { run(test.product); },
              ThrowsMessage<InvalidArgument>(HasSubstr("cols is 2147483648")));
}

}  // namespace
}  // namespace ranvier

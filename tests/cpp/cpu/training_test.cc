// What gradients ask of the CPU kernels: dense matrices, values with zeros, and wanted results.
#include <gtest/gtest.h>

#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/thread_pool.h"
#include "reference.h"
#include "run.h"

namespace ranvier {
namespace {

using testing::Case;
using testing::Recipe;
using testing::result_bytes;
using testing::run;

/// Adds the draws that only the CPU takes.
Recipe training_recipe(uint64_t seed, Format format) {
  std::mt19937_64 random(~seed);
  const auto pick = [&]<class T>(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  };
  Recipe r = testing::draw_recipe(seed);
  r.format = format;
  if (format == Format::kDense) {
    r.weight_kind = WeightKind::kPerSynapse;
    r.permuted = false;
    r.slots = 0;
    r.cols = pick({r.cols, 1 + static_cast<int64_t>(random() % 140)});
  }
  if (random() % 2 == 0) r.row_reading = Reading::kValues;
  if (random() % 2 == 0) r.col_reading = Reading::kValues;
  r.listed = r.listed && is_sparse(r.row_reading);
  r.value_activity = pick({0.03, 0.2, 1.0});
  r.infinities = pick({0, 0, 1, 3});
  const Reading reading = r.primitive == Primitive::kPush ? r.row_reading : r.col_reading;
  if (r.primitive != Primitive::kPerSynapse && !is_sparse(reading) && !r.accumulate) {
    r.wanted = pick({-1.0, 0.0, 0.05, 0.2, 0.9});
  }
  return r;
}

void promise_if_finite(Product& product) {
  const ArrayRef& weights = product.matrix.weights;
  const int64_t count = product.matrix.entries * (weights.group_stride == 0 ? 1 : product.groups);
  product.has_finite_weights = cpu::all_finite(weights.data, weights.dtype, count);
}

/// Weights and values whose sums are rounded.
void make_inexact(const Product& product) {
  const auto fill = [](const ArrayRef& array, int64_t count) {
    for (int64_t i = 0; array.present() && i < count; ++i) Case::poke(array, i, std::sin(i));
  };
  fill(product.matrix.weights, product.matrix.entries);
  fill(product.by_col.array, product.matrix.cols * product.batch);
}

TEST(DenseProduct, MatchesTheDefinitionOnEveryInstructionSet) {
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    Case test(training_recipe(seed, Format::kDense), seed);
    if (seed % 2 == 0) promise_if_finite(test.product);
    run(test.product);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(DenseProduct, MatchesTheDefinitionInBlocksAndOnThreads) {
  cpu::ThreadPool pool(3);
  // Rows, columns and batch: each is in turn long enough to be packed, or cut into pieces.
  constexpr int64_t kShapes[][3] = {{270, 275, 29}, {29, 275, 270}, {1100, 9, 30}, {30, 9, 1100},
                                    {40, 2100, 5},  {5, 2100, 40},  {70, 1030, 1}};
  for (uint64_t seed = 0; seed < 252; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    Recipe recipe = training_recipe(seed, Format::kDense);
    const auto& [rows, cols, batch] = kShapes[seed % 7];
    recipe.rows = rows;
    recipe.cols = cols;
    recipe.batch = batch;
    recipe.groups = 1;
    recipe.activity = std::array{0.02, 0.2, 0.2, 0.9, 0.9}[seed % 5];
    Case test(recipe, seed);
    if (seed % 4 < 2) promise_if_finite(test.product);
    run(test.product, seed % 2 == 0 ? &pool : nullptr);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(DenseProduct, RoundsAlikeOnAnyNumberOfThreads) {
  cpu::ThreadPool two(2);
  cpu::ThreadPool five(5);
  for (uint64_t seed = 0; seed < 18; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed / 6));
    const Case test({.primitive = static_cast<Primitive>(seed % 3),
                     .format = Format::kDense,
                     .rows = 210,
                     .cols = 531,
                     .batch = 27,
                     .activity = seed % 2 == 0 ? 0.2 : 0.9},
                    seed);
    make_inexact(test.product);
    run(test.product);
    const auto alone = result_bytes(test.product);
    for (cpu::ThreadPool* pool : {&two, &five}) {
      run(test.product, pool);
      ASSERT_TRUE(result_bytes(test.product) == alone) << "seed " << seed;
    }
  }
}

TEST(DenseProduct, AVectorGivesTheSameBitsAloneAndInABatch) {
  // Alone, a vector is pushed by its list of terms; in this batch, by tiles.
  for (uint64_t seed = 0; seed < 6; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    Case test({.primitive = static_cast<Primitive>(seed % 2),
               .format = Format::kDense,
               .rows = 203,
               .cols = 531,
               .batch = 29,
               .row_reading = Reading::kValues},
              seed);
    make_inexact(test.product);
    run(test.product);
    auto in_batch = result_bytes(test.product);
    test.product.batch = 1;
    test.product.has_finite_weights = true;
    run(test.product);
    in_batch.resize(in_batch.size() / 29);
    ASSERT_TRUE(result_bytes(test.product) == in_batch) << "seed " << seed;
  }
}

TEST(WantedResults, HaveTheSameBitsAndTheRestAreSkipped) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    Case test({.primitive = Primitive::kPull,
               .format = seed < 6 ? Format::kDense : Format::kCompressed,
               .rows = 203,
               .cols = 531,
               .batch = seed % 2 == 0 ? 1 : 8,
               .row_length = 80,
               .wanted = 0.05},
              seed);
    make_inexact(test.product);
    const auto* results = static_cast<const float*>(test.product.result);
    const auto* flags = static_cast<const bool*>(test.product.wanted.data);
    run(test.product);
    const std::vector<float> few(results, results + test.product.result_size());
    test.product.wanted = {};
    run(test.product);
    size_t skipped = 0;
    for (size_t i = 0; i < few.size(); ++i) {
      ASSERT_TRUE(few[i] == results[i] || (few[i] == 0 && !flags[i])) << seed << ", " << i;
      skipped += few[i] != results[i] ? 1 : 0;
    }
    EXPECT_GT(skipped, few.size() / 2) << "seed " << seed;
  }
}

TEST(StoredProduct, MatchesTheDefinitionWithZerosInfinitiesAndWantedResults) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    Recipe recipe = training_recipe(seed, static_cast<Format>(seed % 2));
    if (seed % 5 == 0) recipe.batch = 4 + static_cast<int64_t>(seed / 5 % 5);
    const Case test(recipe, seed);
    run(test.product);
    ASSERT_EQ(test.mismatch(), "") << "seed " << seed;
  }
}

TEST(StoredProduct, AGradientByWeightsRoundsAlikeOnAnyNumberOfThreads) {
  cpu::ThreadPool five(5);
  for (uint64_t seed = 0; seed < 6; ++seed) {
    cpu::limit_isa(static_cast<cpu::Isa>(seed % 3));
    const auto result_on = [&](cpu::Executor* executor) {
      const Case test({.primitive = Primitive::kPerSynapse,
                       .rows = 900,
                       .cols = 200,
                       .batch = 9,
                       .row_length = 70,
                       .activity = 0.2,
                       .accumulate = seed % 2 == 0},
                      seed);
      make_inexact(test.product);
      run(test.product, executor);
      return result_bytes(test.product);
    };
    ASSERT_TRUE(result_on(&five) == result_on(nullptr)) << "seed " << seed;
  }
}

TEST(AllFinite, FindsInfinityAndNanOfEveryTypeAnywhere) {
  using enum DType;
  for (const DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
    std::vector<double> memory(77);
    const ArrayRef array{memory.data(), dtype};
    for (int64_t i = 0; i < 77; ++i) {
      for (const double value : {INFINITY, -INFINITY, NAN, -65000.0F}) {
        Case::poke(array, i, value);
        ASSERT_EQ(cpu::all_finite(array.data, dtype, 77), std::isfinite(value));
      }
    }
  }
}

}  // namespace
}  // namespace ranvier

// Bad structure under the emulator. The sanitized build shows that no other memory is touched.
#include <gtest/gtest.h>

#include "cuda/emulated_gpu.h"
#include "reference.h"

namespace ranvier::testing {
namespace {

int64_t count_nan(const Product& product, int64_t group = 0) {
  return visit_floating(product.result_dtype, [&]<class T>(TypeTag<T>) {
    const T* result = static_cast<const T*>(product.result) + group * product.result_size();
    return std::count_if(result, result + product.result_size(),
                         [](T value) { return std::isnan(convert<double>(value)); });
  });
}

/// A recipe in which every entry is read. Its result starts finite.
Recipe busy_recipe(uint64_t seed) {
  Recipe r = draw_recipe(seed);
  if (r.format == Format::kDense) r.format = Format::kCompressed;
  r.rows = r.cols = 40;
  r.batch = std::clamp<int64_t>(r.batch, 1, 3);
  r.groups = 1;
  r.row_length = 6;
  r.activity = 1;
  r.listed = false;
  r.index = seed % 2 == 0 ? DType::kInt32 : DType::kInt64;
  r.offset = seed % 3 == 0 ? DType::kInt32 : DType::kInt64;
  return r;
}

void expect_poisoned(const Product& product, uint64_t seed) {
  for (int64_t i = 0; i < product.result_size(); ++i) {
    Case::poke({product.result, product.result_dtype}, i, 1);
  }
  run_emulated(product, seed);
  EXPECT_EQ(count_nan(product), product.result_size()) << "seed " << seed;
}

TEST(CudaFaults, ABadIndexOrPlaceMakesTheWholeResultNan) {
  for (uint64_t seed = 0; seed < 90; ++seed) {
    const Case drawn(busy_recipe(seed), seed);
    const MatrixRef& matrix = drawn.product.matrix;
    const ArrayRef* array = &matrix.indices;
    if (matrix.permutation.present()) array = &matrix.permutation;
    if (matrix.row_indices.present() && seed % 4 < 2) array = &matrix.row_indices;
    const double bad[] = {
        array == &matrix.permutation ? static_cast<double>(matrix.place_count()) : 40, -1,
        array->dtype == DType::kInt64 ? 0x1p32 + 1 : 1e9};
    Case::poke(*array, static_cast<int64_t>(seed * 7) % matrix.entries, bad[seed / 2 % 3]);
    expect_poisoned(drawn.product, seed);
  }
}

TEST(CudaFaults, ABadOffsetMakesTheWholeResultNan) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Recipe recipe = busy_recipe(seed);
    recipe.format = Format::kCompressed;
    const Case drawn(recipe, seed);
    const MatrixRef& matrix = drawn.product.matrix;
    const auto entries = static_cast<double>(matrix.entries);
    const std::pair<int64_t, double> changes[] = {{0, 1},   {40, entries - 1}, {40, entries + 1},
                                                  {20, -5}, {20, 0},           {20, 1e9}};
    Case::poke(matrix.indptr, changes[seed % 6].first, changes[seed % 6].second);
    expect_poisoned(drawn.product, seed);
  }
}

TEST(CudaFaults, ADelayOutsideItsRangeMakesTheWholeResultNan) {
  for (uint64_t seed = 0; seed < 36; ++seed) {
    Case drawn({.primitive = static_cast<Primitive>(seed % 3),
                .activity = 1,
                .index = seed % 2 == 0 ? DType::kInt32 : DType::kInt64,
                .slots = 4},
               seed);
    MatrixRef& matrix = drawn.product.matrix;
    matrix.shortest_delay = 1;
    matrix.longest_delay = 3;
    for (int64_t entry = 0; entry < matrix.entries; ++entry) {
      Case::poke(matrix.delays, entry, static_cast<double>(1 + entry % 3));
    }
    run_emulated(drawn.product, seed);
    EXPECT_EQ(count_nan(drawn.product), 0);
    const double huge = matrix.delays.dtype == DType::kInt64 ? 0x1p32 + 1 : 100;
    Case::poke(matrix.delays, static_cast<int64_t>(seed), std::array{0., 4., huge}[seed / 3 % 3]);
    expect_poisoned(drawn.product, seed);
  }
}

TEST(CudaFaults, OverlappingRowsCannotOverrunTheQueue) {
  const Case drawn({.primitive = Primitive::kPull, .rows = 200, .cols = 600, .row_length = 4}, 0);
  const MatrixRef& matrix = drawn.product.matrix;
  for (int64_t row = 1; row < matrix.rows; ++row) {
    Case::poke(matrix.indptr, row, static_cast<double>(row % 2 * matrix.entries));
  }
  ASSERT_TRUE(cuda::detail::plan_product(drawn.product, nullptr, 1).variant.splits);
  expect_poisoned(drawn.product, 0);
}

TEST(CudaFaults, ABadActiveListMakesTheWholeResultNan) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Case drawn({.format = static_cast<Format>(seed % 4), .listed = true}, seed);
    const Product& product = drawn.product;
    if (seed / 4 == 0) Case::poke(product.active_count, 0, 34);
    if (seed / 4 > 0) Case::poke(product.active_rows, 3, seed / 4 == 1 ? 33 : -1);
    expect_poisoned(product, seed);
  }
}

TEST(CudaFaults, ABoundThatIsNanSpreadsAsOnTheCpu) {
  for (const int64_t which : {0, 1}) {
    const Case drawn({.primitive = Primitive::kPerSynapse, .accumulate = true, .bounded = true}, 0);
    Case::poke(drawn.product.bounds, which, NAN);
    expect_poisoned(drawn.product, 0);
  }
}

TEST(CudaFaults, ClippingAChangedWeightDoesNotUndoItsNan) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Case drawn({.primitive = Primitive::kPerSynapse,
                .row_length = 30,
                .activity = 1,
                .accumulate = true,
                .bounded = true},
               seed);
    drawn.product.is_clipped = true;
    Case::poke(drawn.product.matrix.indices, static_cast<int64_t>(seed) * 7, -1);
    expect_poisoned(drawn.product, seed);
  }
}

TEST(CudaFaults, AFaultStaysInItsGroup) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Recipe recipe = busy_recipe(seed);
    recipe.groups = 3;
    const Case drawn(recipe, seed);
    const Product& product = drawn.product;
    const int64_t stride = product.matrix.indices.group_stride;
    Case::poke(product.matrix.indices, stride + 5, -1);
    run_emulated(product, seed);
    for (int64_t group = 0; group < 3; ++group) {
      EXPECT_EQ(count_nan(product, group), group == 1 || stride == 0 ? product.result_size() : 0);
    }
  }
}

TEST(CudaFaults, RowsThatAreSilentAreNotRead) {
  const Case drawn({.activity = 0}, 0);
  Case::poke(drawn.product.matrix.indices, 0, -1);
  run_emulated(drawn.product);
  EXPECT_EQ(drawn.mismatch(), "");
}

}  // namespace
}  // namespace ranvier::testing

// The arrays of a Product, as a list.
#pragma once

#include <array>
#include <vector>

#include "ranvier/product.h"

namespace ranvier {

/// In the order of Product's members.
enum class Field : uint8_t {
  kIndices,
  kIndptr,
  kWeights,
  kRowIndices,
  kGenerator,
  kPermutation,
  kDelays,
  kStep,
  kByRow,
  kByCol,
  kActiveRows,
  kActiveCount,
  kBounds,
  kWanted,
};

inline constexpr size_t kFields = static_cast<size_t>(Field::kWanted) + 1;

/// Of a Product, const or not.
template <class P>
auto fields_of(P& product) {
  auto& m = product.matrix;
  return std::array{&m.indices,
                    &m.indptr,
                    &m.weights,
                    &m.row_indices,
                    &m.generator,
                    &m.permutation,
                    &m.delays,
                    &m.step,
                    &product.by_row.array,
                    &product.by_col.array,
                    &product.active_rows,
                    &product.active_count,
                    &product.bounds,
                    &product.wanted};
}

template <class P>
auto& field_of(P& product, Field field) {
  return *fields_of(product)[static_cast<size_t>(field)];
}

/// Those that are present.
inline std::vector<ArrayRef*> arrays_of(Product& product) {
  std::vector<ArrayRef*> arrays;
  for (ArrayRef* array : fields_of(product)) {
    if (array->present()) arrays.push_back(array);
  }
  return arrays;
}

/// Of a present field, among `arrays_of`.
inline size_t position_of(const Product& product, Field field) {
  size_t position = 0;
  for (size_t k = 0; k < static_cast<size_t>(field); ++k) {
    position += fields_of(product)[k]->present() ? 1 : 0;
  }
  return position;
}

}  // namespace ranvier

// A RowSource whose format and types are run-time values. The prebuilt kernels are instantiated
// for it alone: a few well-predicted branches a row replace hundreds of instantiations.
#pragma once

#include "ranvier/cpu/generated.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/product.h"

namespace ranvier::cpu::detail {

/// `read_indices` for an array of any integer type.
const int32_t* read_neurons(const char* name, const ArrayRef& array, int64_t first, int64_t count,
                            int64_t limit, int32_t* buffer);
const int64_t* read_places(const ArrayRef& permutation, int64_t first, int64_t count,
                           int64_t entries, int64_t* buffer);

inline int64_t integer_at(const ArrayRef& array, int64_t index) {
  return visit_integer(array.dtype, [&]<class T>(TypeTag<T>) {
    return static_cast<int64_t>(static_cast<const T*>(array.data)[index]);
  });
}

template <class SumType>
class AnyRows {
 public:
  using Sum = SumType;

  struct Cursor : Span {
    GeneratedCursor drawn;
  };

  /// `matrix` points at one group's arrays. Of a coordinate matrix, only `read` may be used.
  explicit AnyRows(const MatrixRef& matrix);

  int64_t rows() const { return matrix_.rows; }
  int64_t cols() const { return matrix_.cols; }
  int64_t entries() const { return entries_; }
  int64_t whole_fan_out() const { return matrix_.whole_fan_out; }
  bool is_stored() const { return matrix_.format != Format::kGenerated; }

  void prefetch_offsets(int64_t row) const {
    if (matrix_.format != Format::kCompressed) return;
    prefetch(address_of(matrix_.indptr.data, row, offset_bytes_));
  }

  Footprint footprint(int64_t row) const {
    Footprint where = origin_;
    where.advance(span(row).begin);
    return where;
  }

  Cursor open(int64_t row) const {
    const Span entries = span(row);
    if (!entries.lies_within(matrix_.entries)) refuse_span(row, entries, matrix_.entries);
    return {entries, {row + start_.row, first_chunk_}};
  }

  bool next(Cursor& cursor, RunBuffer<Sum>& buffer, Run<Sum>& run) const {
    if (matrix_.format == Format::kGenerated) return draw(cursor.drawn, buffer, run);
    if (!advance(cursor, run)) return false;
    read(buffer, run);
    return true;
  }

  /// Fills in the targets and weights of a run of stored entries.
  void read(RunBuffer<Sum>& buffer, Run<Sum>& run) const {
    if (plain_indices_ != nullptr) {
      run.targets =
          read_indices("indices", plain_indices_, run.first, run.size, cols(), buffer.targets);
    } else {
      run.targets = convert_targets(run.first, run.size, buffer.targets);
    }
    run.shared = coefficients_[0];
    if (plain_weights_ != nullptr) {
      run.weights = plain_weights_ + run.first;
    } else if (origin_.weights != 0) {
      run.weights = convert_weights(run.first, run.size, buffer.weights);
    }
  }

  /// Not checked, unlike `open`.
  Span span(int64_t row) const {
    if (matrix_.format != Format::kCompressed) return {row * fan_out_, (row + 1) * fan_out_};
    return {offset(row), offset(row + 1)};
  }

 private:
  // One at a time: a pair would be merged on the stack, which is much of a short row's cost.
  int64_t offset(int64_t row) const {
    if (matrix_.indptr.dtype != DType::kInt32) [[unlikely]]
      return convert_offset(row);
    return static_cast<const int32_t*>(matrix_.indptr.data)[row];
  }

  int64_t convert_offset(int64_t row) const;
  const int32_t* convert_targets(int64_t first, int64_t count, int32_t* buffer) const;
  const Sum* convert_weights(int64_t first, int64_t count, Sum* buffer) const;
  bool draw(GeneratedCursor& cursor, RunBuffer<Sum>& buffer, Run<Sum>& run) const;

  MatrixRef matrix_;
  GeneratedRows generated_{};
  GeneratedOrigin start_;
  uint32_t first_chunk_ = 0;
  int64_t entries_;  // Expected, if generated.
  int64_t fan_out_ = 0;
  int64_t offset_bytes_;
  const int32_t* plain_indices_ = nullptr;  // Set if they can be read in place.
  const Sum* plain_weights_ = nullptr;
  Sum coefficients_[2] = {};  // The shared weight, or a and b of generated weights.
  Footprint origin_;
};

}  // namespace ranvier::cpu::detail

// The messages for structure that kernels find to be bad.
#include "ranvier/cpu/products.h"

namespace ranvier::cpu::detail {

using ranvier::detail::concat;

void refuse_index(const char* name, int64_t position, const std::string& value, int64_t limit) {
  throw InvalidArgument(concat(name, "[", position, "] is ", value, "; expected 0 <= value < ",
                               limit, ". Correct it, or the matrix's shape."));
}

void refuse_span(int64_t row, Span span, int64_t entries) {
  throw InvalidArgument(concat("indptr[", row, "] is ", span.begin, " and indptr[", row + 1,
                               "] is ", span.end, "; offsets must rise from 0 to ", entries,
                               ", the length of indices."));
}

void check_ends(int64_t rows, Span first, Span last, int64_t entries) {
  if (first.begin != 0) refuse_span(0, first, entries);
  if (last.end != entries) refuse_span(rows - 1, last, entries);
}

void check_shapes(const char* operation, int64_t rows, int64_t cols, const VectorShape& by_row,
                  const VectorShape& by_col) {
  if (!is_target(rows, kMaxNeurons + 1) || !is_target(cols, kMaxNeurons + 1)) {
    throw InvalidArgument(concat(operation, ": the matrix is ", rows, " x ", cols,
                                 "; each side must be from 0 to ", kMaxNeurons, "."));
  }
  if (by_row.size != rows || by_col.size != cols || by_row.batch != by_col.batch ||
      by_row.batch < 0) {
    throw InvalidArgument(concat(operation, ": a ", rows, " x ", cols,
                                 " matrix needs equal batches of vectors of those sizes; got ",
                                 by_row.batch, " of size ", by_row.size, " for its rows and ",
                                 by_col.batch, " of size ", by_col.size, " for its columns."));
  }
}

}  // namespace ranvier::cpu::detail

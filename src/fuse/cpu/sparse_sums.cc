#include "fuse/cpu/sparse_sums.h"

#include <cstring>

#include "fuse/cpu/tuning.h"

namespace ranvier::fuse {

bool SparseSums::suits(const Product& push) {
  const MatrixRef& m = push.matrix;
  const bool has_rows = m.format == Format::kFixed ||
                        (m.format == Format::kCompressed && m.indptr.dtype == DType::kInt32);
  return has_rows && m.rows > 0 && m.indices.dtype == DType::kInt32 && !m.delays.present() &&
         push.by_row.array.dtype == DType::kBool && !push.active_rows.present() &&
         push.groups * push.batch == 1 && m.cols * size_of(push.result_dtype) >= streamed_bytes();
}

SparseSums::SparseSums(const Product& push)
    : element_bytes_(size_of(push.result_dtype)), marks_(ceil_div(push.matrix.cols, kLine)) {}

bool SparseSums::begin(Product& push, const EventLists& lists, int64_t turn) {
  rows_.clear();
  for (int64_t share = 0; share < lists.shares(); ++share) {
    std::ranges::copy(lists.rows(turn, share), std::back_inserter(rows_));
  }
  count_ = static_cast<int32_t>(rows_.size());
  push.active_rows = {rows_.data(), DType::kInt32};
  push.active_count = {&count_, DType::kInt32};
  is_marked_ = count_ == 0;
  return count_ > 0;
}

void SparseSums::mark(const Product& push) {
  visit_connectivity(push.matrix, [&](const auto& conn) {
    int64_t entries = 0;
    for (const int32_t row : rows_) entries += conn.span(row).size();
    is_marked_ = entries <= std::ssize(marks_) / kLinesForEachEvent;
    for (size_t k = 0; is_marked_ && k < rows_.size(); ++k) {
      const Span span = conn.span(rows_[k]);
      for (int64_t p = span.begin; p < span.end; ++p) marks_[conn.indices[p] / kLine] = 1;
    }
  });
}

void SparseSums::move(std::byte* sums, Span elements, std::byte* block) const {
  take_marked(sums, elements, [&](Span line) {
    std::byte* const source = sums + line.begin * element_bytes_;
    const int64_t bytes = line.size() * element_bytes_;
    std::memcpy(block + (line.begin - elements.begin) * element_bytes_, source, bytes);
    std::memset(source, 0, bytes);
  });
}

}  // namespace ranvier::fuse

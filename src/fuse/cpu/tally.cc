#include "fuse/cpu/tally.h"

#include <cmath>
#include <utility>

#include "fuse/cpu/tuning.h"
#include "ranvier/cpu/bands.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {
namespace {

using namespace cpu::detail;
using cpu::Isa;

template <class T>
void add_events(std::span<const int32_t> targets, T weight, const Tally<T>& tally) {
  if (!std::isfinite(weight)) {
    for (const int32_t target : targets) tally.rest()[target] = weight;
    tally.note_rest();
    return;
  }
  uint8_t* counts = tally.counts();
  asm("" : "+r"(counts));  // Else GCC adds the counts' offset to every target.
#pragma GCC unroll 8
  for (const int32_t target : targets) {
    if (++counts[target] == 0) [[unlikely]] {
      tally.rest()[target] += 256 * weight;
      tally.note_rest();
    }
  }
}

/// Counts for the targets in `own`.
template <Isa kSet, Connectivity C, class T>
void count_rows(IsaTag<kSet> isa, const C& conn, std::span<const int32_t> rows, Span own, T weight,
                const Tally<T>& tally) {
  const float one = 1;
  const StoredRows<float, C, SharedWeight<float>> matrix(conn, {&one});
  // A few rows that this thread listed are still in its cache.
  if (rows.size() > kFetchedRows || own.size() < conn.cols) {
    for (size_t k = 0; k < std::min(kFetchedRows, rows.size()); ++k) fetch_row(conn, rows[k]);
  }
  RunBuffer<float> buffer;
  Run<float> run;
  for (size_t k = 0; k < rows.size(); ++k) {
    if (k + kFetchedRows < rows.size()) fetch_row(conn, rows[k + kFetchedRows]);
    for (Span rest = matrix.open(rows[k]); matrix.next(rest, buffer, run);) {
      std::span targets(run.targets, run.size);
      if (own.size() < matrix.cols())
        targets = std::span(buffer.targets, keep_band(isa, run, own, buffer));
      add_events(targets, weight, tally);
    }
  }
}

/// The same for long rows, of which each thread reads only its own stretch after the first time.
template <Isa kSet, Connectivity C, class T>
void count_stretches(IsaTag<kSet> isa, const C& conn, std::span<const int32_t> rows, Span own,
                     std::span<Stretch> stretches, const Tally<T>& tally) {
  const auto is_own = [&](int32_t target) { return is_target(target - own.begin, own.size()); };
  const auto start_of = [&](int32_t row) {
    return address_of(conn.indices, conn.span(row).begin + stretches[row].begin, sizeof(int32_t));
  };
  for (const int32_t row : rows) prefetch(start_of(row));
  RunBuffer<float> buffer;
  for (size_t k = 0; k < rows.size(); ++k) {
    Stretch& stretch = stretches[rows[k]];
    if (stretch.end < 0) {
      count_rows(isa, conn, rows.subspan(k, 1), own, tally.weight(), tally);
      const Span span = conn.span(rows[k]);
      const std::span all(conn.indices + span.begin, span.size());
      const auto first = std::ranges::find_if(all, is_own);
      const auto last = std::find_if(all.rbegin(), std::reverse_iterator(first), is_own).base();
      stretch = {static_cast<int32_t>(first - all.begin()),
                 static_cast<int32_t>(last - all.begin()),
                 std::count_if(first, last, is_own) < last - first};
      continue;
    }
    const int32_t* targets = conn.indices + conn.span(rows[k]).begin;
    uintptr_t ahead = start_of(rows[std::min(k + 1, rows.size() - 1)]);
    for (int32_t first = stretch.begin; first < stretch.end; first += 64) {
      for (int line = 0; line < 4; ++line) prefetch(std::exchange(ahead, ahead + kCacheLine));
      std::span piece(targets + first, std::min(stretch.end - first, 64));
      if (stretch.has_others) {
        const Run<float> run{.targets = piece.data(), .size = std::ssize(piece)};
        piece = std::span(buffer.targets, keep_band(isa, run, own, buffer));
      }
      add_events(piece, tally.weight(), tally);
    }
  }
}

template <class Visit>
void visit_tally(const Product& product, const Visit& visit) {
  if (product.result_dtype == DType::kFloat64)
    return visit(Tally<double>{product.result, product.matrix.cols});
  visit(Tally<float>{product.result, product.matrix.cols});
}

}  // namespace

void TallyPush::bind(const Product& product) {
  product_ = product;
  const MatrixRef& m = product.matrix;
  if (stretches_.size() == 1 || m.entries / m.rows < kStretchedRow || m.entries > INT32_MAX) return;
  for (std::vector<Stretch>& own : stretches_) own.assign(m.rows, {});
}

void TallyPush::begin(const Product& product) const {
  visit_tally(product_, [&]<class T>(const Tally<T>& tally) {
    const T weight = *static_cast<const T*>(product.matrix.weights.data);
    // Other cores hold these lines, so they are written only to change them.
    if (tally.has_rest() != 0) {
      std::fill_n(tally.rest(), tally.size, 0);
      tally.has_rest() = 0;
    }
    if (tally.weight() != weight) tally.weight() = weight;
  });
}

int64_t TallyPush::events(int64_t turn) const {
  int64_t rows = 0;
  for (int64_t k = 0; k < lists_.shares(); ++k) rows += std::ssize(lists_.rows(turn, k));
  return rows * product_.matrix.entries / product_.matrix.rows;
}

void TallyPush::count(int64_t turn, Span targets, int64_t share) const {
  const bool is_part = targets.size() < product_.matrix.cols;
  const std::span<Stretch> stretches =
      is_part ? std::span(stretches_[share]) : std::span<Stretch>();
  visit_tally(product_, [&]<class T>(const Tally<T>& tally) {
    std::fill_n(tally.counts() + targets.begin, targets.size(), 0);
    try {
      visit_connectivity(product_.matrix, [&](const auto& conn) {
        with_isa([&](auto isa) {
          for (int64_t source = 0; source < lists_.shares(); ++source) {
            const std::span rows = lists_.rows(turn, source);
            stretches.empty() ? count_rows(isa, conn, rows, targets, tally.weight(), tally)
                              : count_stretches(isa, conn, rows, targets, stretches, tally);
          }
        });
      });
    } catch (...) {
      std::fill_n(tally.rest() + targets.begin, targets.size(), static_cast<T>(NAN));
      tally.note_rest();
      throw;
    }
  });
}

}  // namespace ranvier::fuse

#include "fuse/cpu_tally.h"

#include <cmath>
#include <cstring>

#include "fuse/tuning.h"
#include "ranvier/cpu/active.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {
namespace {

using namespace cpu::detail;
using cpu::Isa;

/// Appends the active ones of `rows` to a list that has room for them all, and returns its length.
size_t list_events(const uint8_t* events, Span rows, int32_t* list, size_t count) {
  return with_isa([=](auto isa) {
    int32_t* end = list + count;
    int64_t first = rows.begin;
    for (; first + 64 <= rows.end; first += 64) {
      // A branch on a word's first event would be mispredicted as often as it is taken.
      uint64_t bits = nonzero_bytes(isa, events + first);
      do {
        *end = static_cast<int32_t>(first + std::countr_zero(bits));
        end += bits != 0 ? 1 : 0;
        bits &= bits - 1;
      } while (bits != 0);
    }
    // Eight at a time, since nearly all are silent.
    for (; first < rows.end; first += 8) {
      uint64_t word = 1;
      if (first + 8 <= rows.end) std::memcpy(&word, events + first, 8);
      for (int64_t row = first; word != 0 && row < std::min(first + 8, rows.end); ++row) {
        *end = static_cast<int32_t>(row);
        end += events[row] != 0 ? 1 : 0;
      }
    }
    return static_cast<size_t>(end - list);
  });
}

template <class Visit>
void visit_connectivity(const MatrixRef& m, const Visit& visit) {
  const auto* indices = static_cast<const int32_t*>(m.indices.data);
  if (m.format == Format::kFixed)
    return visit(FixedRows<>{m.rows, m.cols, m.entries / m.rows, indices});
  visit(CompressedRows<>{m.rows, m.cols, m.entries, indices,
                         static_cast<const int32_t*>(m.indptr.data)});
}

template <Connectivity C>
void fetch_row(const C& conn, int32_t row) {
  const uintptr_t start = address_of(conn.indices, conn.span(row).begin, sizeof(int32_t));
  for (uintptr_t line = 0; line < kFetchedLines; ++line) prefetch(start + line * kCacheLine);
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
}

template <class T>
void add_events(std::span<const int32_t> targets, T weight, const Tally<T>& tally) {
  if (!std::isfinite(weight)) {
    for (const int32_t target : targets) tally.rest()[target] = weight;
    return;
  }
  uint8_t* const counts = tally.counts();
#pragma GCC unroll 8
  for (const int32_t target : targets) {
    if (++counts[target] == 0) [[unlikely]] {
      tally.rest()[target] += 256 * weight;
      __atomic_store_n(&tally.has_rest(), -1, __ATOMIC_RELAXED);
    }
  }
}

/// Copies the targets that lie in `own`, and returns their number. It may write 16 more.
template <Isa kSet>
size_t keep_own(IsaTag<kSet> /*isa*/, std::span<const int32_t> targets, Span own, int32_t* kept) {
  size_t count = 0;
  for (const int32_t target : targets) {
    kept[count] = target;
    count += is_target(target - own.begin, own.size()) ? 1 : 0;
  }
  return count;
}

#ifdef __x86_64__
[[RANVIER_TARGET_AVX512]] inline size_t keep_own(IsaTag<Isa::kAvx512> /*isa*/,
                                                 std::span<const int32_t> targets, Span own,
                                                 int32_t* kept) {
  size_t count = 0;
  for (size_t k = 0; k < targets.size(); k += 16) {
    __mmask16 mask = _bzhi_u32(0xffff, std::min<size_t>(targets.size() - k, 16));
    const __m512i block = _mm512_maskz_loadu_epi32(mask, &targets[k]);
    mask =
        _mm512_mask_cmpge_epi32_mask(mask, block, _mm512_set1_epi32(static_cast<int>(own.begin)));
    mask = _mm512_mask_cmplt_epi32_mask(mask, block, _mm512_set1_epi32(static_cast<int>(own.end)));
    _mm512_storeu_si512(kept + count, _mm512_maskz_compress_epi32(mask, block));
    count += std::popcount(mask);
  }
  return count;
}
#endif

/// Counts for the targets in `own`.
template <Isa kSet, Connectivity C, class T>
void count_rows(IsaTag<kSet> isa, const C& conn, std::span<const int32_t> rows, Span own, T weight,
                const Tally<T>& tally) {
  const float one = 1;
  const StoredRows<float, C, SharedWeight<float>> matrix(conn, {&one});
  for (size_t k = 0; k < std::min(kFetchedRows, rows.size()); ++k) fetch_row(conn, rows[k]);
  RunBuffer<float> buffer;
  Run<float> run;
  for (size_t k = 0; k < rows.size(); ++k) {
    if (k + kFetchedRows < rows.size()) fetch_row(conn, rows[k + kFetchedRows]);
    for (Span rest = matrix.open(rows[k]); matrix.next(rest, buffer, run);) {
      std::span targets(run.targets, run.size);
      if (own.size() < matrix.cols())
        targets = {buffer.targets, keep_own(isa, targets, own, buffer.targets)};
      add_events(targets, weight, tally);
    }
  }
}

}  // namespace

TallyPush::TallyPush(const Product& product, std::span<std::byte> scratch, int64_t offset,
                     int64_t source_size, int64_t source_shares, int64_t shares)
    : product_(product),
      offset_(offset),
      source_size_(source_size),
      lists_(source_shares),
      failures_(shares) {
  for (int64_t k = 0; k < source_shares; ++k) {
    lists_[k].rows = reinterpret_cast<int32_t*>(scratch.data()) +
                     rows_of(share_of(source_size, source_shares, k)).begin;
  }
}

Span TallyPush::rows_of(Span elements) const {
  return {std::clamp<int64_t>(elements.begin - offset_, 0, product_.matrix.rows),
          std::clamp<int64_t>(elements.end - offset_, 0, product_.matrix.rows)};
}

void TallyPush::list(const uint8_t* source, Span block, int64_t share) {
  List& list = lists_[share];
  list.is_made = true;
  const Span rows = rows_of(block);
  if (rows.size() == 0) return;
  const size_t known = list.count;
  list.count = list_events(source + offset_, rows, list.rows, known);
  visit_connectivity(product_.matrix, [&](const auto& conn) {
    for (size_t k = known; k < std::min(list.count, known + kFetchedRows); ++k)
      fetch_row(conn, list.rows[k]);
  });
}

template <class T, Connectivity C>
void TallyPush::count(const C& conn, Team* team) {
  const Tally<T> tally{product_.result, conn.cols};
  const T weight = *static_cast<const T*>(product_.matrix.weights.data);
  if (tally.has_rest() != 0) std::fill_n(tally.rest(), tally.size, 0);
  tally.has_rest() = std::isfinite(weight) ? 0 : -1;
  tally.weight() = std::isfinite(weight) ? weight : 0;
  share(team, std::ssize(failures_), [&](int64_t k) {
    const Span own = share_of(conn.cols, std::ssize(failures_), k);
    std::fill_n(tally.counts() + own.begin, own.size(), 0);
    try {
      with_isa([&](auto isa) {
        for (const List& list : lists_)
          count_rows(isa, conn, {list.rows, list.count}, own, weight, tally);
      });
    } catch (...) {
      failures_[k] = std::current_exception();
    }
  });
}

void TallyPush::run(Team* team) {
  if (!lists_[0].is_made) {
    const auto* source = static_cast<const uint8_t*>(product_.by_row.array.data) - offset_;
    share(team, std::ssize(lists_),
          [&](int64_t k) { list(source, share_of(source_size_, std::ssize(lists_), k), k); });
  }
  visit_connectivity(product_.matrix, [&](const auto& conn) {
    if (product_.result_dtype == DType::kFloat64) return count<double>(conn, team);
    count<float>(conn, team);
  });
  for (List& list : lists_) list = {list.rows};
  std::exception_ptr first;
  for (std::exception_ptr& failure : failures_) {
    if (!first) first = failure;
    failure = nullptr;
  }
  if (first) std::rethrow_exception(first);
}

void TallyPush::fill_with_nan() const {
  const Tally<std::byte> tally{product_.result, product_.matrix.cols};
  tally.has_rest() = -1;
  std::memset(tally.rest(), 0xff, tally.size * size_of(product_.result_dtype));
}

}  // namespace ranvier::fuse

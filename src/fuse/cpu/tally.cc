#include "fuse/cpu/tally.h"

#include <array>
#include <cmath>
#include <utility>

#include "fuse/cpu/events.h"
#include "fuse/cpu/tuning.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {
namespace {

using namespace cpu::detail;
using cpu::Isa;

template <class Visit>
void visit_connectivity(const MatrixRef& m, const Visit& visit) {
  const auto* indices = static_cast<const int32_t*>(m.indices.data);
  if (m.format == Format::kFixed)
    return visit(FixedRows<>{m.rows, m.cols, m.entries / m.rows, indices});
  visit(CompressedRows<>{m.rows, m.cols, m.entries, indices,
                         static_cast<const int32_t*>(m.indptr.data)});
}

template <Connectivity C>
void fetch_row(const C& conn, int64_t row) {
  const uintptr_t start = address_of(conn.indices, conn.span(row).begin, sizeof(int32_t));
  for (uintptr_t line = 0; line < kFetchedLines; ++line) prefetch(start + line * kCacheLine);
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
}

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
/// For each mask of eight lanes, the numbers of those that are set, a byte each.
constexpr auto kSetLanes = [] {
  std::array<uint64_t, 256> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    for (int lane = 7; lane >= 0; --lane) {
      if ((mask >> lane & 1) != 0) table[mask] = table[mask] << 8 | lane;
    }
  }
  return table;
}();

[[RANVIER_TARGET_AVX2]] inline size_t keep_own(IsaTag<Isa::kAvx2> /*isa*/,
                                               std::span<const int32_t> targets, Span own,
                                               int32_t* kept) {
  const __m256i below = _mm256_set1_epi32(static_cast<int>(own.begin - 1));
  const __m256i end = _mm256_set1_epi32(static_cast<int>(own.end));
  size_t count = 0;
  size_t k = 0;
  for (; k + 8 <= targets.size(); k += 8) {
    const __m256i block = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&targets[k]));
    const __m256i inside =
        _mm256_and_si256(_mm256_cmpgt_epi32(block, below), _mm256_cmpgt_epi32(end, block));
    const auto mask = static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(inside)));
    const __m256i order =
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(kSetLanes[mask])));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(kept + count),
                        _mm256_permutevar8x32_epi32(block, order));
    count += std::popcount(mask);
  }
  return count + keep_own(IsaTag<Isa::kBaseline>(), targets.subspan(k), own, kept + count);
}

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
        targets = {buffer.targets, keep_own(isa, targets, own, buffer.targets)};
      add_events(targets, weight, tally);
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

TallyPush::TallyPush(const Product& product, int64_t offset, int64_t source_size,
                     int64_t source_shares)
    : product_(product), offset_(offset), source_size_(source_size) {
  constexpr int64_t kWords = sizeof(Line) / sizeof(int32_t);
  memory_ =
      std::make_unique_for_overwrite<Line[]>(2 * (product.matrix.rows / kWords + source_shares));
  auto* next = reinterpret_cast<int32_t*>(memory_.get());
  for (std::vector<int32_t*>& lists : lists_) {
    for (int64_t k = 0; k < source_shares; ++k) {
      lists.push_back(next);
      next += (rows_of(share_of(source_size, source_shares, k)).size() / kWords + 1) * kWords;
      *lists.back() = 0;
    }
  }
}

Span TallyPush::rows_of(Span elements) const {
  return {std::clamp<int64_t>(elements.begin - offset_, 0, product_.matrix.rows),
          std::clamp<int64_t>(elements.end - offset_, 0, product_.matrix.rows)};
}

void TallyPush::list(int64_t turn, const uint8_t* source, Span block, int64_t share,
                     bool is_first) const {
  int32_t* const list = lists_[turn & 1][share];
  const Span rows = rows_of(block);
  if (rows.size() == 0) {
    if (is_first && *list != 0) *list = 0;
    return;
  }
  visit_connectivity(product_.matrix, [&](const auto& conn) {
    *list = with_isa([=, events = source + offset_](auto isa) {
      const int32_t known = is_first ? 0 : *list;
      int32_t count = known;
      for_each_event(isa, events, rows, [&](int64_t row) {
        if (std::cmp_less(count - known, kFetchedRows)) fetch_row(conn, row);
        list[++count] = static_cast<int32_t>(row);
      });
      return count;
    });
  });
}

void TallyPush::begin(int64_t turn, const Product& product, bool is_listed, Team* team) const {
  if (!is_listed) {
    const auto* source = static_cast<const uint8_t*>(product.by_row.array.data) - offset_;
    const int64_t shares = std::ssize(lists_[0]);
    share(team, shares,
          [&](int64_t k) { list(turn, source, share_of(source_size_, shares, k), k, true); });
  }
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

void TallyPush::count(int64_t turn, Span targets) const {
  visit_tally(product_, [&]<class T>(const Tally<T>& tally) {
    for (const int32_t* list : lists_[turn & 1]) __builtin_prefetch(list);
    std::fill_n(tally.counts() + targets.begin, targets.size(), 0);
    try {
      visit_connectivity(product_.matrix, [&](const auto& conn) {
        with_isa([&](auto isa) {
          for (const int32_t* list : lists_[turn & 1])
            count_rows(isa, conn, {list + 1, list + 1 + *list}, targets, tally.weight(), tally);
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

#include "fuse/cpu_tally.h"

#include <cmath>

#include "fuse/tuning.h"
#include "ranvier/cpu/active.h"
#include "ranvier/cpu/rows.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {
namespace {

using namespace cpu::detail;
using cpu::Isa;

std::span<const int32_t> list_events(const uint8_t* events, Span rows, int32_t* list) {
  return with_isa([=](auto isa) {
    size_t count = 0;
    int64_t first = rows.begin;
    for (; first + 64 <= rows.end; first += 64) {
      const uint64_t bits = nonzero_bytes(isa, events + first);
      for_each_bit(&bits, 0, 1,
                   [&](int64_t i) { list[count++] = static_cast<int32_t>(first + i); });
    }
    for (; first < rows.end; ++first) {
      if (events[first] != 0) list[count++] = static_cast<int32_t>(first);
    }
    return std::span<const int32_t>(list, count);
  });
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
template <Isa kSet, class Rows, class T>
void count_rows(IsaTag<kSet> isa, const Rows& matrix, std::span<const int32_t> rows, Span own,
                T weight, const Tally<T>& tally) {
  const auto fetch = [&](size_t k) {
    if (k >= rows.size()) return;
    const uintptr_t start = matrix.footprint(rows[k]).indices;
    for (uintptr_t line = 0; line < kFetchedLines; ++line) prefetch(start + line * kCacheLine);
    asm volatile("");  // GCC drops the calls of a function that only prefetches.
  };
  for (size_t k = 0; k < kFetchedRows; ++k) fetch(k);
  RunBuffer<float> buffer;
  Run<float> run;
  for (size_t k = 0; k < rows.size(); ++k) {
    fetch(k + kFetchedRows);
    for (Span rest = matrix.open(rows[k]); matrix.next(rest, buffer, run);) {
      std::span targets(run.targets, run.size);
      if (own.size() < matrix.cols())
        targets = {buffer.targets, keep_own(isa, targets, own, buffer.targets)};
      add_events(targets, weight, tally);
    }
  }
}

}  // namespace

template <class T, Connectivity C>
void TallyPush::count(const C& conn, const Product& product, Team* team) {
  const Tally<T> tally{product.result, conn.cols};
  const T weight = *static_cast<const T*>(product.matrix.weights.data);
  if (tally.has_rest() != 0) std::fill_n(tally.rest(), tally.size, 0);
  tally.has_rest() = std::isfinite(weight) ? 0 : -1;
  tally.weight() = std::isfinite(weight) ? weight : 0;
  const float one = 1;
  const StoredRows<float, C, SharedWeight<float>> matrix(conn, {&one});
  share(team, std::ssize(lists_), [&](int64_t k) {
    const Span own = share_of(conn.cols, std::ssize(lists_), k);
    std::fill_n(tally.counts() + own.begin, own.size(), 0);
    try {
      with_isa([&](auto isa) {
        for (const List& list : lists_) count_rows(isa, matrix, list.rows, own, weight, tally);
      });
    } catch (...) {
      lists_[k].failure = std::current_exception();
    }
  });
  for (const List& list : lists_) {
    if (list.failure) std::rethrow_exception(list.failure);
  }
}

void TallyPush::run(const Product& product, std::span<std::byte> scratch, Team* team) {
  const MatrixRef& m = product.matrix;
  share(team, std::ssize(lists_), [&](int64_t k) {
    const Span own = share_of(source_size_, std::ssize(lists_), k);
    const Span rows{std::clamp<int64_t>(own.begin - offset_, 0, m.rows),
                    std::clamp<int64_t>(own.end - offset_, 0, m.rows)};
    lists_[k].rows = list_events(static_cast<const uint8_t*>(product.by_row.array.data), rows,
                                 reinterpret_cast<int32_t*>(scratch.data()) + rows.begin);
  });
  const auto count_in = [&](const auto& conn) {
    if (product.result_dtype == DType::kFloat64) return count<double>(conn, product, team);
    count<float>(conn, product, team);
  };
  const auto* indices = static_cast<const int32_t*>(m.indices.data);
  if (m.format == Format::kFixed)
    return count_in(FixedRows<>{m.rows, m.cols, m.entries / m.rows, indices});
  const auto* indptr = static_cast<const int32_t*>(m.indptr.data);
  count_in(CompressedRows<>{m.rows, m.cols, m.entries, indices, indptr});
}

}  // namespace ranvier::fuse

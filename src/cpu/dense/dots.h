// C = X W^T, as dot products of the vectors of X with the rows of W.
//
// Every dot product adds its terms in the same order, whichever others are computed beside it.
#pragma once

#include "cpu/dense/blocks.h"
#include "cpu/simd.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

/// The dot products of four rows with kVectors vectors, which lie `stride` apart.
template <class V, int kVectors, class Sum>
void dot_tile(const Sum* const (&rows)[4], const Sum* vectors, int64_t stride, int64_t length,
              Sum (&totals)[kVectors][4]) {
  typename V::Register sums[kVectors][4] = {};
  const auto add = [&](int64_t k, auto... count) {
    typename V::Register x[kVectors];
    typename V::Register w;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) V::load(x[v], vectors + v * stride + k, count...);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      V::load(w, rows[i] + k, count...);
      if constexpr (kVectors > 1) V::hold(w);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) V::multiply_add(sums[v][i], w, x[v]);
    }
  };
  // The odd terms come first, while the sums need no registers yet.
  const int64_t odd = length & (V::kWidth - 1);
  if (odd != 0) add(0, odd);
  for (int64_t k = odd; k < length; k += V::kWidth) add(k);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) V::totals(sums[v], totals[v]);
}

template <class Sum>
struct DotProducts {
  const Sum* x;  ///< Row-major, like `weights`.
  const Sum* weights;
  int64_t length;
  DenseResult result;

  void all(Executor* executor) const {
    const int64_t work = capped_product(result.rows + 4, (length + 16) * result.cols);
    const Cuts cuts{work / kTaskMultiplies, kDotVectors, kMaxNeurons + 1,
                    result.rows < result.cols};
    for_blocks<Sum>(result, cuts, nullptr, executor, [&](const Block<Sum>& c) {
      length > kPiece&& c.rows.size() >= kPackedVectors ? packed(c) : in_place(c);
    });
  }

  /// The others become 0.
  void only(const ActiveMask& wanted, Executor* executor) const {
    const int64_t work = capped_product(2 * wanted.total, length + 16);
    const bool is_cached = kMostListed * length * kSize <= kDenseCachedBytes;
    const Cuts cuts{work / kTaskMultiplies, kUnpackedBlockRows, is_cached ? kMostListed : 64, true};
    for_blocks<Sum>(result, cuts, nullptr, executor, [&](const Block<Sum>& c) {
      with_isa([&]<class Tag>(Tag) { DotProducts(*this).wanted_of<Simd<Sum, Tag>>(c, wanted); });
    });
  }

 private:
  static constexpr int64_t kSize = sizeof(Sum);
  static constexpr int64_t kPiece = kDotPieceBytes / kSize;
  static constexpr int64_t kMostListed = 256;

  /// The same piece of some vectors and of some rows.
  struct Pieces {
    const Sum* vectors;
    const Sum* rows;
    int64_t stride;
    int64_t first;  ///< Where in a row it starts.
  };

  void in_place(const Block<Sum>& c) const {
    const int64_t panel = kPiece / std::clamp<int64_t>(length, 1, kPiece) * 4;
    for (int64_t row = c.cols.begin; row < c.cols.end; row += panel) {
      for (int64_t k = 0; k == 0 || k < length; k += kPiece) {
        const Pieces pieces{x + c.rows.begin * length + k, weights + row * length + k, length, k};
        pass_vectors(pieces, c, {row, std::min(row + panel, c.cols.end)}, [] {});
      }
    }
  }

  /// Pieces that lie far apart compete for the same sets of the caches, unlike their copies.
  [[gnu::noinline]] void packed(const Block<Sum>& c) const {
    constexpr int64_t kPanel = 8;
    alignas(kCacheLine) Sum vectors[kDotVectors * kPiece];
    alignas(kCacheLine) Sum panel[kPanel * kPiece];
    constexpr size_t kPanelBytes = kPanel * kDotPieceBytes;
    const auto lines_each = ceil_div<int64_t>(3 * kPanelBytes / kCacheLine, c.rows.size());
    for (int64_t k = 0; k < length; k += kPiece) {
      const auto copy = [&](const Sum* from, Span rows, Sum* to) {
        for (int64_t row = rows.begin; row < rows.end; ++row, to += kPiece) {
          std::copy_n(from + row * length + k, std::min(kPiece, length - k), to);
        }
      };
      copy(x, c.rows, vectors);
      for (int64_t row = c.cols.begin; row < c.cols.end; row += kPanel) {
        const Span rows{row, std::min(row + kPanel, c.cols.end)};
        copy(weights, rows, panel);
        size_t fetched = 0;
        pass_vectors({vectors, panel, kPiece, k}, c, rows, [&] {
          for (int64_t i = 0; i < lines_each && fetched < kPanelBytes; ++i, fetched += kCacheLine) {
            const auto next = rows.end + static_cast<int64_t>(fetched / kDotPieceBytes);
            prefetch(address_of(weights, next * length + k, kSize) + fetched % kDotPieceBytes);
          }
        });
      }
    }
  }

  /// A few rows stay in L1 while all the vectors pass, three at a time.
  template <class Meanwhile>
  void pass_vectors(Pieces pieces, const Block<Sum>& c, Span rows,
                    const Meanwhile& meanwhile) const {
    for (int64_t vector = c.rows.begin, count = 0; vector < c.rows.end; vector += count) {
      const int64_t left = c.rows.end - vector;
      count = left == 4 ? 2 : std::min<int64_t>(left, 3);
      meanwhile();
      add_pieces(pieces, count, rows.size(), c.row(vector) + (rows.begin - c.cols.begin), c.stride);
      pieces.vectors += count * pieces.stride;
    }
  }

  void add_pieces(const Pieces& pieces, int64_t vectors, int64_t rows, Sum* sums,
                  int64_t sum_stride) const {
    with_constant<3>(vectors, [&]<int kVectors>(Constant<kVectors>) {
      with_isa([&]<class Tag>(Tag) {
        add_tiles<Simd<Sum, Tag>, kVectors>(pieces, rows, sums, sum_stride);
      });
    });
  }

  template <class V, int kVectors>
  void add_tiles(const Pieces& pieces, int64_t left, Sum* sums, int64_t sum_stride) const {
    auto [vectors, w, stride, k] = pieces;
    const int64_t terms = std::min(kPiece, length - k);
    Sum totals[kVectors][4];
    for (; left >= 4; left -= 4, w += 4 * stride, sums += 4) {
      dot_tile<V>({w, w + stride, w + 2 * stride, w + 3 * stride}, vectors, stride, terms, totals);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) V::store_four(sums + v * sum_stride, totals[v], k > 0);
    }
    for (int v = 0; left > 0 && v < kVectors; ++v) {
      Sum last[1][4];
      const Sum* end = w + (left - 1) * stride;
      dot_tile<V>({w, std::min(w + stride, end), end, end}, vectors + v * stride, 0, terms, last);
      Sum* own = sums + v * sum_stride;
      for (int64_t i = 0; i < left; ++i) own[i] = k > 0 ? own[i] + last[0][i] : last[0][i];
    }
  }

  template <class V>
  void wanted_of(const Block<Sum> c, const ActiveMask& wanted) const {
    const Span words{c.cols.begin / 64, ceil_div<int64_t>(c.cols.end, 64)};
    for (int64_t k = 0; k == 0 || k < length; k += kPiece) {
      for (int64_t vector = c.rows.begin; vector < c.rows.end; ++vector) {
        Sum* sums = c.row(vector);
        if (k == 0) std::fill_n(sums, c.cols.size(), Sum{0});
        int64_t rows[kMostListed + 3];
        Sum totals[kMostListed / 4][1][4];
        int64_t count = 0;
        for_each_bit(wanted.of(vector), words.begin, words.end,
                     [&](int64_t row) { rows[count++] = row; });
        if (count == 0) continue;
        std::fill_n(rows + count, 3, rows[count - 1]);
        const auto row = [&](int64_t i) { return weights + rows[i] * length + k; };
        for (int64_t i = 0; i < count; i += 4) {
          dot_tile<V>({row(i), row(i + 1), row(i + 2), row(i + 3)}, x + vector * length + k, 0,
                      std::min(kPiece, length - k), totals[i / 4]);
        }
        for (int64_t i = 0; i < count; ++i)
          sums[rows[i] - c.cols.begin] += totals[i >> 2][0][i & 3];
      }
    }
  }
};

}  // namespace ranvier::cpu::detail

// C (+)= A B, as sums of the rows of B: row i of C gains A[i, k] times row k of B.
//
// There are two ways. One lists the terms k of a row whose A[i, k] is not zero; the other takes all
// terms, for several rows at once. Both add an element's terms one by one in rising order, so the
// choice changes no result as long as B is finite.
#pragma once

#include <array>

#include "cpu/dense/blocks.h"
#include "cpu/simd.h"
#include "ranvier/cpu/rows.h"

namespace ranvier::cpu::detail {

/// The matrix A.
template <class Sum>
struct Coefficients {
  ActiveMask mask;    ///< Of each row, the terms that may not be skipped.
  const Sum* values;  ///< Null if they are the mask's ones and zeros.
  int64_t row_stride;
  int64_t term_stride;
};

/// Some rows of B, from a block's first column on. Kernels read them in strips of columns.
template <class Sum>
struct Panel {
  Span terms;
  const Sum* data;
  int64_t stride;
  int64_t strip_scale = 1;  ///< The strip of column j starts at j times this.
};

/// Sums in registers. If `kIsPartial`, only `last` elements of a row's last register exist.
template <class V, int kRows, int kRegisters, bool kIsPartial>
struct SumTile {
  using Sum = typename V::Element;
  using Register = typename V::Register;

  int64_t last;
  Register sums[kRows][kRegisters];

  void read(Register& to, const Sum* row, int j) const {
    if (kIsPartial && j == kRegisters - 1) return V::load(to, row + j * V::kWidth, last);
    V::load(to, row + j * V::kWidth);
  }

  template <class Visit>
  static void for_each(const Visit& visit) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      (visit(kIndex / kRegisters, kIndex % kRegisters), ...);
    }(std::make_integer_sequence<int, kRows * kRegisters>{});
  }

  void start(const Sum* from, int64_t stride, bool is_fresh) {
    if (is_fresh) return for_each([&](int i, int j) { sums[i][j] = Register{}; });
    for_each([&](int i, int j) { read(sums[i][j], from + i * stride, j); });
  }

  void add(const Sum* factors, int64_t stride, const Sum* row) {
    Register terms[kRegisters];
    Register factor;
    for_each([&](int i, int j) {
      if (i == 0) read(terms[j], row, j);
      if (j == 0) V::repeat(factor, factors[i * stride]);
      V::multiply_add(sums[i][j], factor, terms[j]);
    });
  }

  void finish(Sum* to, int64_t stride) const {
    for_each([&](int i, int j) {
      Sum* place = to + i * stride + j * V::kWidth;
      if (kIsPartial && j == kRegisters - 1) return V::store(place, sums[i][j], last);
      V::store(place, sums[i][j]);
    });
  }
};

/// Calls `visit(tile, column)` for strips of kRegisters registers, and for a narrower last one.
template <class V, int kRows, int kRegisters, class Visit>
void for_strips(int64_t width, const Visit& visit) {
  constexpr int64_t kStrip = kRegisters * V::kWidth;
  int64_t col = 0;
  for (; col + kStrip <= width; col += kStrip) {
    SumTile<V, kRows, kRegisters, false> tile;
    visit(tile, col);
  }
  if (col == width) return;
  with_constant<kRegisters>(ceil_div(width - col, V::kWidth), [&]<int kUsed>(Constant<kUsed>) {
    SumTile<V, kRows, kUsed, true> tile;
    tile.last = width - col - (kUsed - 1) * V::kWidth;
    visit(tile, col);
  });
}

/// Eight sums hide the latency of two multiply-add units.
inline constexpr int kListRegisters = 8;

/// Tiles have up to six rows, which with their operands fill 16 registers.
inline constexpr int kTileRegisters = 2;

/// Adds the listed terms of one row, `group` at a time. The panel starts on a word of the mask.
template <class V, class Sum>
void add_listed(const Coefficients<Sum>& a, const Panel<Sum>& b, const Block<Sum>& c, int64_t row,
                int64_t group) {
  int64_t offsets[kDenseDepth];
  Sum factors[kDenseDepth];
  const Sum one = 1;
  const Sum* values = a.values == nullptr ? &one : a.values + row * a.row_stride;
  const int64_t step = a.values == nullptr ? 0 : a.term_stride;
  const uint64_t* words = a.mask.of(row);
  Sum* sums = c.row(row);
  int64_t first = b.terms.begin - 64;
  uint64_t bits = 0;
  bool is_fresh = c.is_fresh;
  for (int64_t count = group; count == group; is_fresh = false) {
    for (count = 0; count < group; ++count, bits &= bits - 1) {
      while (bits == 0 && (first += 64) < b.terms.end) bits = words[first >> 6];
      if (bits == 0) break;
      const int64_t term = first + std::countr_zero(bits);
      offsets[count] = (term - b.terms.begin) * b.stride;
      factors[count] = values[term * step];
    }
    if (count == 0 && !is_fresh) return;
    for_strips<V, 1, kListRegisters>(c.cols.size(), [&](auto& tile, int64_t col) {
      const Sum* strip = b.data + col * b.strip_scale;
      tile.start(sums + col, 0, is_fresh);
      for (int64_t k = 0; k < count; ++k) tile.add(factors + k, 0, strip + offsets[k]);
      tile.finish(sums + col, 0);
    });
  }
}

template <class V, class Sum>
void add_by_lists(const Coefficients<Sum> a, const Panel<Sum> b, const Block<Sum> c,
                  int64_t group) {
  const Span words{b.terms.begin / 64, ceil_div<int64_t>(b.terms.end, 64)};
  for (int64_t first = c.rows.begin; first < c.rows.end; first += 64) {
    const int64_t count = std::min<int64_t>(64, c.rows.end - first);
    const uint64_t live = c.is_fresh ? low_bits(count) : live_rows(a.mask, first, count, words);
    for_each_bit(&live, 0, 1, [&](int64_t i) { add_listed<V>(a, b, c, first + i, group); });
  }
}

/// Writes some of a row's bits as ones and zeros, in whole fours. `terms` starts on a four.
template <class Sum>
void expand_bits(const uint64_t* words, Span terms, Sum* to) {
  static constexpr auto kFours = [] {
    std::array<Sum, 64> fours{};
    for (int i = 0; i < 64; ++i) fours[i] = static_cast<Sum>((i / 4 >> i % 4) & 1);
    return fours;
  }();
  for (int64_t k = terms.begin; k < terms.end; k += 4, to += 4) {
    std::memcpy(to, &kFours[(words[k >> 6] >> (k & 63) & 15) * 4], 4 * sizeof(Sum));
  }
}

/// Adds all of a panel's terms, at most kDenseDepth, to kRows rows.
template <class V, int kRows, class Sum>
void add_tile_rows(const Coefficients<Sum>& a, const Panel<Sum>& b, const Block<Sum>& c,
                   int64_t row) {
  alignas(kCacheLine) Sum copy[kRows * kDenseDepth];
  const int64_t depth = b.terms.size();
  const Sum* factors = copy;
  int64_t row_stride = kDenseDepth;
  int64_t term_stride = 1;
  if (a.values == nullptr) {
    for (int i = 0; i < kRows; ++i)
      expand_bits(a.mask.of(row + i), b.terms, copy + i * kDenseDepth);
  } else {
    factors = a.values + row * a.row_stride + b.terms.begin * a.term_stride;
    row_stride = a.row_stride;
    term_stride = a.term_stride;
  }
  // So many lines that lie far apart would not stay in the cache from one strip to the next.
  if (row_stride == 1 && b.strip_scale > 1) {
    for (int64_t k = 0; k < depth; ++k) {
      std::memcpy(copy + k * kRows, factors + k * term_stride, kRows * sizeof(Sum));
    }
    factors = copy;
    term_stride = kRows;
  }
  for_strips<V, kRows, kTileRegisters>(c.cols.size(), [&](auto& tile, int64_t col) {
    Sum* sums = c.row(row) + col;
    const Sum* strip = b.data + col * b.strip_scale;
    tile.start(sums, c.stride, c.is_fresh);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) prefetch(address_of(sums, i * c.stride, sizeof(Sum)) + 128);
    for (int64_t k = 0; k < depth; ++k) {
      prefetch(address_of(strip, k * b.stride, sizeof(Sum)) + 256);
      tile.add(factors + k * term_stride, row_stride, strip + k * b.stride);
    }
    tile.finish(sums, c.stride);
  });
}

template <class Sum>
void add_by_tiles(const Coefficients<Sum>& a, const Panel<Sum>& b, const Block<Sum>& c) {
  // Each height is a function of its own, which leaves the compiler registers for its loop.
  const auto add = [&]<int kRows>(Constant<kRows>, int64_t row) {
    with_isa([&]<class Tag>(Tag) {
      add_tile_rows<Simd<Sum, Tag>, kRows>(Coefficients(a), Panel(b), Block(c), row);
    });
    return kRows;
  };
  for (int64_t row = c.rows.begin; row < c.rows.end;) {
    const int64_t left = c.rows.end - row;
    row += left >= 6 && left != 8 ? add(Constant<6>{}, row)
           : left >= 4            ? add(Constant<4>{}, row)
           : left >= 2            ? add(Constant<2>{}, row)
                                  : add(Constant<1>{}, row);
  }
}

/// to += factor from, rounded as the other ways round it.
template <class V, class Sum>
void add_row(Sum factor, const Sum* from, Sum* to, int64_t width) {
  typename V::Register repeated;
  V::repeat(repeated, factor);
  const auto add = [&](int64_t col, auto... count) {
    typename V::Register sum;
    typename V::Register term;
    V::load(sum, to + col, count...);
    V::load(term, from + col, count...);
    V::multiply_add(sum, repeated, term);
    V::store(to + col, sum, count...);
  };
  int64_t col = 0;
#pragma GCC unroll 4
  for (; col + V::kWidth <= width; col += V::kWidth) add(col);
  if (col < width) add(col, width - col);
}

/// C += A B a term at a time, where the mask has a row for each term. If few rows of C have several
/// terms, that beats turning the mask round to list them.
template <class Sum>
void add_by_terms(const Coefficients<Sum>& a, const Sum* b, int64_t terms,
                  const DenseResult& result, const Resources& resources) {
  const auto add = [&](int64_t begin, int64_t end) {
    with_isa([&, own = a, cols = result.cols, c = static_cast<Sum*>(result.data)]<class Tag>(Tag) {
      for (int64_t k = 0; k < terms; ++k) {
        for_each_bit(own.mask.of(k), begin, end, [&](int64_t row) {
          const Sum factor =
              own.values == nullptr ? 1 : own.values[k * own.row_stride + row * own.term_stride];
          add_row<Simd<Sum, Tag>>(factor, b + k * cols, c + row * cols, cols);
        });
      }
    });
  };
  resources.for_ranges(a.mask.words, a.mask.total * result.cols, kTaskElements, add);
}

/// One product, and how it is computed.
template <class Sum>
struct Combination {
  Coefficients<Sum> a;
  const Sum* b;  ///< Row-major, with the result's columns.
  int64_t terms;
  DenseResult result;

  /// Estimates, in cycles.
  double cost_by_lists() const {
    const auto listed = static_cast<double>(a.mask.total);
    const auto rows = static_cast<double>(result.rows);
    return listed * (kListedTermCycles + registers() * kListedRegisterCycles) +
           (result.accumulate ? std::min(listed, rows) : rows) * registers();
  }
  double cost_by_tiles() const {
    const auto rows = static_cast<double>(result.rows);
    return (rows * kTiledRegisterCycles + 1) * cost_of_reading() + rows * registers();
  }
  double cost_of_reading() const { return static_cast<double>(terms) * registers(); }

  void by_lists(Executor* executor) const {
    const int64_t listed = a.mask.total;
    const bool is_large = bytes() > kDenseCachedBytes;
    const bool packs = is_large && listed >= kPackedUses * terms &&
                       listed * kPackedSparsity >= result.rows * terms;
    const int64_t work =
        capped_product(listed + (result.accumulate ? 0 : result.rows), result.cols);
    const int64_t group =
        is_large && !packs && result.cols * kSize > kDenseBlockBytes ? kDenseStreams : kDenseDepth;
    const auto add = [&](const Panel<Sum>& panel, const Block<Sum>& block) {
      with_isa([&]<class Tag>(Tag) { add_by_lists<Simd<Sum, Tag>>(a, panel, block, group); });
    };
    const auto compute = [&](const Block<Sum>& block) {
      if (packs) return add_packed(block, kListRegisters, add);
      add({{0, terms}, b + block.cols.begin, result.cols}, block);
    };
    for_blocks<Sum>(result, cuts(work / kTaskElements, packs, packs), &a.mask, executor, compute);
  }

  void by_tiles(Executor* executor) const {
    const bool packs = result.rows >= kPackedRows && terms > kUnpackedDepth &&
                       bytes() > kDenseNearBytes && result.cols * kSize > 128;
    const int64_t depth = result.cols * kSize > 128 ? kUnpackedDepth : kDenseDepth;
    const auto add = [&](const Panel<Sum>& panel, const Block<Sum>& block) {
      add_by_tiles(a, panel, block);
    };
    const auto compute = [&](Block<Sum> block) {
      if (packs) return add_packed(block, kTileRegisters, add);
      for (int64_t k = 0; k < terms || block.is_fresh; k += depth, block.is_fresh = false) {
        const Sum* first = b + k * result.cols + block.cols.begin;
        add({{k, std::min(k + depth, terms)}, first, result.cols}, block);
      }
    };
    const int64_t work = capped_product(result.rows + 4, (terms + 4) * result.cols);
    for_blocks<Sum>(result, cuts(work / kTaskMultiplies, packs, terms > depth), nullptr, executor,
                    compute);
  }

 private:
  static constexpr int64_t kSize = sizeof(Sum);
  /// A spare row keeps the strips that are written together in different sets of the cache.
  static constexpr int64_t kPackedScale = kDenseDepth + 1;

  /// In a row of the result, at 32 bytes each.
  double registers() const {
    return static_cast<double>(ceil_div<int64_t>(result.cols * kSize, 32));
  }
  int64_t bytes() const { return terms * result.cols * kSize; }

  /// If reading B is much of a block's cost, a wide result is best cut into columns.
  Cuts cuts(int64_t tasks, bool packs, bool shares_b) const {
    return {tasks, packs ? kPackedBlockRows : kUnpackedBlockRows,
            (packs ? kDenseBlockBytes : kUnpackedBlockBytes) / kSize,
            shares_b && result.rows < 2 * result.cols};
  }

  /// Copies each panel so that a strip's rows lie side by side, and stay in the L2 cache.
  template <class Add>
  [[gnu::noinline]] void add_packed(Block<Sum> block, int strip_registers, const Add& add) const {
    alignas(kCacheLine) Sum packed[kPackedScale * kDenseBlockBytes / kSize];
    for (int64_t first = 0; first < terms; first += kDenseDepth, block.is_fresh = false) {
      const Span span{first, std::min(first + kDenseDepth, terms)};
      const int64_t strip = with_isa([&]<class Tag>(Tag) {
        return pack<Simd<Sum, Tag>>(span, block.cols, strip_registers, packed);
      });
      add({span, packed, strip, kPackedScale}, block);
    }
  }

  /// Returns the columns in a strip.
  template <class V>
  int64_t pack(Span span, Span cols, int strip_registers, Sum* packed) const {
    const int64_t strip = strip_registers * V::kWidth;
    const int64_t stride = result.cols;
    const Sum* from = b + span.begin * stride + cols.begin;
    for (int64_t k = 0; k < span.size(); ++k, from += stride) {
      for (int64_t col = 0; col < cols.size(); col += V::kWidth) {
        const int64_t within = col & (strip - 1);
        typename V::Register values;
        prefetch(address_of(from, 4 * stride + col, kSize));
        V::load(values, from + col, std::min(V::kWidth, cols.size() - col));
        V::store(packed + (col - within) * kPackedScale + k * strip + within, values);
      }
    }
    return strip;
  }
};

}  // namespace ranvier::cpu::detail

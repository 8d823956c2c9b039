// The one loop nest that every layout operation becomes, on either backend.
//
// Each axis maps the indices of a wide array onto those of a narrow one. A move fills the wide
// array from the narrow one. A sum is its transpose: it gives each narrow element the total of the
// wide ones that map to it. Both loop over their destination, so no two threads write one element.
#pragma once

#include "ranvier/core/dtype.h"

namespace ranvier::layout::detail {

/// What becomes of a wide index that lies outside the narrow axis. With kLinear none does, and with
/// kWindow it has no source.
enum class Map : uint8_t { kLinear, kWindow, kEdge, kWrap, kReflect, kSymmetric };

struct Axis {
  int64_t count;         ///< Of the destination's indices.
  int64_t to, from;      ///< The strides of the destination and the source, in words.
  int64_t wide, narrow;  ///< Extents. If the map mirrors, `narrow` is at least 2.
  int64_t shift;         ///< The wide index of narrow index 0.
  int64_t first;         ///< The narrow index at which a sum's destination begins.
  int32_t slope;         ///< See Step::limit.
  Map map;
};

/// Those of a view, and one for the parts of a complex number or the tiles of a short row.
inline constexpr int kMaxAxes = 17;

struct Step {
  char* to;
  const char* from;  ///< Null if every word is `value`.
  /// For 4-bit words: 1 if the first lies in the high half of its byte.
  int32_t to_half, from_half;
  int32_t bits;  ///< Of a word: 4 to 128.
  int32_t rank;
  DType sums;  ///< The type to add, or kNone for a move.
  /// A move copies a word only if the sum of index times slope is at most this.
  int64_t limit;
  uint64_t value[2];  ///< What is written in place of a copy, repeated to fill 16 bytes.
  Axis axes[kMaxAxes];
};

RANVIER_HOST_DEVICE int64_t modulo(int64_t x, int64_t period) {
  if (x < 0) x += period;
  if (x >= period) x -= period;
  if (x >= 0 && x < period) return x;
  x %= period;
  return x < 0 ? x + period : x;
}

RANVIER_HOST_DEVICE int64_t period_of(const Axis& axis) {
  if (axis.map == Map::kWrap) return axis.narrow;
  return 2 * axis.narrow - (axis.map == Map::kReflect ? 2 : 0);
}

/// Consecutive wide indices that map to `index`, `index + step`, and so on. `index` is negative
/// where they have no source. The length may reach beyond the axis.
struct Run {
  int64_t index, step, length;
};

RANVIER_HOST_DEVICE Run run_at(const Axis& axis, int64_t wide_index) {
  int64_t x = wide_index - axis.shift;
  if (x >= 0 && x < axis.narrow) return {x, 1, axis.narrow - x};
  if (axis.map == Map::kWindow) return {-1, 0, x < 0 ? -x : axis.wide};
  if (axis.map == Map::kEdge) return x < 0 ? Run{0, 0, -x} : Run{axis.narrow - 1, 0, axis.wide};
  const int64_t period = period_of(axis);
  x = modulo(x, period);
  if (x < axis.narrow) return {x, 1, axis.narrow - x};
  return {period - x - (axis.map == Map::kSymmetric ? 1 : 0), -1, period - x};
}

/// Where a move is, after some of its axes.
struct Place {
  int64_t to, from, level;
  bool has_source;

  RANVIER_HOST_DEVICE void advance(const Axis& axis, int64_t index) {
    const int64_t source = run_at(axis, index).index;
    to += index * axis.to;
    from += source * axis.from;
    level += index * axis.slope;
    has_source &= source >= 0;
  }
};

/// The place of row-major position `flat` among the first `rank` axes.
RANVIER_HOST_DEVICE Place place_of(const Step& step, int rank, int64_t flat) {
  Place place{step.to_half, step.from_half, 0, step.from != nullptr};
  for (int a = rank - 1; a > 0; --a) {
    const int64_t rest = flat / step.axes[a].count;
    place.advance(step.axes[a], flat - rest * step.axes[a].count);
    flat = rest;
  }
  if (rank > 0) place.advance(step.axes[0], flat);
  return place;
}

/// The wide indices that map to one narrow index: `straight` of them from `start`, and the rest,
/// which are mirrored, from `mirrored`.
struct Terms {
  int64_t count, straight, start, mirrored, step;

  RANVIER_HOST_DEVICE int64_t operator[](int64_t term) const {
    return term < straight ? start + term * step : mirrored + (term - straight) * step;
  }
};

RANVIER_HOST_DEVICE Terms terms_of(const Axis& axis, int64_t narrow_index) {
  const int64_t own = narrow_index + axis.shift;
  const bool is_first = narrow_index == 0;
  const bool is_last = narrow_index == axis.narrow - 1;
  if (axis.map == Map::kLinear) return {1, 1, own, 0, 1};
  if (axis.map == Map::kEdge) {
    const int64_t start = is_first ? 0 : own;
    const int64_t count = (is_last ? axis.wide : own + 1) - start;
    return {count, count, start, 0, 1};
  }
  const int64_t period = period_of(axis);
  const int64_t start = modulo(own, period);
  const int64_t straight = ceil_div(axis.wide - start, period);
  if (axis.map == Map::kWrap || (axis.map == Map::kReflect && (is_first || is_last))) {
    return {straight, straight, start, 0, period};
  }
  const int64_t mirrored =
      modulo(axis.shift - narrow_index - (axis.map == Map::kSymmetric ? 1 : 0), period);
  return {straight + ceil_div(axis.wide - mirrored, period), straight, start, mirrored, period};
}

/// A row of a sum's destination: its offset, and the rows of the source that add to it.
struct SumRow {
  int64_t to, terms;
  int64_t from;  ///< The offset of the one term that was asked for.
};

/// `flat` is a row-major position among all axes but the last.
RANVIER_HOST_DEVICE SumRow sum_row(const Step& step, int64_t flat, int64_t term) {
  SumRow row{0, 1, 0};
  for (int a = step.rank - 2; a >= 0; --a) {
    const Axis& axis = step.axes[a];
    const int64_t rest = a > 0 ? flat / axis.count : 0;
    const int64_t index = flat - rest * axis.count;
    const Terms terms = terms_of(axis, axis.first + index);
    const int64_t later = term < terms.count ? 0 : term / terms.count;
    row.to += index * axis.to;
    row.from += terms[term - later * terms.count] * axis.from;
    row.terms *= terms.count;
    flat = rest;
    term = later;
  }
  return row;
}

/// How elements of type T are added. Integers are added as unsigned, and wrap.
template <class T>
struct Adding {
  using Sum = T;
  static constexpr Sum kZero = 0;
};
template <>
struct Adding<double> {
  using Sum = double;
  static constexpr Sum kZero = -0.0;  // Which, unlike +0, changes no term.
};
template <>
struct Adding<float> : Adding<double> {};
template <>
struct Adding<Float16> {
  using Sum = float;
  static constexpr Sum kZero = -0.0F;
};
template <>
struct Adding<BFloat16> : Adding<Float16> {};

/// A byte that is true unless zero. A sum of them is their logical or.
struct Flag {
  uint8_t byte;

  Flag() = default;
  RANVIER_HOST_DEVICE explicit Flag(uint64_t total) : byte(total != 0 ? 1 : 0) {}
  RANVIER_HOST_DEVICE explicit operator uint64_t() const { return byte; }
};
template <>
struct Adding<Flag> : Adding<uint64_t> {};

RANVIER_HOST_DEVICE uint8_t load_half(const char* bytes, int64_t index) {
  return static_cast<uint8_t>(static_cast<uint8_t>(bytes[index >> 1]) >> (4 * (index & 1)) & 15);
}

/// Reads and writes the whole byte, so no other thread may be writing its other half.
RANVIER_HOST_DEVICE void store_half(char* bytes, int64_t index, uint8_t half) {
  const int shift = static_cast<int>(4 * (index & 1));
  bytes[index >> 1] = static_cast<char>((bytes[index >> 1] & (0xf0 >> shift)) | half << shift);
}

}  // namespace ranvier::layout::detail

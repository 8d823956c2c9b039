// Rewrites a step to have the fewest axes and the widest words. Its effect stays the same.
#pragma once

#include "layout/engine.h"

namespace ranvier::layout::detail {

/// Moves an address, and its half of a byte, by some words.
template <class Char>
void offset_by(Char*& address, int32_t& half, int bits, int64_t words) {
  if (address == nullptr) return;
  address += bits == 4 ? (half + words) >> 1 : words * (bits / 8);
  if (bits == 4) half = static_cast<int32_t>((half + words) & 1);
}

inline void erase_axis(Step& step, int axis) {
  for (int a = axis + 1; a < step.rank; ++a) step.axes[a - 1] = step.axes[a];
  --step.rank;
}

/// Whether the axis means the same after its indices are cut into equal parts, or grouped.
inline bool is_scalable(const Axis& axis) {
  const Map map = axis.map;
  return axis.slope == 0 && (map == Map::kLinear || map == Map::kWindow || map == Map::kWrap);
}

inline void scale(Axis& axis, int64_t times, int64_t over) {
  for (int64_t* field : {&axis.count, &axis.wide, &axis.narrow, &axis.shift, &axis.first}) {
    *field = *field * times / over;
  }
}

/// Gives the axis its plainest map, and a positive destination stride where the map allows.
inline void straighten(Step& step, Axis& axis) {
  if (axis.wide == axis.narrow && axis.shift == 0) {
    offset_by(step.from, step.from_half, step.bits, axis.first * axis.from);
    axis = {axis.count, axis.to, axis.from, axis.count, axis.count, 0, 0, axis.slope, Map::kLinear};
  } else if (axis.narrow == 1 && axis.map != Map::kWindow) {
    axis.map = Map::kWrap;
    axis.shift = 0;
    if (step.sums == DType::kNone) axis = linear_axis(axis.count, axis.to, 0);
  }
  if (axis.map != Map::kLinear || axis.slope != 0 || axis.to >= 0) return;
  offset_by(step.to, step.to_half, step.bits, (axis.count - 1) * axis.to);
  offset_by(step.from, step.from_half, step.bits, (axis.count - 1) * axis.from);
  axis.to = -axis.to;
  axis.from = -axis.from;
}

inline void merge_axes(Step& step) {
  for (int a = step.rank - 2; a >= 0; --a) {
    Axis& outer = step.axes[a];
    const Axis& inner = step.axes[a + 1];
    const bool moves = step.sums == DType::kNone;
    const bool are_totals = !moves && outer.narrow == 1 && inner.narrow == 1;
    const bool joins_in_source =
        (moves && outer.narrow == 1) || outer.from == inner.from * inner.wide;
    const bool joins_in_destination = outer.count == 1 || outer.to == inner.to * inner.count;
    if ((inner.map != Map::kLinear && !are_totals) || inner.slope != 0 || !is_scalable(outer) ||
        !joins_in_source || !joins_in_destination) {
      continue;
    }
    if (are_totals) {
      outer.wide *= inner.wide;
    } else {
      scale(outer, inner.count, 1);
    }
    outer.to = inner.to;
    outer.from = inner.from;
    erase_axis(step, a + 1);
  }
}

/// Joins pairs of words along the last axis, if all of them move together and stay aligned.
inline bool widen(Step& step, bool aligns_source) {
  if (step.rank == 0 || step.bits == 128 || step.sums != DType::kNone) return false;
  Axis& last = step.axes[step.rank - 1];
  if (!is_scalable(last) || last.to != 1 || (last.from != 1 && step.from != nullptr)) return false;
  int64_t odd = last.count | last.narrow | last.shift | step.to_half | step.from_half;
  for (int a = 0; a < step.rank - 1; ++a) odd |= step.axes[a].to | step.axes[a].from;
  const auto addresses = reinterpret_cast<uintptr_t>(step.to) |
                         (aligns_source ? reinterpret_cast<uintptr_t>(step.from) : 0);
  if ((odd & 1) != 0 || addresses % (step.bits / 4) != 0) return false;
  step.bits *= 2;
  scale(last, 1, 2);
  for (int a = 0; a < step.rank - 1; ++a) {
    step.axes[a].to /= 2;
    step.axes[a].from /= 2;
  }
  if (last.count == 1) --step.rank;
  return true;
}

/// No axis may be empty.
inline void simplify(Step& step, bool aligns_source) {
  for (int a = step.rank - 1; a >= 0; --a) {
    straighten(step, step.axes[a]);
    if (step.axes[a].wide == 1) erase_axis(step, a);
  }
  // Most of a move's cost is in its writes, and most of a sum's in its reads.
  sort_axes(step, step.rank, [&](const Axis& axis) {
    return magnitude(step.sums == DType::kNone ? axis.to : axis.from);
  });
  merge_axes(step);
  while (widen(step, aligns_source)) {
  }
  if (step.rank == 0) step.axes[step.rank++] = linear_axis(1, 1, 0);
}

}  // namespace ranvier::layout::detail

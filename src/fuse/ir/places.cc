#include "fuse/ir/places.h"

#include <algorithm>

namespace ranvier::fuse {

int64_t Places::size() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

int64_t Places::lowest() const {
  int64_t place = offset;
  for (const Axis& axis : axes) place += (axis.extent - 1) * std::min<int64_t>(axis.stride, 0);
  return place;
}

int64_t Places::highest() const {
  int64_t place = offset;
  for (const Axis& axis : axes) place += (axis.extent - 1) * std::max<int64_t>(axis.stride, 0);
  return place;
}

Places Places::merged() const {
  Places result{offset, {}};
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!result.axes.empty() && result.axes.back().stride == axis.extent * axis.stride) {
      result.axes.back() = {result.axes.back().extent * axis.extent, axis.stride};
    } else {
      result.axes.push_back(axis);
    }
  }
  return result;
}

// A position in the source has one digit for each of the source's axes. Strides express the places
// as long as no digit carries over into the next.
std::optional<Places> Places::within(const Places& source) const {
  struct Digit {
    Axis axis;
    int64_t unit, lowest, highest;
  };
  std::vector<Digit> digits;
  Places result{source.offset, {}};
  int64_t unit = source.size();
  for (const Axis& axis : source.axes) {
    unit /= axis.extent;
    const int64_t first = offset / unit % axis.extent;
    digits.push_back({axis, unit, first, first});
    result.offset += first * axis.stride;
  }
  for (Axis rest : axes) {
    const auto outermost = std::ssize(result.axes);
    if (rest.stride == 0) result.axes.push_back(rest);
    while (rest.stride != 0 && rest.extent > 1) {
      const int64_t distance = std::abs(rest.stride);
      const auto digit = std::ranges::find_if(digits, [&](auto& d) { return d.unit <= distance; });
      if (digit == digits.end() || distance % digit->unit != 0) return {};
      const int64_t step = rest.stride / digit->unit;
      const int64_t room = (digit->axis.extent - 1) / std::abs(step) + 1;
      const int64_t count = std::min(rest.extent, room);
      if (count == 1 || rest.extent % count != 0) return {};
      (step > 0 ? digit->highest : digit->lowest) += (count - 1) * step;
      if (digit->lowest < 0 || digit->highest >= digit->axis.extent) return {};
      result.axes.insert(result.axes.begin() + outermost, {count, step * digit->axis.stride});
      rest = {rest.extent / count, rest.stride * count};
    }
  }
  return result.merged();
}

}  // namespace ranvier::fuse

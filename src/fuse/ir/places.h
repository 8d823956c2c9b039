// Where the elements of a view lie in the flat array that it looks at.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ranvier::fuse {

struct Axis {
  int64_t extent;
  int64_t stride;

  bool operator==(const Axis&) const = default;
};

/// Element i lies at `offset` plus the strides times the row-major digits of i.
struct Places {
  int64_t offset = 0;
  std::vector<Axis> axes;

  int64_t size() const;
  int64_t lowest() const;
  int64_t highest() const;
  /// With as few axes as give the same places.
  Places merged() const;
  /// Of merged places.
  bool is_contiguous() const { return axes.empty() || (axes.size() == 1 && axes[0].stride == 1); }
  Axis innermost() const { return axes.empty() ? Axis{1, 0} : axes.back(); }
  /// If these are places in a view that has the merged places `source`: the same elements as places
  /// in what that looks at, if strides can express them.
  std::optional<Places> within(const Places& source) const;

  bool operator==(const Places&) const = default;
};

}  // namespace ranvier::fuse

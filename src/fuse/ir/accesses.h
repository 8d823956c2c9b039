// The memory that a stage touches, and which of its elements touches which.
#pragma once

#include "fuse/ir/plan.h"

namespace ranvier::fuse {

struct Touch {
  int slot;
  bool writes;
  /// If set, the stage's element j touches only element `offset` + j of the slot ...
  std::optional<int64_t> offset;
  /// ... or unless this is 0, that element of some row, where the slot is cut into rows this long.
  int64_t row = 0;
  int64_t element_bytes = 0;
};

/// A scatter with so few updates can go through all of them for each block of its target.
bool is_small_scatter(const Value& value, const std::vector<Value>& values);

/// The elements by which a stage can be cut: those of a pass, or the targets of a small scatter.
/// Any other has 0.
int64_t extent_of(const Plan& plan, const Stage& stage);

std::vector<Touch> touches_of(const Plan& plan, const Stage& stage);

}  // namespace ranvier::fuse

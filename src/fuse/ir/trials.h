// Finds independent trials in a step, so that a thread, or a GPU's block, can take a group of them
// through all the steps with no barrier and with their state in its cache.
//
// Trials lie along the first axis. The step is made again for one group, and each of its values has
// one of three forms there.
#pragma once

#include <optional>

#include "fuse/ir/program.h"

namespace ranvier::fuse {

enum class Form : uint8_t {
  kWhole,    ///< Every group has all of it.
  kOwn,      ///< A group has the part of its own trials.
  kPartial,  ///< It is the sum of what the groups have, as the gradient by a weight is.
};

/// How the arrays of a group's program lie in those of the whole one.
struct Trials {
  /// The source of an argument that holds the group's number, as one int32.
  static constexpr int kGroupNumber = -1;

  struct Argument {
    int source;  ///< Several may have the same, in different forms.
    Form form;   ///< A partial carry starts as zeros in every group but the first.
  };

  int64_t groups = 1;
  std::vector<Argument> arguments;
  std::vector<Form> results;
};

struct Split {
  Program program;
  Trials trials;
};

/// The extents that may be that of the trials, the likeliest first.
std::vector<int64_t> likely_trials(const Program& program);

/// Nothing, if the step has no independent trials or groups would not pay. Only shapes decide, so
/// that no result depends on the machine's threads. The program has been rewritten.
std::optional<Split> split_trials(const Program& program);

/// The same into that many groups, of `count` trials in all, whether or not they pay.
std::optional<Split> split_trials(const Program& program, int64_t count, int64_t groups);

/// An estimate of what a node costs, in operations on one element.
int64_t work_of(const Node& node);

}  // namespace ranvier::fuse

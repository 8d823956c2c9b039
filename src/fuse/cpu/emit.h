// From a plan to source text for the CPU. The text is made of fixed words and of numbers from the
// plan.
#pragma once

#include <string>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {

/// A unit whose `ranvier_stages(StageFunction* functions)` writes the function of each generated
/// stage at that stage's index, counted through all the plans.
std::string emit_cpu(std::span<const Plan* const> plans);

}  // namespace ranvier::fuse

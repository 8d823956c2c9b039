// From a plan to source text for the CPU. The text is made of fixed words and of numbers from the
// plan.
#pragma once

#include <string>

#include "fuse/plan.h"

namespace ranvier::fuse {

/// A unit whose kernel `stages` writes the StageFunction of each stage that is no product into its
/// one result.
std::string emit_cpu(const Plan& plan);

}  // namespace ranvier::fuse

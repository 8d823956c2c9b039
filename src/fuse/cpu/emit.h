// From a plan to source text for the CPU. The text is made of fixed words and of numbers from the
// plan.
#pragma once

#include <string>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {

/// The C++ type of an element while it is computed, and in memory.
const char* type_of(DType dtype);
const char* stored_type_of(DType dtype);

/// A unit whose `ranvier_stages(StageFunction* functions)` writes the function of each stage that
/// is no product at that stage's index.
std::string emit_cpu(const Plan& plan);

}  // namespace ranvier::fuse

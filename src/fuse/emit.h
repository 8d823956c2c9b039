// From a plan to source text. The text is made of fixed words and of numbers from the plan.
#pragma once

#include <string>

#include "fuse/plan.h"

namespace ranvier::fuse {

/// A stage that is no product, as statements that suit any backend's loop.
struct Model {
  /// Every array has a constant stride between two multiples of this many elements.
  int64_t run = 1;
  /// Takes the pointers that the others use from `slots`.
  std::string pointers;
  /// For the run that starts at element `first`.
  std::string per_run;
  /// For element `j` of that run. In a reduction it returns the element to fold.
  std::string per_element;
  /// Of a reduction: the array of results, the identity in the type of the partial results, and a
  /// function that combines two of those.
  std::string reduction;
};

Model emit_model(const Plan& plan, const Stage& stage);

/// A unit whose kernel `stages` writes the StageFunction of each stage that is no product into its
/// one result.
std::string emit_cpu(const Plan& plan);

}  // namespace ranvier::fuse

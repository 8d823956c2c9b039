// The source text of a plan's stages for the CPU.
#pragma once

#include <string>

#include "fuse/ir/plan.h"

namespace ranvier::fuse {

/// Stages that do the same to other arrays share one function.
struct CpuSource {
  struct Use {
    size_t function;
    /// What the function leaves open: its arrays' slots, offsets and sizes.
    std::vector<int64_t> numbers;
  };

  std::string preamble;
  std::vector<std::string> functions;
  /// Defines `ranvier_stages`, an array of those functions.
  std::string table;
  /// One for each generated stage. Those of a region come at the place of the region's own stage.
  std::vector<Use> uses;
};

CpuSource emit_cpu(const Plan& plan);

}  // namespace ranvier::fuse

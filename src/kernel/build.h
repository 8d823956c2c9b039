// The other use of the compilers, beside `build` in ranvier/compiler.h.
#pragma once

#include <string>

#include "ranvier/compiler.h"

namespace ranvier::jit {

/// Compiles the request's sources as they are into the library `output_path`: no entry points, no
/// cache, and every symbol visible. Temporary files go under `build_directory`.
void compile_library(const BuildRequest& request, const std::string& include_directory,
                     const std::string& output_path, const std::string& build_directory);

}  // namespace ranvier::jit

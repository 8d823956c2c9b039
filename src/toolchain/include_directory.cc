#include "ranvier/include_directory.h"

#include "toolchain/files.h"

namespace ranvier {

std::string default_include_directory(const char* installed) {
  const std::string chosen = toolchain::environment("RANVIER_INCLUDE_DIR");
  return chosen.empty() ? installed : chosen;
}

}  // namespace ranvier

// libFuzzer's entry point for the source parser: see run.sh.
#include "parser.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ranvier::fuzz::parse_everything({reinterpret_cast<const char*>(data), size});
  return 0;
}

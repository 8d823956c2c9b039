// The parts of the engine that a user's kernel may call. The list is written out because a part
// that registered itself would be left out of a program that links the static library.
#include "kernel/services.h"

#include "ranvier/layout/problem.h"

namespace ranvier::jit {

std::span<const Service> services() {
  static constexpr Service kServices[] = {{"ranvier_layout_engine_1", &layout::detail::kEngine}};
  return kServices;
}

}  // namespace ranvier::jit

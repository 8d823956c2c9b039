// How the C interface reports failure. It is private to the Python package.
//
// A function returns 0, or 1 after recording its exception for the calling thread, where
// `ranvier_last_error` finds it. No exception crosses the interface.
#pragma once

#include <string>
#include <vector>

#define RANVIER_EXPORT extern "C" [[gnu::visibility("default")]]

namespace ranvier::capi {

/// Strings, and then a null pointer.
using List = const char* const*;

inline std::vector<std::string> strings_of(List list) {
  std::vector<std::string> strings;
  while (*list != nullptr) strings.emplace_back(*list++);
  return strings;
}

/// Keeps `strings` until this thread's next call of this function, and returns them as a list.
List lend(std::vector<std::string> strings);

/// Records the exception being handled.
void record_current_exception() noexcept;

template <class Body>
int guarded(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    record_current_exception();
    return 1;
  }
}

}  // namespace ranvier::capi

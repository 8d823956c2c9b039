// A request's sources, read and joined into the text that a compiler sees.
#pragma once

#include <string>
#include <vector>

#include "kernel/lexer.h"
#include "ranvier/compiler.h"
#include "toolchain/commands.h"

namespace ranvier::jit {

inline constexpr size_t kMostSourceBytes = size_t{16} << 20;

/// One unit for each source. A unit starts with a #line that gives its path, or for inline text
/// "<name>" or "<name[index]>".
std::vector<toolchain::Unit> read_sources(const BuildRequest& request);

toolchain::Unit join_units(const std::vector<toolchain::Unit>& units);

/// Whether a unit tests a macro that an earlier one defines, and so could compile on its own and
/// yet mean something else.
bool share_macros(const std::vector<toolchain::Unit>& units);

/// Each place where one of the source's includes could be found, present or not: a header that
/// appears there later hides the one that was read.
std::vector<std::string> possible_headers(const Lexed& lexed,
                                          const std::vector<std::string>& directories);

}  // namespace ranvier::jit

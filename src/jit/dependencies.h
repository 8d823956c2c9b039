// Which files decide a build's result: what the cache must watch.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jit/lexer.h"

namespace ranvier::jit {

/// The prerequisites in a rule written by a compiler's -MD.
std::vector<std::string> parse_make_rule(std::string_view rule);

/// Each place where one of the source's includes could be found, present or not: a header that
/// appears there later hides the one that was read.
std::vector<std::string> possible_headers(const Lexed& lexed,
                                          const std::vector<std::string>& directories);

/// The directories that `flags` and the environment add to the search for headers.
std::vector<std::string> include_directories_in(const std::vector<std::string>& flags);

/// The files that `flags` name, such as objects and linker scripts, but for shared libraries.
std::vector<std::string> files_named_in(const std::vector<std::string>& flags);

/// Takes the lines of a linker's --trace out of its output, and returns the files that became part
/// of the library. Shared libraries do not: they are read when it is loaded.
std::vector<std::string> take_linked_files(std::string& output);

/// What besides files and flags decides a build with these flags: the compilers' environment
/// variables, the directory that relative paths start from, and the processor for -march=native.
std::vector<std::string> circumstances_of(const std::vector<std::string>& flags);

}  // namespace ranvier::jit

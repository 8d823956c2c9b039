// Which files decide a build's result: what the cache must watch.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ranvier::toolchain {

/// The prerequisites in a rule written by a compiler's -MD.
std::vector<std::string> parse_make_rule(std::string_view rule);

/// The directories that `flags` and the environment add to the search for headers.
std::vector<std::string> include_directories_in(const std::vector<std::string>& flags);

/// Each place where a header that was read would be found under the same name, present or not.
std::vector<std::string> possible_namesakes(const std::string& header,
                                            const std::vector<std::string>& directories);

/// Whether the text may have the assembler read a file, which no compiler lists.
bool has_assembler_include(std::string_view text);

/// `flags`, then the arguments in each response file that they name, at any depth.
std::vector<std::string> with_response_files(std::vector<std::string> flags);

/// The files that `flags` name, such as objects, libraries and linker scripts.
std::vector<std::string> files_named_in(const std::vector<std::string>& flags);

/// The names of the files that the flags' -l can stand for.
std::vector<std::string> library_names_in(const std::vector<std::string>& flags);

/// Each place where a library that `flags` name with -l could be found, present or not.
std::vector<std::string> possible_libraries(const std::vector<std::string>& flags);

bool is_shared_library(const std::string& path);

/// Takes the lines of a linker's --trace out of its output, and returns the files that it read. Of
/// shared libraries, those are only the ones that `flags` ask for, not the compiler's own.
std::vector<std::string> take_linked_files(std::string& output,
                                           const std::vector<std::string>& flags);

/// What besides files and flags decides a build with these flags: the compilers' environment
/// variables, the directory that relative paths start from, and the processor for -march=native.
std::vector<std::string> circumstances_of(const std::vector<std::string>& flags);

}  // namespace ranvier::toolchain

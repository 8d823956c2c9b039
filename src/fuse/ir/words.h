// A program as int64 words, in which it travels with an XLA call. Only this file knows the format.
#pragma once

#include "fuse/ir/program.h"

namespace ranvier::fuse {

using Words = std::vector<int64_t>;

/// Equal exactly if the nodes are.
Words words_of(const Node& node);

/// They start with a number that tells apart the releases that would read them differently.
Words words_of(const Program& program);

/// Throws InvalidArgument for the words of another release, or for too few. The program is not
/// checked yet.
Program read_program(std::span<const int64_t> words);

}  // namespace ranvier::fuse

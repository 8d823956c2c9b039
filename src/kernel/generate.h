// The text that goes before and after a user's source.
#pragma once

#include <string>
#include <vector>

#include "kernel/signature.h"

namespace ranvier::jit {

/// A kernel may use the standard library without including it. Parsing all of it takes many times
/// longer than the kernel, so a build first tries the headers whose names the source mentions.
enum class Headers : uint8_t { kMentioned, kAll };

/// Whether source defines or launches a CUDA kernel, outside any #if.
bool is_cuda(const Lexed& lexed);

/// Whether the source sees no difference under RANVIER_KERNEL_LEAN.
bool suits_lean_headers(const Lexed& lexed);

/// `lean` changes the fields of CheckError, so the units of one library must agree on it.
std::string prelude(const Lexed& lexed, Language language, Headers headers, bool lean);

/// `source`, of which `lexed` was made, with each throw statement recording its line first.
std::string mark_throws(std::string_view source, const Lexed& lexed);

/// The exported symbols of one kernel: see ranvier/kernel/abi.h.
std::string entry_points(const Signature& signature, const BuildRequest& request);

}  // namespace ranvier::jit

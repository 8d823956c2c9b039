// Small string helpers, and the one way to refuse a kernel.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ranvier/error.h"

namespace ranvier::toolchain {

using Strings = std::vector<std::string>;

/// Joins strings. Unlike `detail::concat`, it is not instantiated again for each call.
inline std::string cat(std::initializer_list<std::string_view> parts) {
  std::string text;
  for (const std::string_view part : parts) text += part;
  return text;
}

[[noreturn]] inline void refuse(std::initializer_list<std::string_view> parts,
                                const char* kind = "KernelError") {
  throw Error(kind, cat(parts));
}

inline std::string join(const Strings& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(separator).append(part);
  return parts.empty() ? text : text.substr(separator.size());
}

/// The non-empty runs of `text` between any of `separators`.
inline Strings split(std::string_view text, std::string_view separators = " \t\n") {
  Strings parts;
  for (size_t at = text.find_first_not_of(separators); at != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, at);
    parts.emplace_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return parts;
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Whether `word` is one of `words`, which have a space between them.
inline bool is_one_of(std::string_view word, std::string_view words) {
  if (word.empty() || contains(word, " ")) return false;
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' '))
      return true;
  }
  return false;
}

inline void append(Strings& list, const Strings& more) {
  for (const std::string& item : more) list.push_back(item);
}

}  // namespace ranvier::toolchain

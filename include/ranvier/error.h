// The exceptions of the host side.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace ranvier {

/// Base of all that Ranvier throws. The message names the operation, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  /// Named details, such as a compiler's output.
  using Fields = std::vector<std::pair<std::string, std::string>>;

  Error(const char* kind, const std::string& message, Fields fields = {})
      : std::runtime_error(message), kind_(kind), fields_(std::move(fields)) {}

  /// A literal that names the class of failure, such as "CompilationError".
  const char* kind() const { return kind_; }
  const Fields& fields() const { return fields_; }

 private:
  const char* kind_;
  Fields fields_;
};

/// The caller's mistake: a bad shape, type, index or offset.
class InvalidArgument : public Error {
 public:
  explicit InvalidArgument(const std::string& message) : Error("InvalidArgument", message) {}
};

namespace detail {

/// Streams its arguments into one string. Cold, so that messages stay out of kernels' hot code.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace detail
}  // namespace ranvier

// What each parameter of a kernel receives, from tokens, annotations or the C++ signature.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernel/declarations.h"
#include "ranvier/compiler.h"
#include "ranvier/core/dtype.h"

namespace ranvier::jit {

inline constexpr size_t kMostParameters = 256;

struct Parameter {
  enum class Role : uint8_t { kArg, kRet, kStream, kAttribute };

  Role role;
  /// Of an attribute. Only a token that is not yet resolved lacks the type.
  std::string name;
  std::optional<DType> type;

  bool operator==(const Parameter&) const = default;
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  /// Absent if the tokens had to be taken on trust.
  std::optional<Declaration> declaration;

  bool has(Parameter::Role role) const;
  /// Typed tokens, with a space between them.
  std::string tokens() const;
};

/// Turns "args", "rets", "ctx.stream" and "attrs.<name>" into their short forms.
std::string normalize_token(std::string_view token);

/// Checks the function's name and its tokens, if it has any.
std::vector<Parameter> parse_tokens(const Function& function);

std::vector<Function> annotated_functions(const Lexed& lexed);

/// Works out a function's parameters from `lexed`, or throws KernelError. Returns nothing where
/// `lexed` is not `preprocessed` and a macro or an #if might change the answer.
std::optional<Signature> resolve(const Function& function, const Lexed& lexed, bool preprocessed);

/// The C++ type in which an attribute reaches the kernel.
const char* cpp_type_of(DType type);

}  // namespace ranvier::jit

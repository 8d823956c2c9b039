// Finds functions and their parameters among tokens.
#pragma once

#include <string>
#include <vector>

#include "kernel/lexer.h"

namespace ranvier::jit {

struct DeclaredParameter {
  /// Without `const`, attributes or "std::": "unsigned int", "BE::Tensor &".
  std::string type;
  std::string name;
  bool is_const = false;
  bool has_default = false;

  bool is_tensor() const;
  bool operator==(const DeclaredParameter&) const = default;
};

struct Declaration {
  /// With its namespaces.
  std::string qualified_name;
  std::vector<DeclaredParameter> parameters;
  std::string file;
  int line = 0;
  bool returns_void = false;
  bool is_definition = false;
  bool is_device_kernel = false;
  /// Whether only the preprocessor can tell that it exists as it was read.
  bool uncertain = false;
};

/// The declarations of `name` outside any class or function that could be a kernel's: those with
/// a Tensor if any has one, and of those the definitions if there are any.
std::vector<Declaration> find_declarations(const Lexed& lexed, std::string_view name);

}  // namespace ranvier::jit

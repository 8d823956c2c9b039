// Splits C++ and CUDA source into tokens. It expands no macro: where that matters, it is given the
// compiler's preprocessed output instead. It accepts any bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::jit {

struct Token {
  enum class Kind : uint8_t { kIdentifier, kLiteral, kPunctuation, kHeaderName };
  enum class Context : uint8_t { kCode, kCondition, kDefinition, kOtherDirective };

  /// A view of the source. A header's name keeps its quotes or angle brackets.
  std::string_view text;
  Kind kind;
  Context context;
  /// Whether an enclosing #if might remove it. What `#if 0` removes gives no token at all.
  bool conditional;
  /// An index into `Lexed::files`, and a line, as #line and the preprocessor's markers set them.
  int32_t file;
  int32_t line;

  bool is_identifier() const { return kind == Kind::kIdentifier; }
};

/// A `// @BE ...` comment.
struct Annotation {
  std::string_view text;  // What follows "@BE".
  int32_t file;
  int32_t line;
};

struct Lexed {
  std::vector<Token> tokens;
  std::vector<Annotation> annotations;
  std::vector<std::string> files{""};
};

/// The result points into `source`, whose lines must end with "\n" alone.
Lexed lex(std::string_view source);

/// Without a byte-order mark, and with every line ending turned into "\n".
std::string normalize_source(std::string_view source);

bool is_identifier(std::string_view text);

/// `text` as a C string literal, whatever it holds.
std::string c_literal(std::string_view text);

}  // namespace ranvier::jit

#include "kernel/declarations.h"

#include <span>

#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

using Tokens = std::span<const Token* const>;

int nesting_step(const Token& token) {
  if (token.kind != Token::Kind::kPunctuation) return 0;
  return contains("([{", token.text) ? 1 : contains(")]}", token.text) ? -1 : 0;
}

std::string_view text_at(Tokens tokens, size_t index) {
  return index < tokens.size() ? tokens[index]->text : "";
}

/// The index of the bracket that closes the one at `open`, or the size if none does.
size_t closing(Tokens tokens, size_t open) {
  int depth = 0;
  for (size_t i = open; i < tokens.size(); ++i) {
    depth += nesting_step(*tokens[i]);
    if (depth <= 0) return i;
  }
  return tokens.size();
}

/// `tokens` stop before any default value.
DeclaredParameter read_parameter(Tokens tokens) {
  DeclaredParameter parameter;
  Strings words;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view text = tokens[i]->text;
    if (text == "[" && text_at(tokens, i + 1) == "[") {
      i = closing(tokens, i);
    } else if (text == "__attribute__") {
      i = closing(tokens, i + 1);
    } else if (text == "const") {
      parameter.is_const = true;
    } else if (text == "std" && text_at(tokens, i + 1) == "::") {
      ++i;
    } else if (!words.empty() && (text == "::" || words.back().ends_with("::"))) {
      words.back() += text;
    } else if (!is_one_of(text, ":: volatile register class struct __restrict __restrict__")) {
      words.emplace_back(text);
    }
  }
  if (words.size() > 1 && is_identifier(words.back()) &&
      !is_one_of(words.back(), "char short int long signed unsigned double")) {
    parameter.name = words.back();
    words.pop_back();
  }
  parameter.type = join(words, " ");
  return parameter;
}

std::vector<DeclaredParameter> read_parameters(Tokens tokens) {
  std::vector<DeclaredParameter> parameters;
  if (tokens.empty() || (tokens.size() == 1 && tokens[0]->text == "void")) return parameters;
  for (size_t start = 0; start <= tokens.size();) {
    const bool after_default = !parameters.empty() && parameters.back().has_default;
    size_t equals = tokens.size();
    size_t end = start;
    int angles = 0;
    for (; end < tokens.size() && (tokens[end]->text != "," || angles > 0); ++end) {
      const std::string_view text = tokens[end]->text;
      if (nesting_step(*tokens[end]) > 0) {
        end = std::min(closing(tokens, end), tokens.size() - 1);
      } else if (equals == tokens.size()) {
        if (text == "=") equals = end;
        if (!after_default) angles += static_cast<int>(text == "<") - static_cast<int>(text == ">");
      }
    }
    // In a default value, < may be a bracket or a comparison. But every parameter after one with a
    // default has one too, so a piece without = is the rest of the value before it.
    if (!after_default || equals < end) {
      parameters.push_back(read_parameter(tokens.subspan(start, std::min(equals, end) - start)));
      parameters.back().has_default = equals < end;
    }
    start = end + 1;
  }
  return parameters;
}

/// Walks the code at namespace scope, one declaration at a time, stepping over all other brackets.
class Scanner {
 public:
  Scanner(const Lexed& lexed, std::string_view name) : lexed_(lexed), name_(name) {
    for (const Token& token : lexed.tokens) {
      if (token.context == Token::Context::kCode) code_.push_back(&token);
    }
  }

  std::vector<Declaration> run() {
    for (size_t i = 0; i < code_.size(); ++i) {
      const std::string_view text = code_[i]->text;
      if (text == "namespace" && !saw_initializer_) {
        i = enter_namespace(i);
      } else if (text == "extern" && text_at(code_, i + 2) == "{") {
        scope_lengths_.push_back(scope_.size());
        i += 2;
      } else if (text == "}" && !scope_lengths_.empty()) {
        scope_.resize(scope_lengths_.back());
        scope_lengths_.pop_back();
      } else if (nesting_step(*code_[i]) > 0) {
        i = closing(code_, i);
      } else if (text == name_ && text_at(code_, i + 1) == "(" && !saw_initializer_) {
        read_function(i);
      }
      note(text, text_at(code_, i + 1));
    }
    return std::move(found_);
  }

 private:
  void note(std::string_view text, std::string_view next) {
    if (text == ";" || text == "{" || text == "}" || text == "namespace") {
      saw_void_ = saw_global_ = saw_initializer_ = saw_template_ = false;
    }
    saw_void_ |= text == "void" && next != "*";
    saw_global_ |= text == "__global__";
    saw_template_ |= text == "template";
    saw_initializer_ |= text == "=" && !saw_template_;
  }

  /// Returns the index of the { or ; that ends the namespace's head.
  size_t enter_namespace(size_t keyword) {
    std::string names;
    size_t i = keyword + 1;
    for (; i < code_.size() && !is_one_of(code_[i]->text, "{ ;"); ++i) {
      if (nesting_step(*code_[i]) > 0) {
        i = closing(code_, i);
      } else if (code_[i]->is_identifier() && code_[i]->text != "inline" &&
                 text_at(code_, i + 1) != "(") {
        names.append(code_[i]->text).append("::");
      }
    }
    if (text_at(code_, i) == "{") {
      scope_lengths_.push_back(scope_.size());
      scope_ += names;
      uncertain_scope_ |= code_[keyword]->conditional;
    }
    return i;
  }

  void read_function(size_t at) {
    const size_t close = closing(code_, at + 1);
    if (close == code_.size() || found_.size() == kMostDeclarations) return;
    size_t first = at;
    while (first >= 2 && code_[first - 1]->text == "::" && code_[first - 2]->is_identifier()) {
      first -= 2;
    }
    Declaration declaration{
        .qualified_name = scope_,
        .parameters = read_parameters(Tokens(code_).subspan(at + 2, close - at - 2)),
        .file = lexed_.files[code_[at]->file],
        .line = code_[at]->line,
        .returns_void = saw_void_,
        .is_device_kernel = saw_global_,
        .uncertain = uncertain_scope_};
    for (size_t i = first; i <= at; ++i) declaration.qualified_name += code_[i]->text;
    for (size_t i = at; i <= close; ++i) declaration.uncertain |= code_[i]->conditional;
    size_t end = close + 1;
    for (; end < code_.size() && !is_one_of(code_[end]->text, "{ ;"); ++end) {
      declaration.returns_void |= code_[end]->text == "->" && text_at(code_, end + 1) == "void";
    }
    declaration.is_definition = text_at(code_, end) == "{";
    found_.push_back(std::move(declaration));
  }

  static constexpr size_t kMostDeclarations = 256;

  const Lexed& lexed_;
  std::string_view name_;
  std::vector<const Token*> code_;
  std::string scope_;
  std::vector<size_t> scope_lengths_;
  bool uncertain_scope_ = false;
  // What the current declaration has shown so far.
  bool saw_void_ = false;
  bool saw_global_ = false;
  bool saw_template_ = false;
  bool saw_initializer_ = false;
  std::vector<Declaration> found_;
};

void prefer(std::vector<Declaration>& declarations, bool (*wanted)(const Declaration&)) {
  std::vector<Declaration> kept;
  for (const Declaration& declaration : declarations) {
    if (wanted(declaration)) kept.push_back(declaration);
  }
  if (!kept.empty()) declarations = std::move(kept);
}

}  // namespace

bool DeclaredParameter::is_tensor() const {
  std::string_view value = type;
  if (value.ends_with(" &")) value.remove_suffix(2);
  return !contains(value, " ") && (value == "Tensor" || value.ends_with("::Tensor"));
}

std::vector<Declaration> find_declarations(const Lexed& lexed, std::string_view name) {
  std::vector<Declaration> found = Scanner(lexed, name).run();
  prefer(found, [](const Declaration& d) { return !d.is_device_kernel; });
  prefer(found, [](const Declaration& d) {
    bool has_tensor = false;
    for (const DeclaredParameter& parameter : d.parameters) has_tensor |= parameter.is_tensor();
    return has_tensor;
  });
  prefer(found, [](const Declaration& d) { return d.is_definition; });
  return found;
}

}  // namespace ranvier::jit

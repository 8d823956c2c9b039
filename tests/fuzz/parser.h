// Everything that reads a user's source, run on any bytes, with the properties that must hold.
// libFuzzer drives it from parser_fuzzer.cc; tests/cpp/kernel replays the corpus through it.
#pragma once

#include <stdexcept>

#include "kernel/generate.h"
#include "kernel/sources.h"
#include "toolchain/dependencies.h"
#include "toolchain/text.h"

namespace ranvier::fuzz {

inline void require(bool condition, const char* property) {
  if (!condition) throw std::logic_error(property);
}

/// Returns the number of signatures found. Throws std::logic_error if a property fails.
inline int parse_everything(std::string_view bytes) {
  using namespace jit;
  using namespace toolchain;
  const std::string source = normalize_source(bytes);
  const Lexed lexed = lex(source);
  const char* reached = source.data();
  for (const Token& token : lexed.tokens) {
    require(!token.text.empty() && token.text.data() >= reached, "tokens are in order");
    reached = token.text.data() + token.text.size();
  }
  require(lex(cat({"#line 1 ", c_literal(bytes), "\n"})).files.back() == bytes, "text stays text");
  prelude(lexed, is_cuda(lexed) ? Language::kCuda : Language::kCpp, Headers::kMentioned,
          suits_lean_headers(lexed));
  require(mark_throws(source, lexed).size() >= source.size(), "marking loses nothing");
  possible_headers(lexed, {"/include"});
  parse_make_rule(bytes);

  int found = 0;
  try {
    std::vector<Function> functions = annotated_functions(lexed);
    functions.push_back({"f"});
    for (const Function& function : functions) {
      const auto early = resolve(function, lexed, false);
      const auto signature = resolve(function, lexed, true);
      if (!signature) throw std::logic_error("preprocessed source is always decided");
      require(!early || early->parameters == signature->parameters, "both readings agree");
      require(parse_tokens({function.name, split(signature->tokens())}) == signature->parameters,
              "a library's tokens give back its signature");
      entry_points(*signature, {.name = "module"});
      ++found;
    }
  } catch (const Error& error) {
    require(std::string_view(error.kind()) == "KernelError", "a refusal is a KernelError");
  }
  return found;
}

}  // namespace ranvier::fuzz

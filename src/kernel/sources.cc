#include "kernel/sources.h"

#include <sys/stat.h>

#include <algorithm>

#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

std::vector<Unit> read_sources(const BuildRequest& request) {
  if (request.sources.empty()) refuse({"'", request.name, "' has no source."});
  std::vector<Unit> units;
  size_t total = 0;
  for (const Source& source : request.sources) {
    const bool is_inline = source.path.empty();
    const std::string index =
        request.sources.size() > 1 ? cat({"[", std::to_string(units.size()), "]"}) : "";
    const std::string origin =
        is_inline ? cat({"<", request.name, index, ">"}) : absolute_path(source.path);
    struct stat status{};
    if (!is_inline) stat(origin.c_str(), &status);
    total += source.text.size() + static_cast<size_t>(status.st_size);
    if (total > kMostSourceBytes) {
      refuse({"The source of '", request.name, "' exceeds 16 MiB at ", origin,
              ". Pass large tables as arrays, or split the module."});
    }
    const std::optional<std::string> text = is_inline ? source.text : read_file(origin);
    if (!text) throw_file_error("read", origin);
    if (text->find('\0') != std::string::npos) {
      refuse({origin, " holds null bytes, so it is UTF-16 or not text at all. Save it as UTF-8."});
    }
    // Two line ends, so that a final backslash joins nothing to what follows.
    units.push_back({cat({"#line 1 ", c_literal(origin), "\n", normalize_source(*text), "\n\n"})});
    if (!is_inline) units.back().neighbourhoods = {parent_of(origin)};
  }
  return units;
}

Unit join_units(const std::vector<Unit>& units) {
  Unit whole;
  Strings& directories = whole.neighbourhoods;
  for (const Unit& unit : units) {
    whole.text += unit.text;
    for (const std::string& directory : unit.neighbourhoods) {
      if (std::find(directories.begin(), directories.end(), directory) == directories.end()) {
        directories.push_back(directory);
      }
    }
  }
  return whole;
}

bool share_macros(const std::vector<Unit>& units) {
  std::string earlier;
  for (const Unit& unit : units) {
    const std::vector<Token> tokens = lex(unit.text).tokens;
    std::string defined;
    for (size_t i = 1; i < tokens.size(); ++i) {
      const Token& token = tokens[i];
      if (token.context == Token::Context::kCondition && is_one_of(token.text, earlier))
        return true;
      if (token.context == Token::Context::kDefinition && tokens[i - 1].text == "define") {
        defined.append(token.text).append(" ");
      }
    }
    earlier += defined;
  }
  return false;
}

Strings possible_headers(const Lexed& lexed, const Strings& directories) {
  Strings paths;
  for (const Token& token : lexed.tokens) {
    if (token.kind != Token::Kind::kHeaderName || token.text.size() < 3) continue;
    const std::string_view name = token.text.substr(1, token.text.size() - 2);
    if (name.starts_with('/')) {
      paths.emplace_back(name);
      continue;
    }
    for (const std::string& directory : directories) paths.push_back(cat({directory, "/", name}));
  }
  return paths;
}

}  // namespace ranvier::jit

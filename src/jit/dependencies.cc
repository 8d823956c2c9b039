#include "jit/dependencies.h"

#include <cstdio>

#include "jit/files.h"
#include "jit/text.h"

namespace ranvier::jit {
namespace {

std::string processor_description() {
  std::string description;
  FILE* file = std::fopen("/proc/cpuinfo", "re");
  if (file == nullptr) return description;
  char line[8192];
  while (std::fgets(line, sizeof(line), file) != nullptr && line[0] != '\n') {
    if (is_one_of(std::string_view(line).substr(0, 5), "model flags Featu")) description += line;
  }
  std::fclose(file);
  return description;
}

/// Whether a search path such as CPATH depends on the working directory, as an empty entry does.
bool has_relative_entry(const std::string& paths) {
  for (size_t at = 0; at < paths.size(); ++at) {
    if (paths[at] == ':' && paths[at + 1] != '/') return true;
  }
  return !paths.starts_with('/');
}

/// Such a file is read again whenever a process loads the kernel.
bool is_shared_library(const std::string& path) {
  return path.ends_with(".so") || contains(path.substr(path.rfind('/') + 1), ".so.");
}

}  // namespace

Strings parse_make_rule(std::string_view rule) {
  Strings words(1);
  bool past_target = false;
  for (size_t i = 0; i < rule.size(); ++i) {
    const char c = rule[i];
    const char next = i + 1 < rule.size() ? rule[i + 1] : '\n';
    if (!past_target) {
      past_target = c == ':' && (next == ' ' || next == '\n');
    } else if ((c == '\\' && contains(" \t#:", {&next, 1})) || (c == '$' && next == '$')) {
      words.back() += next;
      ++i;
    } else if (c != ' ' && c != '\t' && c != '\n' && (c != '\\' || next != '\n')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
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

Strings include_directories_in(const Strings& flags) {
  Strings directories;
  for (size_t i = 0; i < flags.size(); ++i) {
    for (const std::string_view option : {"-I", "-iquote", "-isystem", "-idirafter"}) {
      if (!flags[i].starts_with(option)) continue;
      const bool is_apart = flags[i] == option && i + 1 < flags.size();
      directories.push_back(
          absolute_path(is_apart ? flags[i + 1] : flags[i].substr(option.size())));
    }
  }
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH"}) {
    for (const std::string& directory : split(environment(variable), ":")) {
      directories.push_back(absolute_path(directory));
    }
  }
  return directories;
}

Strings files_named_in(const Strings& flags) {
  Strings files;
  for (const std::string& flag : flags) {
    for (const std::string& part : is_file(flag) ? Strings{flag} : split(flag, ",=")) {
      if (is_file(part) && !is_shared_library(part)) files.push_back(absolute_path(part));
    }
  }
  return files;
}

Strings take_linked_files(std::string& output) {
  Strings files;
  Strings messages;
  for (const std::string& line : split(output, "\n")) {
    // An archive's member is written "(archive)member" or "archive(member)".
    std::string path = line;
    if (!is_file(path)) {
      path = line.starts_with('(') ? line.substr(1, line.rfind(')') - 1)
                                   : line.substr(0, line.rfind('('));
    }
    if (!is_file(path)) {
      messages.push_back(line);
    } else if (!is_shared_library(path)) {
      files.push_back(absolute_path(path));
    }
  }
  output = join(messages, "\n");
  return files;
}

Strings circumstances_of(const Strings& flags) {
  Strings facts;
  bool may_be_relative = false;
  for (const std::string& name : split("CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH "
                                       "COMPILER_PATH GCC_EXEC_PREFIX NVCC_PREPEND_FLAGS "
                                       "NVCC_APPEND_FLAGS")) {
    facts.push_back(environment(name.c_str()));
    may_be_relative |=
        !facts.back().empty() && name.ends_with("PATH") && has_relative_entry(facts.back());
  }
  for (const std::string& flag : flags) {
    if (flag.ends_with("=native")) facts.push_back(processor_description());
    if (flag.starts_with('@')) facts.push_back(read_file(flag.substr(1)).value_or(""));
    may_be_relative |= !is_one_of(std::string_view(flag).substr(0, 2), "-D -U -O -g -m -l") &&
                       !flag.starts_with("-fno-") && !flag.starts_with("-ffp-");
  }
  if (may_be_relative) facts.push_back(real_path("."));
  return facts;
}

}  // namespace ranvier::jit

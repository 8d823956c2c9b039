#include "toolchain/dependencies.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "toolchain/files.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {
namespace {

/// What gcc, clang, the linkers and nvcc read from the environment.
constexpr std::string_view kCompilerVariables =
    "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH COMPILER_PATH "
    "GCC_EXEC_PREFIX SOURCE_DATE_EPOCH CCC_OVERRIDE_OPTIONS LDEMULATION GNUTARGET "
    "NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS INCLUDES SYSTEM_INCLUDES LIBRARIES CUDAFE_FLAGS "
    "NVVM_FLAGS PTXAS_FLAGS";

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

/// The arguments in a response file, which may use quotes and backslashes as a shell does.
Strings split_arguments(std::string_view text) {
  Strings words(1);
  char quote = '\0';
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\' && i + 1 < text.size()) {
      words.back() += text[++i];
    } else if (quote == '\0' ? c == '"' || c == '\'' : c == quote) {
      quote = quote == '\0' ? c : '\0';
    } else if (quote != '\0' || std::isspace(static_cast<unsigned char>(c)) == 0) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

/// What follows `option` in `flags`: in the same argument or in the next, also within -Wl or -Wp.
Strings values_of(std::string_view option, const Strings& flags) {
  Strings words;
  for (const std::string& flag : flags) {
    append(words, flag.starts_with("-W") ? split(flag, ",") : Strings{flag});
  }
  Strings values;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with(option)) continue;
    const bool is_apart = words[i] == option && i + 1 < words.size();
    values.push_back(is_apart ? words[i + 1] : words[i].substr(option.size()));
  }
  return values;
}

}  // namespace

Strings library_names_in(const Strings& flags) {
  Strings names;
  for (const std::string& name : values_of("-l", flags)) {
    if (name.starts_with(':')) {
      names.push_back(name.substr(1));
    } else {
      append(names, {cat({"lib", name, ".so"}), cat({"lib", name, ".a"})});
    }
  }
  return names;
}

bool is_shared_library(const std::string& path) {
  return path.ends_with(".so") || contains(path.substr(path.rfind('/') + 1), ".so.");
}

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

Strings possible_namesakes(const std::string& header, const Strings& directories) {
  Strings paths;
  for (const std::string& holder : directories) {
    if (!header.starts_with(holder + "/")) continue;
    for (const std::string& directory : directories) {
      paths.push_back(directory + header.substr(holder.size()));
    }
  }
  return paths;
}

bool has_assembler_include(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return contains(lower, "incbin") || (contains(lower, "asm") && contains(lower, ".include"));
}

Strings with_response_files(Strings flags) {
  Strings seen;
  for (size_t done = 0; done < flags.size();) {
    const Strings fresh(flags.begin() + static_cast<ptrdiff_t>(done), flags.end());
    done = flags.size();
    for (const std::string_view option : {"@", "--options-file=", "--options-file", "-optf"}) {
      for (const std::string& path : values_of(option, fresh)) {
        if (std::find(seen.begin(), seen.end(), path) != seen.end()) continue;
        seen.push_back(path);
        append(flags, split_arguments(read_file(path).value_or("")));
      }
    }
  }
  return flags;
}

Strings include_directories_in(const Strings& flags) {
  Strings directories;
  for (const std::string_view option : {"-I", "-iquote", "-isystem", "-idirafter"}) {
    for (const std::string& directory : values_of(option, flags)) {
      directories.push_back(absolute_path(directory));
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
  Strings words = values_of("-T", flags);
  append(words, flags);
  for (const std::string& word : words) {
    for (const std::string& part : is_file(word) ? Strings{word} : split(word, ",=@")) {
      if (is_file(part)) files.push_back(absolute_path(part));
    }
  }
  return files;
}

Strings possible_libraries(const Strings& flags) {
  Strings directories = values_of("-L", flags);
  append(directories, split(environment("LIBRARY_PATH"), ":"));
  Strings paths;
  for (const std::string& name : library_names_in(flags)) {
    for (const std::string& directory : directories) {
      paths.push_back(absolute_path(cat({directory, "/", name})));
    }
  }
  return paths;
}

Strings take_linked_files(std::string& output, const Strings& flags) {
  const Strings asked_for = library_names_in(flags);
  const auto is_asked_for = [&](const std::string& path) {
    const std::string name = path.substr(path.rfind('/') + 1);
    return std::find(asked_for.begin(), asked_for.end(), name) != asked_for.end();
  };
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
    } else if (!is_shared_library(path) || is_asked_for(path)) {
      files.push_back(absolute_path(path));
    }
  }
  output = join(messages, "\n");
  return files;
}

Strings circumstances_of(const Strings& flags) {
  Strings facts;
  bool may_be_relative = false;
  for (const std::string& name : split(kCompilerVariables)) {
    facts.push_back(environment(name.c_str()));
    may_be_relative |=
        !facts.back().empty() && name.ends_with("PATH") && has_relative_entry(facts.back());
  }
  for (const std::string& flag : flags) {
    if (flag.ends_with("=native")) facts.push_back(processor_description());
    may_be_relative |= !is_one_of(std::string_view(flag).substr(0, 2), "-D -U -O -g -m -l") &&
                       !flag.starts_with("-fno-") && !flag.starts_with("-ffp-");
  }
  if (may_be_relative) facts.push_back(real_path("."));
  return facts;
}

}  // namespace ranvier::toolchain

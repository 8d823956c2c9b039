// From a request to a loaded module.
//
// Only the names of the functions are needed before the cache is asked: a library describes its own
// signatures. On a miss, each signature is read from the source as it stands or, where a macro or
// an #if could change it, from the compiler's preprocessed output.
#include "kernel/build.h"

#include <algorithm>
#include <cstdio>

#include "kernel/generate.h"
#include "kernel/module.h"
#include "kernel/sources.h"
#include "toolchain/cache.h"
#include "toolchain/dependencies.h"
#include "toolchain/text.h"
#include "toolchain/workers.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

constexpr size_t kMostFunctions = 4096;

void notify(const BuildRequest& request, Notice notice, const std::string& text) {
  if (request.notify) request.notify(notice, text);
}

/// Whether other headers, or other neighbours in the unit, might cure the failure.
bool is_source_error(const Error& error) {
  return std::string_view(error.kind()) == "CompilationError" &&
         !contains(error.what(), "timed out");
}

bool is_header(const std::string& path) {
  return !is_shared_library(path) && !path.ends_with(".a") && !path.ends_with(".o");
}

/// The first two include paths are Ranvier's.
Plan plan_of(const BuildRequest& request, const std::string& include_directory) {
  const std::string ours = own_headers(include_directory);
  Strings include_paths{ours + "/ranvier/kernel/overrides", ours};
  append(include_paths, request.include_paths);
  return Plan({.name = request.name,
               .is_cuda = request.language == Language::kCuda,
               .compile_flags = request.compile_flags,
               .link_flags = request.link_flags,
               .include_paths = std::move(include_paths),
               .optimization_level = request.optimization_level,
               .architectures = request.architectures,
               .fast_math = request.fast_math,
               .host_compiler = request.host_compiler,
               .nvcc = request.nvcc});
}

std::vector<Function> functions_of(const BuildRequest& request, const Lexed& lexed) {
  std::vector<Function> functions =
      request.functions.empty() ? annotated_functions(lexed) : request.functions;
  if (functions.empty()) {
    refuse({"No functions found in '", request.name,
            "'. Put a `// @BE <name>` annotation above each, or pass `functions`."});
  }
  if (functions.size() > kMostFunctions) {
    refuse({"'", request.name, "' exports more than 4096 functions; split the module."});
  }
  for (size_t i = 0; i < functions.size(); ++i) {
    parse_tokens(functions[i]);
    for (size_t j = 0; j < i; ++j) {
      if (functions[i].name != functions[j].name) continue;
      refuse({"Duplicate function '", functions[i].name, "' in '", request.name,
              "'. Annotate or list each function once."});
    }
  }
  return functions;
}

/// The making of one library, after a miss in the cache.
class LibraryBuilder {
 public:
  LibraryBuilder(const BuildRequest& request, const Plan& plan,
                 const std::vector<Function>& functions, const std::string& scratch)
      : plan_(plan), request_(request), functions_(functions), commands_(plan, scratch) {}

  Built run(const std::vector<Unit>& parts, const Unit& whole, const Lexed& lexed) {
    lean_ = suits_lean_headers(lexed);
    std::string library;
    try {
      if (request_.separate && parts.size() > 1) library = build_apart(parts);
      if (library.empty()) library = build_whole(whole);
    } catch (const Error&) {
      report();
      throw;
    }
    report();
    return {std::move(library), dependencies(whole, lexed)};
  }

 private:
  void report() const {
    for (const std::string& entry : commands_.transcript())
      notify(request_, Notice::kProgress, entry);
  }

  /// Returns nothing if the files only make sense as one unit.
  std::string build_apart(const std::vector<Unit>& parts) {
    std::vector<std::vector<Function>> owned(parts.size());
    if (share_macros(parts)) {
      reason_to_join_ = "one file tests a macro that another defines";
    } else if (!assign_functions(parts, owned)) {
      reason_to_join_ = "a function has neither an annotation nor a plain definition in one file";
    } else {
      try {
        for_each_index(parts.size(), request_.workers,
                       [&](size_t i) { compile(parts[i], i, owned[i]); });
        return commands_.link(parts.size());
      } catch (const Error& error) {
        if (!is_source_error(error) && std::string_view(error.kind()) != "KernelError") throw;
        reason_to_join_ = cat({"they do not build apart. ", error.what()});
      }
    }
    return "";
  }

  bool assign_functions(const std::vector<Unit>& parts,
                        std::vector<std::vector<Function>>& owned) const {
    std::vector<bool> placed(functions_.size());
    for (size_t part = 0; part < parts.size(); ++part) {
      const Lexed lexed = lex(parts[part].text);
      for (size_t i = 0; i < functions_.size(); ++i) {
        bool is_here = false;
        for (const Declaration& declaration : find_declarations(lexed, functions_[i].name)) {
          is_here |= declaration.is_definition;
        }
        for (const Annotation& annotation : lexed.annotations) {
          const Strings words = split(annotation.text);
          is_here |= !words.empty() && words[0] == functions_[i].name;
        }
        if (!is_here || placed[i]) continue;
        placed[i] = true;
        owned[part].push_back(functions_[i]);
      }
    }
    return std::find(placed.begin(), placed.end(), false) == placed.end();
  }

  std::string build_whole(const Unit& whole) {
    compile(whole, 0, functions_);
    std::string library = commands_.link(1);
    if (!reason_to_join_.empty()) {
      notify(request_, Notice::kWarning,
             cat({"The files of '", request_.name, "' were compiled as one unit, not in parallel: ",
                  reason_to_join_, "\nMake each file include what it uses."}));
    }
    return library;
  }

  void compile(const Unit& unit, size_t index, const std::vector<Function>& functions) {
    const Lexed lexed = lex(unit.text);
    const auto with_prelude = [&](Headers headers, const std::string& text) {
      return Unit{prelude(lexed, request_.language, headers, lean_) + text, unit.neighbourhoods};
    };
    std::string expanded;
    Lexed expanded_tokens;
    std::string body = mark_throws(unit.text, lexed);
    for (const Function& function : functions) {
      std::optional<Signature> signature = resolve(function, lexed, false);
      if (!signature && expanded.empty()) {
        expanded = commands_.preprocess(with_prelude(Headers::kMentioned, unit.text), index);
        expanded_tokens = lex(expanded);
      }
      if (!signature) signature = resolve(function, expanded_tokens, true);
      if (signature) body += entry_points(*signature, request_);
    }
    try {
      commands_.compile(with_prelude(Headers::kMentioned, body), index);
    } catch (const Error& error) {
      if (!is_source_error(error)) throw;
      commands_.compile(with_prelude(Headers::kAll, body), index);
    }
  }

  Strings dependencies(const Unit& whole, const Lexed& lexed) const {
    Strings directories = whole.neighbourhoods;
    directories.insert(directories.end(), plan_.include_paths.begin() + 2,
                       plan_.include_paths.end());
    append(directories, include_directories_in(plan_.user_flags));
    Strings paths = commands_.dependencies();
    append(paths, possible_headers(lexed, directories));
    for (const std::string& header : commands_.dependencies()) {
      const auto holds_it = [&](const std::string& directory) {
        return header.starts_with(directory);
      };
      if (!is_header(header) || std::none_of(directories.begin(), directories.end(), holds_it))
        continue;
      append(paths, possible_namesakes(header, directories));
      const std::string text = normalize_source(read_file(header).value_or(""));
      const Lexed included = lex(text);
      append(paths, possible_headers(included, directories));
      append(paths, possible_headers(included, {parent_of(header)}));
    }
    std::sort(paths.begin(), paths.end());
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return paths;
  }

  const Plan& plan_;
  const BuildRequest& request_;
  const std::vector<Function>& functions_;
  Commands commands_;
  bool lean_ = false;
  std::string reason_to_join_;
};

std::string key_of(const BuildRequest& request, const Plan& plan, const Unit& whole,
                   const std::vector<Function>& functions) {
  Hasher hasher;
  hasher.add(plan.key()).add(request.name).add(whole.text);
  hasher.add(request.allow_cuda_graph ? "graph" : "").add(request.separate ? "separate" : "");
  for (const Function& function : functions) {
    hasher.add(function.name);
    for (const std::string& token : function.tokens.value_or(Strings{}))
      hasher.add(normalize_token(token));
    hasher.add("");
  }
  return hasher.hex();
}

}  // namespace

Module build(const BuildRequest& given, const std::string& include_directory) {
  if (given.name.empty()) refuse({"A module needs a name; this one is empty."});
  const std::vector<Unit> parts = read_sources(given);
  const Unit whole = join_units(parts);
  const Lexed lexed = lex(whole.text);
  const std::vector<Function> functions = functions_of(given, lexed);
  BuildRequest request = given;
  if (is_cuda(lexed)) request.language = Language::kCuda;

  const Plan plan = plan_of(request, include_directory);
  const CacheRequest entry{request.name, key_of(request, plan, whole, functions), ".so",
                           request.cache_directory, request.force_rebuild};
  const CachedFile file = get_or_build(entry, [&](const std::string& scratch) {
    return LibraryBuilder(request, plan, functions, scratch).run(parts, whole, lexed);
  });
  notify(request, Notice::kProgress,
         cat({file.was_built ? "Built " : "Loading the cached ", file.path}));

  Strings names;
  for (const Function& function : functions) names.push_back(function.name);
  const Strings& flags = request.compile_flags;
  const bool for_debugger = std::find(flags.begin(), flags.end(), "-g") != flags.end();
  return Loader::load(file, names, for_debugger);
}

void compile_library(const BuildRequest& request, const std::string& include_directory,
                     const std::string& output_path, const std::string& build_directory) {
  Plan plan = plan_of(request, include_directory);
  if (plan.is_cuda) plan.flags.emplace_back("-Xcompiler");
  plan.flags.emplace_back("-fvisibility=default");
  const std::string output = absolute_path(output_path);
  for (const std::string& directory : {absolute_path(build_directory), parent_of(output)}) {
    if (!make_directories(directory)) throw_file_error("make the directory", directory);
  }
  const ScratchDirectory scratch(absolute_path(build_directory) + "/ranvier-build-");
  Commands commands(plan, scratch.path());
  commands.compile(join_units(read_sources(request)), 0);
  // Renamed into place, since a process may have the older library loaded.
  const ScratchDirectory staging(parent_of(output) + "/ranvier-output-");
  const std::string draft = staging.path() + "/library";
  write_file(draft, commands.link(1));
  if (std::rename(draft.c_str(), output.c_str()) != 0) throw_file_error("write", output);
  for (const std::string& entry : commands.transcript()) notify(request, Notice::kProgress, entry);
}

}  // namespace ranvier::jit

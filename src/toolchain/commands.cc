#include "toolchain/commands.h"

#include <unistd.h>

#include "toolchain/dependencies.h"
#include "toolchain/hash.h"
#include "toolchain/process.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {
namespace {

constexpr size_t kMostShownOutput = 16384;

/// nvcc splits its arguments at commas and hands them to a shell between double quotes, so it is
/// given only paths that survive that.
bool is_plain(const std::string& path) {
  return path.find_first_of(",$`\"'\\\n") == std::string::npos;
}

/// Adds a flag to nvcc's. Those that only the host's compiler or linker knows are passed on.
void add_nvcc_flags(Strings& flags, const Strings& given) {
  for (const std::string& flag : given) {
    if (contains(flag, "$(") || contains(flag, "`")) {
      throw InvalidArgument(cat({"nvcc would run part of the flag '", flag,
                                 "' as a shell command. Put that text in the source instead."}));
    }
    const bool is_value =
        !flags.empty() &&
        is_one_of(flags.back(), "-Xcompiler -Xlinker --compiler-options --linker-options");
    const bool is_for_host =
        is_one_of(flag, "-Wall -Wextra -pthread -fPIC -fopenmp -ffast-math -funroll-loops") ||
        flag.starts_with("-march=") || flag.starts_with("-mtune=") || flag.starts_with("-mavx");
    if (!is_value && flag.starts_with("-Wl,")) {
      append(flags, {"-Xlinker", flag.substr(4)});
    } else {
      if (!is_value && is_for_host) flags.emplace_back("-Xcompiler");
      flags.push_back(flag);
    }
  }
}

Strings nvcc_flags(const Options& options, const Tool& host) {
  // nvcc takes one program, so a launcher such as ccache in front of the compiler is dropped.
  std::string host_program = host.command[0];
  for (const std::string& word : host.command) {
    if (!word.starts_with('-')) host_program = word;
  }
  Strings flags{"-ccbin", host_program, "-Xcompiler",
                "-fPIC,-fvisibility=hidden,-fno-strict-aliasing"};
  // Machine code for each architecture, and PTX, from which the driver serves newer GPUs.
  for (const std::string& architecture : find_architectures(options.architectures)) {
    const std::string ptx = cat({"compute_", architecture.substr(3)});
    append(flags, {"-gencode", cat({"arch=", ptx, ",code=[", architecture, ",", ptx, "]"})});
  }
  if (options.fast_math) flags.emplace_back("--use_fast_math");
  if (is_enabled("ALLOW_UNSUPPORTED_COMPILER")) flags.emplace_back("-allow-unsupported-compiler");
  return flags;
}

/// The first error in a compiler's output, with its line of the unit if that is inline source,
/// which the compiler cannot quote.
std::string first_error(const std::string& output, const Unit* unit) {
  for (const std::string& line : split(output, "\n")) {
    if (!contains(line, "error:") && !contains(line, "undefined ")) continue;
    const size_t close = line.starts_with('<') ? line.find('>') : std::string::npos;
    if (unit == nullptr || close == std::string::npos || close + 2 >= line.size()) return line;
    size_t at = unit->text.find(cat({"#line 1 \"", line.substr(0, close + 1), "\""}));
    for (long n = std::strtol(&line[close + 2], nullptr, 10); n > 0 && at != std::string::npos;
         --n) {
      at = unit->text.find('\n', at + 1);
    }
    if (at == std::string::npos) return line;
    const size_t length = std::min<size_t>(unit->text.find('\n', at + 1) - at - 1, 200);
    return cat({line, "\n    ", unit->text.substr(at + 1, length)});
  }
  return "";
}

[[noreturn]] void throw_failure(const std::string& name, const ProcessResult& result,
                                const std::string& command, const char* stage, const Unit* unit) {
  const std::string& output = result.output;
  const char* kind = "CompilationError";
  std::string cause = first_error(output, unit);
  if (result.timed_out) {
    cause = detail::concat("The compiler timed out after ", compile_time_limit(),
                           " s. Raise RANVIER_COMPILE_TIMEOUT to give it longer.");
  } else if (contains(output, "Unsupported gpu architecture")) {
    kind = "UnsupportedArchError";
    cause =
        "This nvcc does not know the GPU architecture. `nvcc --list-gpu-code` lists those it "
        "does; choose one with compute_capability, or install another CUDA release.";
  } else if (contains(output, "unsupported GNU version") ||
             contains(output, "unsupported clang version")) {
    kind = "HostCompilerIncompatibleError";
    cause =
        "nvcc does not support this host compiler. Set CXX to an older one, or set "
        "RANVIER_ALLOW_UNSUPPORTED_COMPILER=1 to try it anyway.";
  } else if (contains(output, "cuda_runtime.h: No such file")) {
    refuse({"Cannot ", stage, " '", name, "': CUDA's header cuda_runtime.h is missing. Install ",
            "nvidia-cuda-runtime beside nvcc, or set CUDA_HOME to a whole toolkit.\n", command},
           "HeaderNotFoundError");
  }
  std::string shown = output.substr(0, kMostShownOutput);
  if (output.size() > shown.size()) shown += "\n[The rest is left out.]";
  throw Error(kind, cat({"Cannot ", stage, " '", name, "'.", cause.empty() ? "" : "\n", cause}),
              {{"compiler_output", shown}, {"command", command}, {"stage", stage}});
}

}  // namespace

std::string own_headers(const std::string& include_directory) {
  std::string ours = absolute_path(include_directory);
  if (!is_file(ours + "/ranvier/core/dtype.h")) {
    refuse({"Ranvier's kernel headers are missing from ", ours, ". Install Ranvier again. ",
            "For a C++ program, set RANVIER_INCLUDE_DIR to the directory that holds ranvier/."},
           "HeaderNotFoundError");
  }
  return ours;
}

Plan::Plan(const Options& options) : name(options.name), is_cuda(options.is_cuda) {
  if (options.optimization_level < 0 || options.optimization_level > 3) {
    throw InvalidArgument(cat({"optimization_level must be 0, 1, 2 or 3, not ",
                               std::to_string(options.optimization_level), "."}));
  }
  for (const std::string& path : options.include_paths)
    include_paths.push_back(absolute_path(path));

  if (is_cuda) nvcc = find_nvcc(options.nvcc);
  host = find_host_compiler(options.host_compiler);
  for (const std::string& word : host.command) {
    if (word.starts_with('-') || word.starts_with('@')) user_flags.push_back(word);
  }
  append(user_flags, options.compile_flags);
  append(user_flags, options.link_flags);
  if (is_cuda) {
    append(user_flags, split(environment("NVCC_PREPEND_FLAGS")));
    append(user_flags, split(environment("NVCC_APPEND_FLAGS")));
  }
  user_flags = with_response_files(std::move(user_flags));
  flags = {"-std=c++17", cat({"-O", std::to_string(options.optimization_level)})};
  // Hidden symbols keep two versions of a kernel from sharing their static variables, and -z defs
  // turns a missing function into a link error that names it.
  Strings linking{"-shared", "-Wl,-z,defs"};
  if (!options.link_flags.empty() || !library_names_in(user_flags).empty()) {
    linking.emplace_back("-Wl,--trace");
  }
  append(linking, options.link_flags);
  if (is_cuda) {
    append(flags, nvcc_flags(options, host));
    add_nvcc_flags(flags, options.compile_flags);
    add_nvcc_flags(link_flags, linking);
    // NVIDIA's wheels keep their libraries in lib, where nvcc does not look.
    const std::string libraries = parent_of(parent_of(real_path(nvcc.command[0]))) + "/lib";
    if (is_file(libraries + "/libcudart_static.a")) link_flags.push_back("-L" + libraries);
  } else {
    append(flags, {"-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-pthread"});
    append(flags, options.compile_flags);
    link_flags = std::move(linking);
  }
}

std::string Plan::key() const {
  Hasher hasher;
  hasher.add(RANVIER_VERSION).add(host.identity).add(nvcc.identity).add_all(include_paths);
  hasher.add_all(flags).add_all(link_flags).add_all(user_flags);
  return hasher.add_all(circumstances_of(user_flags)).hex();
}

Commands::Commands(const Plan& plan, const std::string& scratch) : plan_(plan), work_(scratch) {
  if (plan.is_cuda && (!is_plain(real_path(scratch) + scratch) || contains(scratch, " "))) {
    work_ = plain_work_.emplace("/tmp/ranvier-").path();
  }
}

std::string Commands::path_of(size_t index, const char* extension) const {
  return cat({work_, "/ranvier-unit-", std::to_string(index), extension});
}

Strings Commands::start_command() const {
  Strings command = plan_.is_cuda ? plan_.nvcc.command : plan_.host.command;
  append(command, plan_.flags);
  return command;
}

std::string Commands::alias_of(const std::string& directory) {
  if (!plan_.is_cuda || is_plain(directory)) return directory;
  const std::scoped_lock lock(mutex_);
  std::string alias = path_of(aliased_.size(), "-include");
  if (symlink(directory.c_str(), alias.c_str()) != 0) throw_file_error("make the link", alias);
  aliased_.push_back(directory);
  return alias;
}

std::string Commands::without_aliases(std::string text) {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < aliased_.size(); ++i) {
    const std::string alias = path_of(i, "-include");
    for (size_t at = text.find(alias); at != std::string::npos; at = text.find(alias, at)) {
      text.replace(at, alias.size(), aliased_[i]);
      at += aliased_[i].size();
    }
  }
  return text;
}

Strings Commands::unit_command(const Unit& unit, size_t index) {
  const std::string source = path_of(index, plan_.is_cuda ? ".cu" : ".cc");
  write_file(source, unit.text);
  Strings command = plan_.is_cuda ? plan_.nvcc.command : plan_.host.command;
  for (const std::string& directory : unit.neighbourhoods) {
    append(command, {plan_.is_cuda ? "-I" : "-iquote", alias_of(directory)});
  }
  for (const std::string& directory : plan_.include_paths)
    append(command, {"-I", alias_of(directory)});
  append(command, plan_.flags);
  command.push_back(source);
  return command;
}

void Commands::run(const Strings& command, const char* stage, const Unit* unit) {
  ProcessResult result = run_process(command, compile_time_limit(), work_);
  const std::string shown = display_command(command);
  const std::scoped_lock lock(mutex_);
  if (unit == nullptr) {
    for (const std::string& path : take_linked_files(result.output, plan_.user_flags)) {
      if (path.starts_with(work_)) continue;
      // A thin archive holds only the names of its objects.
      const bool is_thin =
          path.ends_with(".a") && read_file(path).value_or("").starts_with("!<thin>");
      dependencies_.push_back(is_thin ? untrusted() : path);
    }
  }
  result.output = without_aliases(result.output);
  transcript_.push_back(result.output.empty() ? shown : cat({shown, "\n", result.output}));
  if (!result.succeeded) throw_failure(plan_.name, result, shown, stage, unit);
}

std::string Commands::preprocess(const Unit& unit, size_t index) {
  Strings command = unit_command(unit, index);
  append(command, {"-E", "-o", path_of(index, ".ii")});
  run(command, "compile", &unit);
  return read_file(path_of(index, ".ii")).value_or("");
}

void Commands::compile(const Unit& unit, size_t index) {
  Strings command = unit_command(unit, index);
  append(command, {"-c", "-o", path_of(index, ".o"), "-MD", "-MF", path_of(index, ".d")});
  run(command, "compile", &unit);
  const Strings read = parse_make_rule(read_file(path_of(index, ".d")).value_or(""));
  const std::scoped_lock lock(mutex_);
  bool is_complete =
      !read.empty() && !has_assembler_include(unit.text + join(plan_.user_flags, " "));
  for (const std::string& listed : read) {
    const std::string path = absolute_path(without_aliases(listed));
    if (path.starts_with(work_)) continue;
    dependencies_.push_back(path);
    const std::optional<std::string> header = read_file(path);
    is_complete &= header && !has_assembler_include(*header);
  }
  if (!is_complete) dependencies_.push_back(untrusted());
}

std::string Commands::link(size_t count) {
  const std::string library = work_ + "/ranvier-library.so";
  Strings command = start_command();
  for (size_t i = 0; i < count; ++i) command.push_back(path_of(i, ".o"));
  append(command, {"-o", library});
  append(command, plan_.link_flags);
  run(command, "link", nullptr);
  append(dependencies_, possible_libraries(plan_.user_flags));
  for (const std::string& file : files_named_in(plan_.user_flags)) {
    // Nothing lists the headers of a source that the link compiles.
    const bool is_source = is_one_of(file.substr(file.rfind('.') + 1), "c cc cpp cxx c++ C cu s S");
    dependencies_.push_back(is_source ? untrusted() : file);
  }
  auto contents = read_file(library);
  if (!contents) throw_file_error("read the linker's output", library);
  return std::move(*contents);
}

}  // namespace ranvier::toolchain

#include "toolchain/compile.h"

#include <dlfcn.h>

#include <algorithm>

#include "toolchain/commands.h"
#include "toolchain/loader.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {

void* compile_and_find(const HostProgram& program, const char* symbol) {
  const Plan plan({.name = program.name,
                   .compile_flags = program.flags,
                   .include_paths = {own_headers(program.include_directory)}});
  const auto build = [&](const std::string& scratch) {
    Commands commands(plan, scratch);
    // Under this name, an error quotes its line.
    commands.compile({cat({"#line 1 \"<", program.name, ">\"\n", program.source})}, 0);
    Built built{commands.link(1), commands.dependencies()};
    Strings& paths = built.dependencies;
    std::sort(paths.begin(), paths.end());
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return built;
  };
  const std::string key = Hasher().add(plan.key()).add(program.source).hex();
  const CachedFile file = get_or_build({program.name, key, ".so"}, build);
  void* address = dlsym(load_library(file, false), symbol);
  if (address == nullptr) refuse_library(file.path, cat({"it exports no symbol '", symbol, "'"}));
  return address;
}

}  // namespace ranvier::toolchain

#include "toolchain/compile.h"

#include <dlfcn.h>

#include <algorithm>

#include "toolchain/commands.h"
#include "toolchain/loader.h"
#include "toolchain/text.h"
#include "toolchain/workers.h"

namespace ranvier::toolchain {
namespace {

/// One more compiler repays its start from about this many bytes of source.
constexpr size_t kLeastUnit = 1500;

/// The longest part goes first, and each to the shortest unit.
Strings units_of(const HostProgram& program) {
  Strings parts = program.parts;
  std::ranges::stable_sort(parts, std::greater(), &std::string::size);
  size_t bytes = 0;
  for (size_t k = 1; k < parts.size(); ++k) bytes += parts[k].size();
  // Under this name, an error quotes its line.
  Strings units(std::min({static_cast<size_t>(usable_cores()), 1 + bytes / kLeastUnit,
                          std::max<size_t>(parts.size(), 1)}),
                cat({"#line 1 \"<", program.name, ">\"\n", program.preamble}));
  for (const std::string& part : parts)
    *std::ranges::min_element(units, {}, &std::string::size) += part;
  units.back() += program.source;
  return units;
}

}  // namespace

void* compile_and_find(const HostProgram& program, const char* symbol) {
  const Plan plan({.name = program.name,
                   .compile_flags = program.flags,
                   .include_paths = {own_headers(program.include_directory)}});
  const auto build = [&](const std::string& scratch) {
    Commands commands(plan, scratch);
    const Strings units = units_of(program);
    for_each_index(units.size(), 0, [&](size_t k) { commands.compile({units[k]}, k); });
    Built built{commands.link(units.size()), commands.dependencies()};
    Strings& paths = built.dependencies;
    std::sort(paths.begin(), paths.end());
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return built;
  };
  const std::string key = Hasher()
                              .add(plan.key())
                              .add(program.preamble)
                              .add(program.source)
                              .add_all(program.parts)
                              .hex();
  const CachedFile file = get_or_build({program.name, key, ".so"}, build);
  void* address = dlsym(load_library(file, false), symbol);
  if (address == nullptr) refuse_library(file.path, cat({"it exports no symbol '", symbol, "'"}));
  return address;
}

}  // namespace ranvier::toolchain

// The C interface to the compiler of users' kernels.
#include "capi/status.h"
#include "kernel/build.h"
#include "kernel/module.h"
#include "kernel/xla/user_kernel.h"
#include "toolchain/text.h"

namespace {

using namespace ranvier;
using capi::guarded;
using capi::lend;
using capi::List;
using capi::strings_of;
using jit::Kernel;
using toolchain::Strings;
using Notify = void (*)(int is_warning, const char* text);

/// `fields` alternates names and values. A list's name comes once for each item, and a token
/// belongs to the function before it.
jit::BuildRequest request_of(List fields, Notify notify) {
  jit::BuildRequest request;
  request.notify = [notify](jit::Notice notice, const std::string& text) {
    notify(notice == jit::Notice::kWarning, text.c_str());
  };
  for (; *fields != nullptr; fields += 2) {
    const std::string_view name = fields[0];
    const char* value = fields[1];
    const int number = static_cast<int>(std::strtol(value, nullptr, 10));
    if (name == "name") request.name = value;
    if (name == "text") request.sources.push_back({value, ""});
    if (name == "file") request.sources.push_back({"", value});
    if (name == "detected_function") request.functions.push_back({value});
    if (name == "function") request.functions.push_back({value, Strings{}});
    if (name == "token") {
      if (auto& tokens = request.functions.back().tokens) tokens->emplace_back(value);
    }
    if (name == "cuda" && number != 0) request.language = jit::Language::kCuda;
    if (name == "separate") request.separate = number != 0;
    if (name == "workers") request.workers = number;
    if (name == "compile_flags") request.compile_flags.emplace_back(value);
    if (name == "link_flags") request.link_flags.emplace_back(value);
    if (name == "include_paths") request.include_paths.emplace_back(value);
    if (name == "optimization_level") request.optimization_level = number;
    if (name == "architectures") request.architectures.emplace_back(value);
    if (name == "fast_math") request.fast_math = number != 0;
    if (name == "allow_cuda_graph") request.allow_cuda_graph = number != 0;
    if (name == "host_compiler") request.host_compiler = value;
    if (name == "nvcc") request.nvcc = value;
    if (name == "cache_directory") request.cache_directory = value;
    if (name == "force_rebuild") request.force_rebuild = number != 0;
  }
  return request;
}

std::string address_of(const void* pointer) {
  return std::to_string(reinterpret_cast<uintptr_t>(pointer));
}

/// The path and content hash; then for each function its name, the addresses of its Kernel and its
/// handler, its platform and its tokens. The last two are empty if Ranvier did not build it.
List describe(const jit::Module& module) {
  Strings fields{module.path(), module.content_hash()};
  size_t index = 0;
  for (const Kernel* kernel : jit::Loader::kernels(module)) {
    xla::attach(*kernel);
    const RanvierKernel* record = kernel->record();
    const char* platform = record == nullptr ? "" : kernel->on_gpu() ? "CUDA" : "cpu";
    toolchain::append(
        fields, {module.function_names()[index++], address_of(kernel), address_of(kernel->entry()),
                 platform, record == nullptr ? "" : record->tokens});
  }
  return lend(std::move(fields));
}

/// Python writes a float as "f" and its bits, since strtod's decimal point follows the locale.
jit::Scalar scalar_of(const std::string& text) {
  if (text.starts_with('f')) return bit_cast<double>(uint64_t{std::stoull(text.substr(1))});
  if (text.starts_with('-')) return int64_t{std::stoll(text)};
  return uint64_t{std::stoull(text)};
}

}  // namespace

RANVIER_EXPORT int ranvier_build(List fields, const char* includes, Notify notify, List* module) {
  return guarded([&] { *module = describe(jit::build(request_of(fields, notify), includes)); });
}

RANVIER_EXPORT int ranvier_compile_library(List fields, const char* includes, Notify notify,
                                           const char* output, const char* build_directory) {
  return guarded(
      [&] { jit::compile_library(request_of(fields, notify), includes, output, build_directory); });
}

RANVIER_EXPORT int ranvier_open_module(const char* path, List names, List* module) {
  return guarded([&] { *module = describe(jit::Module(path, strings_of(names))); });
}

/// Checks a call. `words` gets the attributes in the kernel's order.
RANVIER_EXPORT int ranvier_prepare_call(const Kernel* kernel, size_t args, size_t rets, List names,
                                        List values, uint64_t* words) {
  return guarded([&] {
    const Strings given = strings_of(names);
    kernel->check_counts(args, rets);
    kernel->check_attribute_names(given);
    for (size_t i = 0; i < given.size(); ++i) {
      size_t at = 0;
      while (given[at] != kernel->attributes()[i].name) ++at;
      words[i] = kernel->encode(i, scalar_of(values[at]));
    }
  });
}

RANVIER_EXPORT int ranvier_add_routine(const char* name, const Kernel* kernel) {
  return guarded([&] { xla::add_routine(name, *kernel); });
}

RANVIER_EXPORT int ranvier_make_target(const Kernel* kernel, bool on_gpu, xla::NamedTarget** target,
                                       void** handler) {
  return guarded([&] {
    *target = xla::NamedTarget::make(*kernel, on_gpu);
    *handler = (*target)->handler();
  });
}

RANVIER_EXPORT int ranvier_check_replacement(const xla::NamedTarget* target, const Kernel* kernel) {
  return guarded([&] { target->check_replacement(*kernel); });
}

RANVIER_EXPORT int ranvier_replace_target(xla::NamedTarget* target, const Kernel* kernel) {
  return guarded([&] { target->replace(*kernel); });
}

RANVIER_EXPORT int ranvier_normalize_tokens(List tokens, List* result) {
  return guarded([&] {
    Strings normal = strings_of(tokens);
    for (std::string& token : normal) token = jit::normalize_token(token);
    *result = lend(std::move(normal));
  });
}

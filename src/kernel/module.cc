#include "kernel/module.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "kernel/kernel.h"
#include "kernel/services.h"
#include "ranvier/kernel/tensor.h"
#include "toolchain/files.h"
#include "toolchain/loader.h"
#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

struct Library {
  void* handle = nullptr;
  std::map<std::string, Kernel> kernels;
};

void lend_services(void* handle) {
  for (const Service& service : services()) {
    if (void* slot = dlsym(handle, service.variable)) {
      *static_cast<const void**>(slot) = service.table;
    }
  }
}

const Kernel& find_kernel(Library& library, const std::string& path, const std::string& name) {
  void* entry = dlsym(library.handle, ("be_" + name).c_str());
  if (entry == nullptr) {
    refuse({"The symbol 'be_", name, "' is not in ", path,
            ". Name a function that it was built with."});
  }
  auto* record =
      static_cast<RanvierKernel*>(dlsym(library.handle, ("ranvier_kernel_" + name).c_str()));
  if (record != nullptr && record->abi_version != kRanvierAbiVersion) {
    refuse_library(path, "another version of Ranvier built it");
  }
  return library.kernels.try_emplace(name, entry, record).first->second;
}

CachedFile read_library(const std::string& path) {
  auto contents = read_file(absolute_path(path));
  if (!contents) refuse_library(path, std::strerror(errno));
  const std::string checksum = hash_of(*contents);
  return {absolute_path(path), std::move(*contents), checksum, checksum};
}

std::vector<RanvierBuffer> buffers_of(const std::vector<kernel::Tensor>& tensors) {
  std::vector<RanvierBuffer> buffers;
  buffers.reserve(tensors.size());
  for (const kernel::Tensor& tensor : tensors) {
    buffers.push_back(
        {tensor.data(), tensor.shape_ptr(), tensor.ndim(), static_cast<uint8_t>(tensor.dtype())});
  }
  return buffers;
}

}  // namespace

Module Loader::load(const CachedFile& file, const Strings& function_names, bool in_place) {
  static std::mutex mutex;
  static auto& libraries = *new std::map<void*, Library>;  // Never destroyed.
  const std::scoped_lock lock(mutex);
  void* handle = load_library(file, in_place);
  const auto [entry, is_new] = libraries.try_emplace(handle, Library{handle});
  Library& library = entry->second;
  if (is_new) lend_services(handle);
  Module module;
  module.path_ = file.path;
  module.content_hash_ = file.identity;
  module.function_names_ = function_names;
  for (const std::string& name : function_names) {
    module.kernels_.push_back(&find_kernel(library, file.path, name));
  }
  return module;
}

Module::Module(const std::string& path, const Strings& function_names)
    : Module(Loader::load(read_library(path), function_names, true)) {}

void Module::call(std::string_view function, const std::vector<kernel::Tensor>& args,
                  const std::vector<kernel::Tensor>& rets,
                  const std::map<std::string, Scalar>& attributes, cpu::Executor* executor,
                  void* stream) const {
  size_t index = 0;
  while (index < kernels_.size() && function_names_[index] != function) ++index;
  if (index == kernels_.size() || kernels_[index]->record() == nullptr) {
    refuse({path_, " has no Ranvier kernel '", function,
            "'. Its functions are: ", join(function_names_, ", "), "."});
  }
  const Kernel& kernel = *kernels_[index];
  Strings names;
  for (const auto& attribute : attributes) names.push_back(attribute.first);
  kernel.check_attribute_names(names);
  std::vector<uint64_t> words;
  for (const Parameter& attribute : std::span(kernel.attributes()).first(names.size())) {
    words.push_back(kernel.encode(words.size(), attributes.at(attribute.name)));
  }
  kernel.run(buffers_of(args), buffers_of(rets), words, executor, stream);
}

}  // namespace ranvier::jit

// One loaded kernel, and how to call it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernel/signature.h"
#include "ranvier/kernel/abi.h"

namespace ranvier::jit {

/// Lives until the process ends, as its code does.
class Kernel {
 public:
  /// `entry` is the symbol be_<name>. `record` is null if Ranvier did not make the library, and
  /// then nothing but `entry()` may be used.
  Kernel(void* entry, RanvierKernel* record);

  void* entry() const { return entry_; }
  RanvierKernel* record() const { return record_; }
  bool on_gpu() const { return (record_->flags & kRanvierOnGpu) != 0; }
  bool allows_cuda_graph() const { return (record_->flags & kRanvierAllowsCudaGraph) != 0; }
  bool takes_stream() const { return takes_stream_; }
  const std::vector<Parameter>& attributes() const { return attributes_; }
  /// Whether a call may give only the first `count` attributes.
  bool takes_attributes(size_t count) const {
    return count >= static_cast<size_t>(record_->required_attributes) &&
           count <= attributes_.size();
  }

  /// Throws InvalidArgument unless the kernel takes that many arrays.
  void check_counts(size_t args, size_t rets) const;
  /// Throws InvalidArgument unless `names` are those of the first attributes, in any order, and the
  /// rest have defaults.
  void check_attribute_names(const std::vector<std::string>& names) const;
  /// Converts a value for `attributes()[index]` to its word in a RanvierCall.
  uint64_t encode(size_t index, const Scalar& value) const;

  /// Throws KernelExecutionError if the kernel does not end well.
  void run(std::span<const RanvierBuffer> args, std::span<const RanvierBuffer> rets,
           std::span<const uint64_t> attributes, cpu::Executor* executor, void* stream) const;

  /// Throws InvalidArgument("Kernel '<name>' <complaint>").
  [[noreturn]] void reject(std::initializer_list<std::string_view> complaint) const;

 private:
  void* entry_;
  RanvierKernel* record_;
  size_t arg_count_ = 0;
  size_t ret_count_ = 0;
  bool takes_stream_ = false;
  std::vector<Parameter> attributes_;
};

}  // namespace ranvier::jit

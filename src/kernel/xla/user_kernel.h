// The XLA handler that serves every user's kernel.
#pragma once

#include <atomic>

#include "kernel/kernel.h"

namespace ranvier::xla {

/// Makes the kernel's be_<name> an XLA handler.
void attach(const jit::Kernel& kernel);

/// Lets fused loops call a kernel for the CPU. Their settings are its encoded attributes.
void add_routine(const std::string& name, const jit::Kernel& kernel);

/// What a target's name stands for. XLA binds a name to one address for good and does not tell a
/// handler by which name it was called, so each name gets an address of its own, which leads here.
class NamedTarget {
 public:
  /// Never freed.
  static NamedTarget* make(const jit::Kernel& kernel, bool on_gpu);

  /// On the CPU it also serves the instantiate stage, where a program is tied to the kernel of the
  /// moment.
  void* handler() const { return handler_; }

  /// Throws KernelRegistrationError if XLA's view of the target would no longer be true.
  void check_replacement(const jit::Kernel& kernel) const;
  void replace(const jit::Kernel& kernel);

 private:
  NamedTarget(const jit::Kernel& kernel, bool on_gpu);
  static void* serve(void* frame, void* target);

  const jit::Kernel* first_;
  std::atomic<const jit::Kernel*> current_;
  std::atomic<bool> was_replaced_ = false;
  bool on_gpu_;
  void* handler_;
};

}  // namespace ranvier::xla

// One call from XLA, seen through its C API. The C++ binding layer is left out: it takes seconds
// to compile and decodes more than these handlers need.
#pragma once

#include <span>
#include <string_view>

#include "ranvier/cpu/executor.h"
#include "xla/ffi/api/c_api.h"

static_assert(XLA_FFI_API_MAJOR == 0 && XLA_FFI_API_MINOR <= 3,
              "Build against jaxlib 0.10.2, which refuses handlers made from newer headers.");

namespace ranvier::xla {

/// The buffers, attributes and resources of one call. As an Executor it is XLA's thread pool.
class Call final : public cpu::Executor {
 public:
  explicit Call(XLA_FFI_CallFrame& frame) : frame_(frame) {}

  const XLA_FFI_CallFrame& frame() const { return frame_; }
  int64_t arg_count() const { return frame_.args.size; }
  int64_t ret_count() const { return frame_.rets.size; }

  /// These throw InvalidArgument if the call has no such buffer or attribute.
  const XLA_FFI_Buffer& arg(int64_t index) const;
  const XLA_FFI_Buffer& ret(int64_t index) const;
  std::span<const int64_t> int64_array(std::string_view name) const;
  std::string_view string(std::string_view name) const;

  /// The attribute's value, or null if there is none of that name and type.
  const void* find_attribute(std::string_view name, XLA_FFI_AttrType type) const;

  /// The CUstream of a GPU call.
  void* stream() const;
  int device_ordinal() const;
  /// The same for all calls of one run of a program.
  int64_t run_id() const;

  int threads() const override;
  void schedule(void (*task)(void*), void* data) noexcept override;

 private:
  XLA_FFI_CallFrame& frame_;
};

int64_t element_count(const XLA_FFI_Buffer& buffer);

/// For a call whose attributes or buffers are not those that this version makes.
[[noreturn]] void refuse_other_version();

/// Whether XLA may record a handler's launches in a CUDA graph.
enum class Capture : uint8_t { kForbidden, kAllowed };

/// The whole of a handler: answers XLA's query for metadata, or runs `body` and turns any
/// exception into an XLA error.
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*body)(Call&),
                      Capture capture = Capture::kForbidden) noexcept;

}  // namespace ranvier::xla

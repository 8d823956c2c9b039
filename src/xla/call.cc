#include "xla/call.h"

#include <string>

#include "ranvier/error.h"

namespace ranvier::xla {
namespace {

using detail::concat;

/// Frees an error of XLA's, and says whether there was one.
bool failed(const XLA_FFI_Api& api, XLA_FFI_Error* error) {
  if (error == nullptr) return false;
  XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  api.XLA_FFI_Error_Destroy(&args);
  return true;
}

XLA_FFI_Error* make_error(const XLA_FFI_Api& api, XLA_FFI_Error_Code code, const char* message) {
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message, code};
  return api.XLA_FFI_Error_Create(&args);
}

const XLA_FFI_Buffer& buffer_at(void* const* buffers, int64_t count, int64_t index,
                                const char* what) {
  if (index < 0 || index >= count) {
    throw InvalidArgument(concat("The call has ", count, " ", what, "; more were expected."));
  }
  return *static_cast<const XLA_FFI_Buffer*>(buffers[index]);
}

}  // namespace

const XLA_FFI_Buffer& Call::arg(int64_t index) const {
  return buffer_at(frame_.args.args, arg_count(), index, "arguments");
}

const XLA_FFI_Buffer& Call::ret(int64_t index) const {
  return buffer_at(frame_.rets.rets, ret_count(), index, "results");
}

const void* Call::find_attribute(std::string_view name, XLA_FFI_AttrType type) const {
  const XLA_FFI_Attrs& attrs = frame_.attrs;
  for (int64_t i = 0; i < attrs.size; ++i) {
    if (attrs.types[i] == type &&
        std::string_view(attrs.names[i]->ptr, attrs.names[i]->len) == name) {
      return attrs.attrs[i];
    }
  }
  return nullptr;
}

std::span<const int64_t> Call::int64_array(std::string_view name) const {
  const auto* array =
      static_cast<const XLA_FFI_Array*>(find_attribute(name, XLA_FFI_AttrType_ARRAY));
  if (array == nullptr || array->dtype != XLA_FFI_DataType_S64) {
    throw InvalidArgument(concat("The call lacks the int64 array attribute '", name, "'."));
  }
  return {static_cast<const int64_t*>(array->data), array->size};
}

std::string_view Call::string(std::string_view name) const {
  const auto* text =
      static_cast<const XLA_FFI_ByteSpan*>(find_attribute(name, XLA_FFI_AttrType_STRING));
  if (text == nullptr) {
    throw InvalidArgument(concat("The call lacks the string attribute '", name, "'."));
  }
  return {text->ptr, text->len};
}

void* Call::stream() const {
  XLA_FFI_Stream_Get_Args args{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame_.ctx, nullptr};
  if (failed(*frame_.api, frame_.api->XLA_FFI_Stream_Get(&args))) {
    throw InvalidArgument("This call has no CUDA stream; run it on a GPU.");
  }
  return args.stream;
}

int Call::device_ordinal() const {
  XLA_FFI_DeviceOrdinal_Get_Args args{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                      frame_.ctx, 0};
  if (failed(*frame_.api, frame_.api->XLA_FFI_DeviceOrdinal_Get(&args))) {
    throw InvalidArgument("XLA did not say which device this call runs on.");
  }
  return args.device_ordinal;
}

int64_t Call::run_id() const {
  XLA_FFI_RunId_Get_Args args{XLA_FFI_RunId_Get_Args_STRUCT_SIZE, nullptr, frame_.ctx, 0};
  if (failed(*frame_.api, frame_.api->XLA_FFI_RunId_Get(&args))) {
    throw InvalidArgument("XLA did not say which run this call belongs to.");
  }
  return args.run_id;
}

int Call::threads() const {
  int64_t count = 1;
  XLA_FFI_ThreadPool_NumThreads_Args args{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr,
                                          frame_.ctx, &count};
  if (failed(*frame_.api, frame_.api->XLA_FFI_ThreadPool_NumThreads(&args))) return 1;
  return static_cast<int>(count);
}

void Call::schedule(void (*task)(void*), void* data) noexcept {
  XLA_FFI_ThreadPool_Schedule_Args args{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr,
                                        frame_.ctx, task, data};
  if (failed(*frame_.api, frame_.api->XLA_FFI_ThreadPool_Schedule(&args))) task(data);
}

void refuse_other_version() {
  throw InvalidArgument("This program was traced by another version of Ranvier; trace it again.");
}

int64_t element_count(const XLA_FFI_Buffer& buffer) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < buffer.rank; ++axis) count *= buffer.dims[axis];
  return count;
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*body)(Call&), Capture capture) noexcept {
  if (frame->extension_start != nullptr &&
      frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& metadata =
        *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                            XLA_FFI_API_MINOR};
    metadata.traits = 0;
    if (capture == Capture::kAllowed) {
      metadata.traits = XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
    }
    metadata.state_type_id = {0};
    return nullptr;
  }
  try {
    Call call(*frame);
    body(call);
    return nullptr;
  } catch (const InvalidArgument& error) {
    return make_error(*frame->api, XLA_FFI_Error_Code_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return make_error(*frame->api, XLA_FFI_Error_Code_INTERNAL, error.what());
  } catch (...) {
    return make_error(*frame->api, XLA_FFI_Error_Code_UNKNOWN, "An unknown C++ exception.");
  }
}

}  // namespace ranvier::xla

// The C interface between a compiled kernel and the engine. Generated code uses it; kernels do not.
//
// For each kernel f, a library exports a RanvierKernel named ranvier_kernel_f and a function be_f.
#pragma once

#include <stdint.h>

extern "C" {

/// Changes with any struct below.
enum : uint8_t { kRanvierAbiVersion = 2 };

enum : uint8_t { kRanvierOnGpu = 1, kRanvierAllowsCudaGraph = 2 };

/// A row-major array. `dtype` is a value of ranvier::DType.
struct RanvierBuffer {
  void* data;
  const int64_t* shape;
  int32_t rank;
  uint8_t dtype;
};

struct RanvierCall {
  /// Each list is in the order of the function's parameters.
  const RanvierBuffer* args;
  const RanvierBuffer* rets;
  /// A value's bytes, at the start of its word.
  const uint64_t* attributes;
  /// The attributes beyond this many take their default arguments.
  int32_t attribute_count;
  int64_t stream;

  /// How many threads `parallel_for` may use.
  int (*threads)(const RanvierCall* call);
  /// Runs `body(data, i)` for each i below `count`, and returns when all have ended.
  void (*parallel_for)(const RanvierCall* call, int64_t count, void (*body)(void*, int64_t),
                       void* data);
  /// Reports a failure. `type` is a mangled name; it, `message` and `file` may each be null.
  void (*fail)(const RanvierCall* call, const char* type, const char* message, const char* file,
               int line);
  void* engine;
};

struct RanvierKernel {
  uint32_t abi_version;
  uint32_t flags;
  /// "module.function".
  const char* name;
  /// Typed tokens, with a space between them.
  const char* tokens;
  /// How many attributes a call must give. The rest have default arguments.
  int32_t required_attributes;
  /// Where the user defined the function.
  const char* file;
  int32_t line;
  void (*run)(const RanvierCall* call);

  /// Set by whoever loads the library: be_f(frame) is handle(frame, state).
  void* (*handle)(void* frame, void* state);
  void* state;
};

}  // extern "C"

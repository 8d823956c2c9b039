// What all layout plans share: streams, errors, and the one description that the engine reads.
#pragma once

#include "ranvier/error.h"
#include "ranvier/layout/views.h"

struct RanvierCall;

namespace ranvier::cpu {
class Executor;
}

namespace ranvier::layout {

/// A descriptor that describes nothing, or a view that does not fit its descriptor.
class InvalidProblem : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// An output that may share memory with an input, with another output or with itself.
class Overlap : public InvalidProblem {
 public:
  using InvalidProblem::InvalidProblem;
};

/// A wrong or uncovered element type, or a problem beyond the limits.
class Unsupported : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// A view that reaches past the end of its buffer. Both sizes count elements.
class BufferTooSmall : public InvalidArgument {
 public:
  BufferTooSmall(const std::string& message, int64_t needed_size, int64_t given_size)
      : InvalidArgument(message), needed(needed_size), got(given_size) {}

  int64_t needed;
  int64_t got;
};

enum class Backend : uint8_t { kCpu, kCuda };

/// Where a plan runs.
struct Stream {
  Backend backend = Backend::kCpu;
  void* handle = nullptr;

  /// Without an executor: the calling thread, or in a kernel that Ranvier loaded, the call's pool.
  static Stream cpu(cpu::Executor* executor = nullptr) { return {Backend::kCpu, executor}; }

  /// A cudaStream_t or CUstream, or the `stream` parameter of a kernel.
  static Stream cuda(void* stream) { return {Backend::kCuda, stream}; }
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  static Stream cuda(Integer stream) {
    return cuda(reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  }
};

/// Whether the CPU writes through its caches. By default it does unless the output is large.
enum class Stores : uint8_t { kAutomatic, kCached, kStreaming };

struct Preference {
  Stores stores = Stores::kAutomatic;
};

/// NumPy's constant, reflect, edge, wrap and symmetric, each at any width.
enum class PadMode : uint8_t { kConstant, kReflect, kReplicate, kCircular, kSymmetric };

enum class Op : uint8_t {
  kConcat,
  kContiguize,
  kFill,
  kFlip,
  kPad,
  kPermute,
  kRepeat,
  kRoll,
  kTril,
  kTriu,
  kWriteSlice,
};

namespace detail {

// Kernels that Ranvier loads pass these structs to the engine. A change to one of them, or to a
// struct that they hold, needs a new name for `ranvier_layout_engine_1`.

/// Any operation, by the fields of its forward form.
struct Problem {
  Op op = Op::kFill;
  bool backward = false;
  Element element = Element::kNone;
  Dims shape;          ///< Of the input; of WriteSlice's destination. Concat has `parts` instead.
  Dims first;          ///< Strides, flags, low padding, a permutation, repeats, shifts or starts.
  Dims second;         ///< High padding, or ends.
  int64_t number = 0;  ///< Concat's axis, Contiguize's offset, or a diagonal.
  PadMode mode = PadMode::kConstant;
  Scalar value;
  Stores stores = Stores::kAutomatic;
  /// The shapes of Concat's inputs, or of WriteSlice's source.
  const Dims* parts = nullptr;
  int64_t part_count = 0;

  // Set by validation, which also converts `value`.
  Dims result;
  Element accumulator = Element::kNone;
  bool is_valid = false;
};

struct Operands {
  const TensorRef* inputs;
  size_t input_count;
  const TensorMut* outputs;
  size_t output_count;
};

/// An exception, as it crosses from the engine to a kernel.
struct Failure {
  enum Kind : uint8_t { kInvalidProblem, kOverlap, kUnsupported, kBufferTooSmall, kOther } kind;
  int64_t needed, got;
  const char* other_kind;
  char message[1024];
};

/// Each function returns false after filling in the failure.
struct Engine {
  /// Validates the problem, and readies its kernels for `stream`.
  bool (*select)(Problem* problem, const Stream* stream, Failure* failure);
  /// Checks the operands against it. Then runs it if `launches`, on the threads of `call` if that
  /// is not null and the stream has no executor.
  bool (*run)(const Problem* problem, const Operands* operands, const Stream* stream,
              const RanvierCall* call, bool launches, Failure* failure);
};

extern const Engine kEngine;

}  // namespace detail
}  // namespace ranvier::layout

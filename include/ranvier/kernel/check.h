// Checks that fail with a message, the file and the line. They throw; none ends the process.
//
// These headers are parsed for every build, so they avoid the standard library's larger headers.
// The engine defines RANVIER_KERNEL_LEAN for source that could not tell the difference.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#ifndef RANVIER_KERNEL_LEAN
#include <stdexcept>
#endif
#ifdef __CUDACC__
#include <cuda_runtime.h>
#define RANVIER_KERNEL_INLINE __host__ __device__ inline
#else
#define RANVIER_KERNEL_INLINE inline
#endif

namespace ranvier {
namespace kernel {
namespace detail {

/// Text built with <<, of bounded length.
class Message {
 public:
  static constexpr size_t kCapacity = 1024;

  Message() { text_[0] = '\0'; }
  const char* c_str() const { return text_; }

  Message& operator<<(const char* text) { return format("%s", text ? text : "(null)"); }
  Message& operator<<(char letter) { return format("%c", letter); }
  Message& operator<<(int value) { return format("%d", value); }
  Message& operator<<(long value) { return format("%ld", value); }
  Message& operator<<(long long value) { return format("%lld", value); }
  Message& operator<<(unsigned value) { return format("%u", value); }
  Message& operator<<(unsigned long value) { return format("%lu", value); }
  Message& operator<<(unsigned long long value) { return format("%llu", value); }
  Message& operator<<(double value) { return format("%.9g", value); }
  Message& operator<<(const void* address) { return format("%p", address); }

  /// std::string and std::string_view.
  template <class Text, class = typename Text::traits_type>
  Message& operator<<(const Text& text) {
    return format("%.*s", static_cast<int>(text.size()), text.data());
  }

  [[gnu::cold]] Message& format(const char* pattern, ...) {
    __builtin_va_list values;
    __builtin_va_start(values, pattern);
    const size_t used = __builtin_strlen(text_);
    __builtin_vsnprintf(text_ + used, sizeof(text_) - used, pattern, values);
    __builtin_va_end(values);
    return *this;
  }

 private:
  char text_[kCapacity];
};

/// A place in the user's source. As a default argument, `here()` is the caller's.
struct Place {
  const char* file;
  int line;

  RANVIER_KERNEL_INLINE static constexpr Place here(const char* file = __builtin_FILE(),
                                                    int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// Where this thread's exception was thrown, if that is known.
inline thread_local Place throw_place{};

inline void mark_throw(const char* file, int line) { throw_place = {file, line}; }

}  // namespace detail

#ifdef RANVIER_KERNEL_LEAN
class CheckError : public std::exception {
 public:
  explicit CheckError(const char* message, detail::Place at = detail::Place::here()) : place(at) {
    message_.format("%s", message);
  }
  const char* what() const noexcept override { return message_.c_str(); }

  detail::Place place;

 private:
  detail::Message message_;
};
#else
/// A failed check, a wrong dtype or a bad axis.
class CheckError : public std::runtime_error {
 public:
  explicit CheckError(const std::string& message, detail::Place at = detail::Place::here())
      : std::runtime_error(message), place(at) {}

  detail::Place place;
};
#endif

/// A failure of the CUDA runtime.
class CudaError : public CheckError {
 public:
  template <class Text>
  explicit CudaError(const Text& message, detail::Place at = {}) : CheckError(message, at) {}
};

namespace detail {

[[noreturn, gnu::cold]] inline void fail(Place place, const char* pattern, ...) {
  char text[Message::kCapacity];
  __builtin_va_list values;
  __builtin_va_start(values, pattern);
  __builtin_vsnprintf(text, sizeof(text), pattern, values);
  __builtin_va_end(values);
  throw CheckError(text, place);
}

/// The left operand of the & that ends a check. & binds more loosely than the message's <<.
struct FailedCheck {
  Place place;
  const char* condition;

  [[noreturn]] void operator&(const Message& message) const {
    const char* text = message.c_str();
    fail(place, "check failed: %s%s%s", condition, *text != '\0' ? ": " : "", text);
  }
};

#ifdef __CUDACC__
inline void check_cuda(cudaError_t status, const char* action, Place place) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed as well.
  Message message;
  message << action << " failed: " << cudaGetErrorString(status) << " (" << cudaGetErrorName(status)
          << ")";
  throw CudaError(message.c_str(), place);
}
#endif

}  // namespace detail
}  // namespace kernel
}  // namespace ranvier

// NOLINTBEGIN(bugprone-macro-parentheses): the message continues the expression.
/// RANVIER_CHECK(n > 0) << "n is " << n;  The message is evaluated only on failure.
#define RANVIER_CHECK(...)                                                                     \
  (__VA_ARGS__) ? (void)0                                                                      \
                : ::ranvier::kernel::detail::FailedCheck{{__FILE__, __LINE__}, #__VA_ARGS__} & \
                      ::ranvier::kernel::detail::Message()
// NOLINTEND(bugprone-macro-parentheses)

#ifdef __CUDACC__
#define RANVIER_CUDA_CHECK(...) \
  ::ranvier::kernel::detail::check_cuda((__VA_ARGS__), #__VA_ARGS__, {__FILE__, __LINE__})

#define RANVIER_CHECK_KERNEL_LAUNCH() \
  ::ranvier::kernel::detail::check_cuda(cudaGetLastError(), "a launch", {__FILE__, __LINE__})

/// Also waits for the device, which a CUDA graph cannot record: for debugging.
#define RANVIER_CHECK_KERNEL_LAUNCH_SYNC() \
  (RANVIER_CHECK_KERNEL_LAUNCH(), RANVIER_CUDA_CHECK(cudaDeviceSynchronize()))
#endif

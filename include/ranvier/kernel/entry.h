// What generated entry points are made of. Kernels do not use this header.
#pragma once

#include <cxxabi.h>

#include <typeinfo>

#include "ranvier/kernel/parallel.h"
#include "ranvier/kernel/tensor.h"

/// Tells other headers that this unit is loaded by the engine, and not linked to it.
#define RANVIER_LOADED_KERNEL

namespace ranvier {
namespace kernel {
namespace detail {

[[gnu::noinline, gnu::cold]] inline void report_current_exception(const RanvierCall* call) {
  const std::type_info* info = abi::__cxa_current_exception_type();
  const char* type = info != nullptr ? info->name() : nullptr;
  const auto report = [&](const char* text) {
    call->fail(call, type, text, throw_place.file, throw_place.line);
  };
  try {
    throw;
  } catch (const CheckError& error) {
    call->fail(call, nullptr, error.what(), error.place.file, error.place.line);
  } catch (const std::exception& error) {
    report(error.what());
#ifndef RANVIER_KERNEL_LEAN
  } catch (const std::string& text) {
    report(text.c_str());
#endif
  } catch (const char* text) {
    report(text);
  } catch (int value) {
    report(Message().format("%d", value).c_str());
  } catch (...) {
    report(nullptr);
  }
}

template <void (*Body)(const RanvierCall*)>
void run_guarded(const RanvierCall* call) {
  const CallScope scope(call);
  try {
    throw_place = {};
    Body(call);
#ifdef __CUDACC__
    check_cuda(cudaGetLastError(), "an unchecked CUDA call or launch", {});
#endif
  } catch (...) {
    report_current_exception(call);
  }
}

[[gnu::noinline]] inline Tensor tensor_of(const RanvierBuffer& buffer) {
  return {buffer.data, buffer.shape, buffer.rank, static_cast<DType>(buffer.dtype)};
}

template <class T>
T attribute_of(const uint64_t& word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof(T));
  return value;
}

}  // namespace detail
}  // namespace kernel
}  // namespace ranvier

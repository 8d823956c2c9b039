#include "capi/status.h"

#include <exception>
#include <new>

#include "ranvier/error.h"

namespace ranvier::capi {
namespace {

thread_local std::exception_ptr last_exception;

std::vector<std::string> describe(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    std::vector<std::string> parts{error.kind(), error.what()};
    for (const auto& [name, value] : error.fields()) parts.insert(parts.end(), {name, value});
    return parts;
  } catch (const std::bad_alloc&) {
    return {"OutOfMemory", "Ranvier ran out of memory."};
  } catch (const std::exception& error) {
    return {"Internal", error.what()};
  } catch (...) {
    return {"Internal", "Ranvier met an unknown C++ exception."};
  }
}

}  // namespace

const char* const* lend(std::vector<std::string> strings) {
  thread_local std::vector<std::string> kept;
  thread_local std::vector<const char*> pointers;
  kept = std::move(strings);
  pointers.clear();
  for (const std::string& text : kept) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers.data();
}

void record_current_exception() noexcept { last_exception = std::current_exception(); }

}  // namespace ranvier::capi

/// The kind and message of this thread's last failure, then each field's name and value.
RANVIER_EXPORT const char* const* ranvier_last_error() {
  using namespace ranvier::capi;
  return lend(last_exception ? describe(last_exception) : std::vector<std::string>{});
}

// The codes of the element types, of which Python keeps no copy.
#include "capi/status.h"
#include "ranvier/core/dtype.h"

using namespace ranvier;

/// Lends the names of the real types, and then the complex ones if asked, each at its code.
RANVIER_EXPORT int ranvier_dtype_names(int with_complex, capi::List* result) {
  return capi::guarded([&] {
    const DType last = with_complex != 0 ? DType::kComplex128 : DType::kBool;
    std::vector<std::string> names;
    for (int code = 0; code <= static_cast<int>(last); ++code) {
      names.emplace_back(name_of(static_cast<DType>(code)));
    }
    *result = capi::lend(std::move(names));
  });
}

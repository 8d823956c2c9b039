#include "ranvier/cpu/pull.h"

#include "cpu/stored.h"

namespace ranvier::cpu::detail {

template <class Sum>
void pull_any_rows(const MatrixRef& matrix, const Input& x, const void* wanted, const Sink& y,
                   const Resources& resources) {
  pull(AnyRows<Sum>(matrix), x, y, resources, static_cast<const uint8_t*>(wanted));
}

template decltype(pull_any_rows<float>) pull_any_rows<float>;
template decltype(pull_any_rows<double>) pull_any_rows<double>;

}  // namespace ranvier::cpu::detail

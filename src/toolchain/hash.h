// The 128-bit hash behind cache keys and checksums. It detects change and damage, not forgery, and
// is fast enough to read every header of a build again at each load.
#pragma once

#include <string>
#include <string_view>

namespace ranvier::toolchain {

inline constexpr size_t kHashDigits = 32;

/// `kHashDigits` lower-case hexadecimal digits.
std::string hash_of(std::string_view bytes);

/// Hashes a sequence of strings. Their boundaries count: ("ab", "c") differs from ("a", "bc").
class Hasher {
 public:
  Hasher& add(std::string_view part) {
    digests_ += hash_of(part);
    return *this;
  }

  template <class Parts>
  Hasher& add_all(const Parts& parts) {
    add(std::to_string(parts.size()));
    for (const auto& part : parts) add(part);
    return *this;
  }

  std::string hex() const { return hash_of(digests_); }

 private:
  std::string digests_;
};

}  // namespace ranvier::toolchain

#include "toolchain/hash.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace ranvier::toolchain {
namespace {

/// SplitMix64's finaliser: a bijection in which each input bit reaches every output bit.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

/// Absorbing is a bijection of the state for a fixed block, and of the block for a fixed state, so
/// two inputs of one length that differ in a single block never collide.
struct State {
  uint64_t low = 0x9e3779b97f4a7c15U;
  uint64_t high = 0x6a09e667f3bcc909U;

  void absorb(uint64_t first, uint64_t second) {
    low = mix(low ^ first);
    high = mix(high ^ second);
    low += high;
    high = std::rotl(high, 29) + low;
  }
};

}  // namespace

std::string hash_of(std::string_view bytes) {
  State state;
  uint64_t block[2];
  size_t at = 0;
  for (; at + sizeof(block) <= bytes.size(); at += sizeof(block)) {
    std::memcpy(block, bytes.data() + at, sizeof(block));
    state.absorb(block[0], block[1]);
  }
  block[0] = block[1] = 0;
  std::copy(bytes.begin() + at, bytes.end(), reinterpret_cast<char*>(block));
  state.absorb(block[0], block[1]);
  state.absorb(bytes.size(), 0);
  state.absorb(0, 0);

  std::string digits;
  for (const uint64_t word : {state.high, state.low}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(word >> shift) & 15];
  }
  return digits;
}

}  // namespace ranvier::toolchain

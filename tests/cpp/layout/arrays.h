// Arrays behind random views, read and written one element at a time, by the definition of a view.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "ranvier/layout.h"

namespace ranvier::testing {

using layout::Dims;
using layout::Element;
using Bits = unsigned __int128;

class Draws {
 public:
  explicit Draws(uint64_t seed) : engine_(seed) {}
  uint64_t bits() { return engine_(); }
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(bits() % static_cast<uint64_t>(most - least + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }
  Dims permutation(int rank) {
    const int64_t zeros[layout::kMaxRank] = {};
    Dims order(zeros, rank);
    for (int a = 0; a < rank; ++a) {
      order[a] = a;
      std::swap(order[a], order[static_cast<int>(between(0, a))]);
    }
    return order;
  }

 private:
  std::mt19937_64 engine_;
};

inline int width_of(Element element) {
  if (element <= Element::kBool) return static_cast<int>(8 * size_of(element));
  if (element >= Element::kInt4) return 4;
  return element == Element::kComplex64 ? 64 : element == Element::kComplex128 ? 128 : 8;
}

inline int64_t count_of(const Dims& shape) {
  int64_t count = 1;
  for (int a = 0; a < shape.rank(); ++a) count *= shape[a];
  return count;
}

template <class Body>
void for_each_index(const Dims& shape, const Body& body) {
  Dims index = shape;
  for (int a = 0; a < shape.rank(); ++a) index[a] = 0;
  for (int64_t left = count_of(shape); left > 0; --left) {
    body(index);
    for (int a = shape.rank() - 1; a >= 0 && ++index[a] == shape[a]; --a) index[a] = 0;
  }
}

/// Its buffer is full of random bits, and ends with the last element that the view reaches.
struct Array {
  enum Kind : uint8_t { kInput, kOutput, kRowMajor };

  Element element;
  int width;
  Dims shape, stride;
  int64_t offset = 0, size = 1;
  std::vector<uint8_t> bytes;

  Array(Draws& draws, Element type, const Dims& extents, Kind kind)
      : element(type), width(width_of(type)), shape(extents), stride(extents) {
    const bool is_plain = kind == kRowMajor || draws.one_in(2);
    const bool is_permuted = !is_plain && draws.one_in(2);
    const Dims order = draws.permutation(shape.rank());
    offset = draws.one_in(2) ? 0 : draws.between(0, 5);
    size += offset;
    int64_t next = !is_plain && draws.one_in(4) ? 2 : 1;
    for (int i = shape.rank() - 1; i >= 0; --i) {
      const int a = is_permuted ? static_cast<int>(order[i]) : i;
      const bool broadcasts = kind == kInput && !is_plain && draws.one_in(6);
      stride[a] = broadcasts ? 0 : next;
      const int64_t span = std::max<int64_t>(shape[a] - 1, 0) * stride[a];
      size += span;
      next += span + (!is_plain && draws.one_in(4) ? draws.between(1, 3) : 0);
      if (is_plain || !draws.one_in(4)) continue;
      stride[a] = -stride[a];
      offset += span;
    }
    bytes = std::vector<uint8_t>((size * width + 7) / 8);
    for (size_t i = 0; i < bytes.size(); i += 8) {
      const uint64_t word = draws.bits();
      std::memcpy(&bytes[i], &word, std::min<size_t>(8, bytes.size() - i));
    }
  }

  layout::TensorMut view() { return {bytes.data(), element, size, shape, stride, offset}; }

  int64_t place(const Dims& index) const {
    int64_t at = offset;
    for (int a = 0; a < index.rank(); ++a) at += index[a] * stride[a];
    return at;
  }

  Bits get(const Dims& index) const {
    const int64_t at = place(index);
    if (width == 4) return bytes[at / 2] >> (at % 2 * 4) & 15;
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at * width / 8], width / 8);
    return bits;
  }

  void set(const Dims& index, Bits bits) {
    const int64_t at = place(index);
    if (width > 4) {
      std::memcpy(&bytes[at * width / 8], &bits, width / 8);
    } else {
      bytes[at / 2] ^= static_cast<uint8_t>(((get(index) ^ bits) & 15) << (at % 2 * 4));
    }
  }
};

}  // namespace ranvier::testing

// Strips: the pieces in which a stage goes through a run.
//
// A compiler vectorises a loop by its narrowest type. One array of bytes among floats thus makes it
// hold four vectors of every value, which overflows the registers. A `WideStrip` is one vector
// long, and shows the loop its bytes and 16-bit integers as int32: that takes the COBA network's
// pass from 1.4 to 1.1 us on Zen 4.
//
// Every strip has its `begin()` in the run. It offers `read(bytes)` and `write(bytes)`,
// which give something to index as the array itself, and `each(element)`. Writes may wait until the
// writer's life ends.
#pragma once

#include "ranvier/core/portability.h"

#ifdef __clang__
#define RANVIER_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define RANVIER_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ranvier::fuse {

/// The first `count` elements of a run, in place.
template <bool kIsVectorised>
struct PlainStrip {
  int64_t count;

  int64_t begin() const { return 0; }
  template <class T>
  const T* read(const T* narrow) const {
    return narrow;
  }
  template <class T>
  T* write(T* narrow) const {
    return narrow;
  }

  template <class Element>
  void each(const Element& element) const {
    if constexpr (kIsVectorised) {
      RANVIER_INDEPENDENT
      for (int64_t j = 0; j < count; ++j) element(j);
    } else {
      for (int64_t j = 0; j < count; ++j) {
        element(j);
        asm volatile("");  // Keeps the loop scalar, and so its code short.
      }
    }
  }
};

enum class Strips : uint8_t { kPlain, kWide, kDeep };

/// Holds the bytes that a strip writes, and stores them all at its end.
template <class Strip, class T = uint8_t>
class StripWriter {
 public:
  using Lane = typename Strip::Lane;

  struct Element {
    Lane& lane;

    /// A mask holds true as -1, which is what a comparison of vectors gives.
    void operator=(int32_t x) const {  // NOLINT(misc-unconventional-assign-operator)
      lane = static_cast<Lane>(Strip::kHasMasks && kIsSame<T, uint8_t> ? -x : x);
    }
  };

  StripWriter(T* bytes, int64_t begin) : bytes_(bytes), begin_(begin) {}
  StripWriter(const StripWriter&) = delete;
  StripWriter& operator=(const StripWriter&) = delete;
  ~StripWriter() { Strip::store(bytes_ + begin_, lanes_); }

  Element operator[](int64_t j) { return {lanes_[j - begin_]}; }

 private:
  alignas(Strip::kLanes * sizeof(Lane)) Lane lanes_[Strip::kLanes];
  T* bytes_;
  int64_t begin_;
};

/// For a long chain of operations, each waiting for the last. The processor cannot look far enough
/// ahead to overlap two vectors of it. So this strip is four vectors long, and stores a byte for
/// each element, which makes the compiler interleave them. BrainPy's COBA takes 13 us instead of 20
/// on Zen 3.
class DeepStrip {
 public:
#ifdef __AVX512F__
  static constexpr int kLanes = 64;
#else
  static constexpr int kLanes = 32;
#endif

  using Lane = uint8_t;
  static constexpr bool kHasMasks = false;

  static void store(uint8_t* bytes, const Lane* lanes) { __builtin_memcpy(bytes, lanes, kLanes); }

  explicit DeepStrip(int64_t begin) : begin_(begin) {}

  int64_t begin() const { return begin_; }
  const uint8_t* read(const uint8_t* bytes) const { return bytes; }
  auto write(uint8_t* bytes) const { return StripWriter<DeepStrip>(bytes, begin_); }

  template <class Element>
  void each(const Element& element) const {
    uint8_t marks[kLanes];
    RANVIER_INDEPENDENT
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      element(begin_ + lane);
      marks[lane] = static_cast<uint8_t>(lane);
    }
    asm volatile("" : : "m"(marks));
  }

 private:
  int64_t begin_;
};

#ifdef __AVX2__
/// For each eight bits, their eight bools.
inline constexpr struct BoolsOfBits {
  uint64_t words[256]{};

  constexpr BoolsOfBits() {
    for (unsigned bits = 1; bits < 256; ++bits) words[bits] = words[bits / 2] << 8 | bits % 2;
  }
} kBoolsOfBits;

/// The conversions are in assembly, since GCC makes several instructions of each and the header of
/// the intrinsics would double the time of a build. Memory operands would keep the lanes on the
/// stack.
class WideStrip {
 public:
#ifdef __AVX512F__
  static constexpr int kLanes = 16;
#else
  static constexpr int kLanes = 8;
#endif

 private:
  using Words [[gnu::vector_size(16)]] = uint64_t;
  using Halves [[gnu::vector_size(2 * kLanes)]] = uint64_t;
  using Ints [[gnu::vector_size(4 * kLanes)]] = int32_t;

  /// The lanes are kept as a vector. GCC copies an array in halves, which stalls the next load.
  struct Lanes {
    Ints wide;
    int64_t begin;

    int32_t operator[](int64_t j) const {
      return reinterpret_cast<const int32_t*>(&wide)[j - begin];
    }
  };

 public:
  using Lane = int32_t;
  static constexpr bool kHasMasks = kLanes == 8;

  /// The lanes must fit the type. With `kHasMasks`, those of bools must be 0 or -1.
  template <class T>
  static void store(T* narrow, const Lane* lanes) {
    Ints wide;
    __builtin_memcpy(&wide, lanes, sizeof(wide));
    if constexpr (kHasMasks && kIsSame<T, uint8_t>) {
      // The vector units are the busy ones, and packing would take four of their instructions.
      uint64_t bits = 0;
      asm("vmovmskps %1, %k0" : "=r"(bits) : "x"(wide));
      __builtin_memcpy(narrow, &kBoolsOfBits.words[bits], kLanes);
      return;
    }
    Halves packed;
#ifdef __AVX512F__
    if constexpr (sizeof(T) == 1) asm("vpmovdb %1, %x0" : "=v"(packed) : "v"(wide));
    if constexpr (sizeof(T) == 2) asm("vpmovdw %1, %0" : "=v"(packed) : "v"(wide));
#else
    asm("vextracti128 $1, %1, %0\n\tvpackssdw %0, %x1, %0" : "=&x"(packed) : "x"(wide));
    if constexpr (sizeof(T) == 1) asm("vpacksswb %0, %0, %0" : "+x"(packed));
#endif
    __builtin_memcpy(narrow, &packed, kLanes * sizeof(T));
  }

  explicit WideStrip(int64_t begin) : begin_(begin) {}

  int64_t begin() const { return begin_; }

  /// Takes bools, as uint8_t, and int8_t and int16_t.
  template <class T>
  Lanes read(const T* narrow) const {
    Ints wide;
    if constexpr (sizeof(T) == 2) {
      Halves halves;
      __builtin_memcpy(&halves, narrow + begin_, sizeof(halves));
      asm("vpmovsxwd %1, %0" : "=v"(wide) : "v"(halves));
    } else {
      Words bytes{};
      if constexpr (kLanes == 16) {
        __builtin_memcpy(&bytes, narrow + begin_, sizeof(bytes));
      } else {
        uint64_t word = 0;
        __builtin_memcpy(&word, narrow + begin_, sizeof(word));
        bytes[0] = word;
      }
      if constexpr (kIsSame<T, uint8_t>) asm("vpmovzxbd %1, %0" : "=v"(wide) : "v"(bytes));
      if constexpr (kIsSame<T, int8_t>) asm("vpmovsxbd %1, %0" : "=v"(wide) : "v"(bytes));
    }
    return {wide, begin_};
  }

  template <class T>
  auto write(T* narrow) const {
    return StripWriter<WideStrip, T>(narrow, begin_);
  }

  template <class Element>
  void each(const Element& element) const {
    RANVIER_INDEPENDENT
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < kLanes; ++lane) element(begin_ + lane);
  }

 private:
  int64_t begin_;
};
#endif

}  // namespace ranvier::fuse

// Writing around the CPU's caches, while the next tile's source is fetched.
#pragma once

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "layout/engine.h"
#include "layout/tuning.h"
#include "ranvier/cpu/isa.h"

namespace ranvier::layout::detail {

/// Strides count bytes, unless noted.
struct Block {
  char* to;
  const char* from;
  int64_t rows, cols;
  int64_t to_row, to_col, from_row, from_col;
};

using Bytes [[gnu::vector_size(16)]] = uint8_t;

inline Bytes load_vector(const char* address) {
  Bytes bytes;
  std::memcpy(&bytes, address, sizeof(bytes));
  return bytes;
}

inline void store_vector(char* address, Bytes bytes) {
  std::memcpy(address, &bytes, sizeof(bytes));
}

/// To an aligned address, around the caches. `finish_streaming` makes it visible to other threads.
inline void stream_vector(char* address, Bytes bytes) {
#ifdef __x86_64__
  _mm_stream_si128(reinterpret_cast<__m128i*>(address), reinterpret_cast<__m128i>(bytes));
#else
  store_vector(address, bytes);
#endif
}

/// The same for a line. Fewer and wider stores leave room in the store queue for other work.
template <class Isa>
void stream_line(Isa /*isa*/, char* to, const char* from) {
  for (int i = 0; i < kLine; i += 16) stream_vector(to + i, load_vector(from + i));
}

#ifdef __x86_64__
[[RANVIER_TARGET_AVX2]] inline void stream_line(cpu::detail::IsaTag<cpu::Isa::kAvx2> /*isa*/,
                                                char* to, const char* from) {
  for (int i = 0; i < kLine; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  }
}

[[RANVIER_TARGET_AVX512]] inline void stream_line(cpu::detail::IsaTag<cpu::Isa::kAvx512> /*isa*/,
                                                  char* to, const char* from) {
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
}
#endif

inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/// Into L2, since the stretches of a transpose would evict each other from L1.
inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-no-int-to-ptr)
}

/// The source of the next tile, as stretches of lines. One is fetched for each line that is
/// streamed, so that reads and writes overlap. The addresses need not be valid. Without that, most
/// transposes and short rolls took 1.1 to 1.35 times as long (Zen 5).
struct Ahead {
  uintptr_t next = 0, end = 0;  ///< Within the present stretch.
  uintptr_t start = 0, bytes = 0, stride = 0;
  int64_t stretches = 0;  ///< After the present one.

  void fetch() {
    if (next >= end) {
      if (stretches == 0) return;
      --stretches;
      next = start & -kLine;
      end = start + bytes;
      start += stride;
    }
    prefetch(next);
    next += kLine;
  }
};

/// Streams the whole lines of the destination, and stores its two ends. With a `step` of 0, the
/// source is one line that repeats.
template <class Isa>
void stream_bytes(Isa isa, char* to, const char* from, int64_t bytes, Ahead& ahead,
                  int64_t step = 1) {
  const int64_t head = std::min<int64_t>(bytes, -reinterpret_cast<intptr_t>(to) & (kLine - 1));
  if (head > 0) std::memcpy(to, from, head);
  int64_t done = head;
  for (; done + kLine <= bytes; done += kLine) {
    ahead.fetch();
    stream_line(isa, to + done, from + done * step);
  }
  if (done < bytes) std::memcpy(to + done, from + done * step, bytes - done);
}

/// Streams rows whose source runs forward or stands still. The destination is aligned to `word`.
[[gnu::noinline]] inline void stream_rows(const Block& block, int64_t word, Ahead& shared) {
  cpu::detail::with_isa([&](auto isa) {
    const Block b = block;
    Ahead ahead = shared;  // A copy that no store can alias stays in registers.
    const int64_t bytes = b.cols * word;
    alignas(kLine) char same[kLine];
    for (int64_t row = 0; row < b.rows; ++row) {
      char* to = b.to + row * b.to_row;
      const char* from = b.from + row * b.from_row;
      if (b.from_col == 0 && (row == 0 || b.from_row != 0)) {
        for (int i = 0; i < kLine; ++i) same[i] = from[i & (word - 1)];
      }
      stream_bytes(isa, to, b.from_col == 0 ? same : from, bytes, ahead, b.from_col == 0 ? 0 : 1);
    }
    shared = ahead;
  });
}

}  // namespace ranvier::layout::detail

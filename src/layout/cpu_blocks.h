// The CPU's strided copy of a rectangle, by word size.
//
// Shuffles are of 16 bytes, which every processor has, and which outruns memory.
#pragma once

#include <utility>

#include "layout/cpu_stream.h"

namespace ranvier::layout::detail {

/// The words of the low (0) or high (1) halves of two vectors, in turn.
template <int kBytes, int kHalf, int... kIndex>
Bytes interleave(Bytes a, Bytes b, std::integer_sequence<int, kIndex...> /*bytes*/) {
  return __builtin_shufflevector(
      a, b,
      (kIndex / kBytes % 2 * 16 + kHalf * 8 + kIndex / (2 * kBytes) * kBytes + kIndex % kBytes)...);
}

template <int kBytes>
Bytes reversed(Bytes bytes) {
  using Quads [[gnu::vector_size(16)]] = uint32_t;
  using Pairs [[gnu::vector_size(16)]] = uint16_t;
  auto quads = reinterpret_cast<Quads>(bytes);
  if (kBytes == 8) quads = __builtin_shufflevector(quads, quads, 2, 3, 0, 1);
  if (kBytes <= 4) quads = __builtin_shufflevector(quads, quads, 3, 2, 1, 0);
  if (kBytes <= 2) quads = quads << 16 | quads >> 16;
  auto pairs = reinterpret_cast<Pairs>(quads);
  if (kBytes == 1) pairs = pairs << 8 | pairs >> 8;
  return reinterpret_cast<Bytes>(pairs);
}

template <int kBytes>
struct Words {
  static constexpr int kLanes = 16 / kBytes;

  /// Any strides. The longer side is the inner loop if the other is short.
  [[gnu::noinline]] static void copy_each(Block b) {
    if (b.cols < kShortAxis && b.rows > b.cols) {
      b = {b.to, b.from, b.cols, b.rows, b.to_col, b.to_row, b.from_col, b.from_row};
    }
    for (int64_t row = 0; row < b.rows; ++row) {
      char* to = b.to + row * b.to_row;
      const char* from = b.from + row * b.from_row;
#pragma GCC unroll 4
      for (int64_t col = 0; col < b.cols; ++col) {
        std::memcpy(to + col * b.to_col, from + col * b.from_col, kBytes);
      }
    }
  }

  /// Rows of at least a vector, whose source runs forward (1), backward (-1) or stands still (0).
  /// A row's last vector overlaps the one before.
  template <int kStep>
  static void copy_rows(const Block b) {
    const int64_t bytes = b.cols * kBytes;
    for (int64_t row = 0; row < b.rows; ++row) {
      char* to = b.to + row * b.to_row;
      const char* from = b.from + row * b.from_row;
      char same[16];
      for (int i = 0; kStep == 0 && i < 16; i += kBytes) std::memcpy(same + i, from, kBytes);
      const auto at = [&](int64_t offset) {
        if (kStep < 0) return reversed<kBytes>(load_vector(from + kBytes - 16 - offset));
        return load_vector(kStep == 0 ? same : from + offset);
      };
#pragma GCC unroll 2
      for (int64_t done = 0; done + 16 < bytes; done += 16) store_vector(to + done, at(done));
      store_vector(to + bytes - 16, at(bytes - 16));
    }
  }

  /// Rows of at least a line, aligned to a word, whose source runs backward.
  static void stream_reversed(const Block b, Ahead& shared) {
    const int64_t bytes = b.cols * kBytes;
    Ahead ahead = shared;
    for (int64_t row = 0; row < b.rows; ++row) {
      char* to = b.to + row * b.to_row;
      const char* from = b.from + row * b.from_row;
      const int64_t head = -reinterpret_cast<intptr_t>(to) & (kLine - 1);
      int64_t done = 0;
      for (; done < head; done += kBytes) std::memcpy(to + done, from - done, kBytes);
      for (; done + kLine <= bytes; done += kLine) {
        ahead.fetch();
        for (int i = 0; i < kLine; i += 16) {
          stream_vector(to + done + i,
                        reversed<kBytes>(load_vector(from + kBytes - 16 - done - i)));
        }
      }
      for (; done < bytes; done += kBytes) std::memcpy(to + done, from - done, kBytes);
    }
    shared = ahead;
  }

  /// Loads a square of a vector a side, and turns it.
  [[gnu::always_inline]] static void load_turned(Bytes (&square)[kLanes], const char* from,
                                                 int64_t stride) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = load_vector(from + i * stride);
    if constexpr (kLanes > 1) {
      constexpr auto kAll = std::make_integer_sequence<int, 16>();
#pragma GCC unroll 4
      for (int round = 1; round < kLanes; round *= 2) {
        Bytes next[kLanes];
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; i += 2) {
          next[i] = interleave<kBytes, 0>(square[i / 2], square[(i + kLanes) / 2], kAll);
          next[i + 1] = interleave<kBytes, 1>(square[i / 2], square[(i + kLanes) / 2], kAll);
        }
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = next[i];
      }
    }
  }

  /// The source runs along the columns of the destination.
  static void transpose(const Block b) {
    const int64_t rows = b.rows / kLanes * kLanes;
    const int64_t cols = b.cols / kLanes * kLanes;
    for (int64_t col = 0; col < cols; col += kLanes) {
      for (int64_t row = 0; row < rows; row += kLanes) {
        Bytes square[kLanes];
        load_turned(square, b.from + col * b.from_col + row * kBytes, b.from_col);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i)
          store_vector(b.to + (row + i) * b.to_row + col * kBytes, square[i]);
      }
    }
    const auto copy_rest = [&](int64_t row, int64_t col, int64_t height) {
      if (height == 0 || col == b.cols) return;
      copy_each({b.to + row * b.to_row + col * b.to_col,
                 b.from + row * b.from_row + col * b.from_col, height, b.cols - col, b.to_row,
                 b.to_col, b.from_row, b.from_col});
    };
    copy_rest(0, cols, rows);
    copy_rest(rows, 0, b.rows - rows);
  }

  /// Rows are streamed if `streams`, and they allow it.
  static void copy(const Block& b, bool streams, Ahead& ahead) {
    if (b.to_col != kBytes || b.cols < kLanes) return copy_each(b);
    streams &= b.cols * kBytes >= kLine && reinterpret_cast<uintptr_t>(b.to) % kBytes == 0;
    if (b.from_col == kBytes) return streams ? stream_rows(b, kBytes, ahead) : copy_rows<1>(b);
    if (b.from_col == 0) return streams ? stream_rows(b, kBytes, ahead) : copy_rows<0>(b);
    if (b.from_col == -kBytes) return streams ? stream_reversed(b, ahead) : copy_rows<-1>(b);
    if (b.from_row == kBytes) return transpose(b);
    if (b.from_row != -kBytes) return copy_each(b);
    transpose({b.to + (b.rows - 1) * b.to_row, b.from + (b.rows - 1) * b.from_row, b.rows, b.cols,
               -b.to_row, b.to_col, kBytes, b.from_col});
  }
};

inline void copy_words(const Block& b, int64_t bytes, bool streams, Ahead& ahead) {
  static constexpr void (*kCopies[])(const Block&, bool, Ahead&) = {
      Words<1>::copy, Words<2>::copy, Words<4>::copy, Words<8>::copy, Words<16>::copy};
  kCopies[__builtin_ctzll(bytes)](b, streams, ahead);
}

/// For 4-bit words. The pointers are bases, and all else counts words.
inline void copy_halves(const Block b, int64_t to_first, int64_t from_first) {
  for (int64_t row = 0; row < b.rows; ++row) {
    const int64_t to = to_first + row * b.to_row;
    const int64_t from = from_first + row * b.from_row;
    const auto at = [&](int64_t col) { return load_half(b.from, from + col * b.from_col); };
    int64_t col = 0;
    if (b.to_col == 1) {
      if ((to & 1) != 0) store_half(b.to, to, at(col++));
      for (; col + 1 < b.cols; col += 2) {
        b.to[(to + col) >> 1] = static_cast<char>(at(col) | at(col + 1) << 4);
      }
    }
    for (; col < b.cols; ++col) store_half(b.to, to + col * b.to_col, at(col));
  }
}

}  // namespace ranvier::layout::detail

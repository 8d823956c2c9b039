// The kernels of the layout plans: a step (ranvier/layout/index_map.h) as a strided copy, a tiled
// transpose or a sum. Each loops over its work, so any number of blocks will do.
#pragma once

#include "ranvier/cuda/device.h"
#include "ranvier/layout/index_map.h"

namespace ranvier::layout::detail {

using cuda::detail::kBlock;
using cuda::detail::kUnroll;

/// A row of the last axis is cut into `pieces`. A piece is the work of 2^lane_bits adjacent
/// threads, each of which takes kUnroll units of it.
struct Launch {
  Step step;
  int64_t items;   ///< Pieces in all, or a transpose's tiles.
  int64_t pieces;  ///< Of a row.
  int32_t lane_bits;
  /// A sum's terms are dealt to 2^team_bits threads, by the last axis or else by the others.
  int32_t team_bits, deals_last_axis;
  /// Whether a move's packets follow the alignment of each row, and not its start.
  int32_t skews;
  /// The half of each byte that this launch writes; or 2 if it writes whole pairs.
  int32_t half;
};

struct alignas(16) Wide {
  uint64_t low, high;
};

/// What a thread stores at once.
template <class Word>
struct alignas(16) Packet {
  static constexpr int kWords = 16 / sizeof(Word);
  Word words[kWords];
};

/// The side of a transposed tile, in words. A thread has up to 64 bytes in flight.
RANVIER_HOST_DEVICE constexpr int tile_side(int bits) { return bits <= 32 ? 64 : 32; }

template <class T>
RANVIER_DEVICE bool is_wide_aligned(const T* address) {
  return reinterpret_cast<uint64_t>(address) % 16 == 0;
}

/// A thread's first unit in its piece, and the position of the piece's row.
struct Share {
  int64_t row, unit;
};

RANVIER_DEVICE Share share_of(const Launch& launch, int64_t item, int lane) {
  const int64_t row = item / launch.pieces;
  return {row, ((item - row * launch.pieces) * kUnroll << launch.lane_bits) + lane};
}

/// The units are packets. One that lies within a run is stored whole, and loaded whole too if its
/// source is aligned. The others, at the ends of runs, go word by word.
template <class Word>
RANVIER_DEVICE void move_rows(const Launch& launch) {
  constexpr int kWords = Packet<Word>::kWords;
  const Step& step = launch.step;
  const Axis& cols = step.axes[step.rank - 1];
  const auto value = bit_cast<Packet<Word>>(Wide{step.value[0], step.value[1]});
  const int64_t threads = launch.items << launch.lane_bits;
  for (int64_t thread = cuda::detail::grid_thread(); thread < threads;
       thread += cuda::detail::grid_threads()) {
    const int lane = static_cast<int>(thread & ((1 << launch.lane_bits) - 1));
    const Share share = share_of(launch, thread >> launch.lane_bits, lane);
    const Place row = place_of(step, step.rank - 1, share.row);
    Word* to = reinterpret_cast<Word*>(step.to) + row.to;
    const Word* from = reinterpret_cast<const Word*>(step.from);
    const auto skew = launch.skews != 0 ? reinterpret_cast<uint64_t>(to) % 16 / sizeof(Word) : 0;
    const auto start = [&](int u) {
      return (share.unit + (u << launch.lane_bits)) * kWords - static_cast<int64_t>(skew);
    };
    const auto is_kept = [&](int64_t col) {
      return row.has_source && row.level + col * cols.slope <= step.limit;
    };

    Packet<Word> packets[kUnroll];
    uint32_t whole = 0;
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t col = start(u);
      packets[u] = value;
      if (col < 0 || col + kWords > cols.count) continue;
      if (kWords > 1 && (cols.to != 1 || !is_wide_aligned(to + col))) continue;
      const Run run = run_at(cols, col);
      if (run.length < kWords || is_kept(col) != is_kept(col + kWords - 1)) continue;
      whole |= 1U << u;
      if (run.index < 0 || !is_kept(col)) continue;
      const Word* source = from + (row.from + run.index * cols.from);
      const int64_t stride = run.step * cols.from;
      if (stride == 1 && is_wide_aligned(source)) {
        packets[u] = bit_cast<Packet<Word>>(*reinterpret_cast<const Wide*>(source));
      } else {
        RANVIER_UNROLL
        for (int i = 0; i < kWords; ++i) packets[u].words[i] = source[i * stride];
      }
    }
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      if ((whole >> u & 1) == 0) continue;
      *reinterpret_cast<Wide*>(to + start(u) * cols.to) = bit_cast<Wide>(packets[u]);
    }
    RANVIER_ROLLED
    for (int u = 0; u < kUnroll && whole != (1U << kUnroll) - 1; ++u) {
      if ((whole >> u & 1) != 0) continue;
      const int64_t end = cuda::detail::smaller(start(u) + kWords, cols.count);
      RANVIER_ROLLED
      for (int64_t col = start(u) < 0 ? 0 : start(u); col < end; ++col) {
        const int64_t index = run_at(cols, col).index;
        to[col * cols.to] =
            index >= 0 && is_kept(col) ? from[row.from + index * cols.from] : value.words[0];
      }
    }
  }
}

/// For 4-bit words. The units are pairs, if they fill the destination's bytes. Otherwise one launch
/// writes the low halves and another the high, so that no two threads meet in a byte.
RANVIER_DEVICE void move_halves(const Launch& launch) {
  const Step& step = launch.step;
  const Axis& cols = step.axes[step.rank - 1];
  const int64_t threads = launch.items << launch.lane_bits;
  for (int64_t thread = cuda::detail::grid_thread(); thread < threads;
       thread += cuda::detail::grid_threads()) {
    const int lane = static_cast<int>(thread & ((1 << launch.lane_bits) - 1));
    const Share share = share_of(launch, thread >> launch.lane_bits, lane);
    const Place row = place_of(step, step.rank - 1, share.row);
    const auto half_at = [&](int64_t col) {
      Place place = row;
      place.advance(cols, col);
      const bool copies = place.has_source && place.level <= step.limit;
      return copies ? load_half(step.from, place.from) : static_cast<uint8_t>(step.value[0] & 15);
    };
    RANVIER_ROLLED
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t col = (share.unit + (u << launch.lane_bits)) * (launch.half == 2 ? 2 : 1);
      if (col >= cols.count) break;
      const int64_t to = row.to + col * cols.to;
      if (launch.half == 2) {
        step.to[to >> 1] = static_cast<char>(half_at(col) | half_at(col + 1) << 4);
      } else if ((to & 1) == launch.half) {
        store_half(step.to, to, half_at(col));
      }
    }
  }
}

/// The last two axes are linear; the source runs along the first, and the destination along the
/// second. A block reads a tile into shared memory one way, and writes it the other.
template <class Word>
RANVIER_DEVICE void move_tiles(const Launch& launch) {
  constexpr int kSide = tile_side(8 * sizeof(Word));
  constexpr int kTrips = kSide * kSide / kBlock;
  struct Tile {
    Word words[kSide][kSide + (sizeof(Word) < 4 ? 4 / sizeof(Word) : 1)];  // Padded across banks.
  };
  Tile& tile = cuda::detail::shared<Tile>();
  const Step& step = launch.step;
  const Axis& rows = step.axes[step.rank - 2];
  const Axis& cols = step.axes[step.rank - 1];
  const Word value = bit_cast<Packet<Word>>(Wide{step.value[0], step.value[1]}).words[0];
  const int64_t row_tiles = ceil_div<int64_t>(rows.count, kSide);
  const int near = cuda::detail::thread_index() % kSide;
  const int far = cuda::detail::thread_index() / kSide;
  const cuda::detail::Position grid = cuda::detail::position();
  for (int64_t item = grid.block; item < launch.items; item += grid.blocks) {
    const int64_t band = item / launch.pieces;
    const int64_t row = band % row_tiles * kSide;
    const int64_t col = (item - band * launch.pieces) * kSide;
    const auto height = static_cast<int>(cuda::detail::smaller<int64_t>(kSide, rows.count - row));
    const auto width = static_cast<int>(cuda::detail::smaller<int64_t>(kSide, cols.count - col));
    Place place = place_of(step, step.rank - 2, band / row_tiles);
    place.advance(rows, row);
    place.advance(cols, col);

    Word words[kTrips];
    const Word* from = reinterpret_cast<const Word*>(step.from);
    RANVIER_UNROLL
    for (int trip = 0; trip < kTrips; ++trip) {
      const int c = far + trip * (kBlock / kSide);
      const bool copies = place.has_source && near < height && c < width &&
                          near * rows.slope + c * cols.slope <= step.limit - place.level;
      words[trip] = copies ? from[place.from + near * rows.from + c * cols.from] : value;
    }
    RANVIER_UNROLL
    for (int trip = 0; trip < kTrips; ++trip)
      tile.words[far + trip * (kBlock / kSide)][near] = words[trip];
    cuda::detail::barrier();
    Word* to = reinterpret_cast<Word*>(step.to) + place.to;
    RANVIER_UNROLL
    for (int trip = 0; trip < kTrips; ++trip) {
      const int r = far + trip * (kBlock / kSide);
      if (r < height && near < width) to[r * rows.to + near * cols.to] = tile.words[near][r];
    }
    cuda::detail::barrier();  // The next tile takes this one's place.
  }
}

/// The units are elements of the destination. A team's totals are added in a fixed tree.
template <class T>
RANVIER_DEVICE void sum_rows(const Launch& launch) {
  using Sum = typename Adding<T>::Sum;
  struct Totals {
    Sum sums[kUnroll][kBlock];
  };
  Totals& totals = cuda::detail::shared<Totals>();
  const Step& step = launch.step;
  const Axis& cols = step.axes[step.rank - 1];
  const int thread = cuda::detail::thread_index();
  const int team = 1 << launch.team_bits;
  const int member = thread >> launch.lane_bits & (team - 1);
  const int item_bits = launch.lane_bits + launch.team_bits;
  const int64_t per_block = kBlock >> item_bits;
  const int row_team = launch.deals_last_axis != 0 ? 1 : team;
  const int col_team = team / row_team;
  const cuda::detail::Position grid = cuda::detail::position();
  for (int64_t first = grid.block * per_block; first < launch.items;
       first += grid.blocks * per_block) {
    const int64_t item = first + (thread >> item_bits);
    const bool has_item = item < launch.items;
    const Share share =
        share_of(launch, has_item ? item : 0, thread & ((1 << launch.lane_bits) - 1));
    const SumRow row = sum_row(step, share.row, 0);
    Terms terms[kUnroll];
    Sum sums[kUnroll];
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t col = share.unit + (u << launch.lane_bits);
      terms[u] = has_item && col < cols.count ? terms_of(cols, cols.first + col) : Terms{};
      sums[u] = Adding<T>::kZero;
    }
    for (int64_t term = member & (row_team - 1); term < row.terms; term += row_team) {
      const T* from = reinterpret_cast<const T*>(step.from) +
                      (term == 0 ? row.from : sum_row(step, share.row, term).from);
      bool has_more = true;
      RANVIER_ROLLED
      for (int64_t i = member & (col_team - 1); has_more; i += col_team) {
        has_more = false;
        RANVIER_UNROLL
        for (int u = 0; u < kUnroll; ++u) {
          if (i < terms[u].count) sums[u] += convert<Sum>(from[terms[u][i] * cols.from]);
          has_more |= i + col_team < terms[u].count;
        }
      }
    }
    for (int half = team / 2; half > 0; half /= 2) {
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) totals.sums[u][thread] = sums[u];
      cuda::detail::barrier();
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        if (member < half) sums[u] += totals.sums[u][thread + (half << launch.lane_bits)];
      }
      cuda::detail::barrier();  // The next round overwrites what this one read.
    }
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      if (member != 0 || terms[u].count == 0) continue;
      const int64_t col = share.unit + (u << launch.lane_bits);
      reinterpret_cast<T*>(step.to)[row.to + col * cols.to] = convert<T>(sums[u]);
    }
  }
}

}  // namespace ranvier::layout::detail

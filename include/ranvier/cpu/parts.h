// Scattered sums on several threads, with a result that does not depend on their number.
//
// The work of each tile is cut into parts, by its size alone. Every part adds into a private copy
// of the tile, and the copies are then summed in order.
//
// A result that is too large to copy is cut into bands of columns instead. Each band sees all the
// work and keeps its own share, in the same order, so bands may follow the number of threads.
//
// A shard of a matrix is cut into the parts of the whole, so the number of devices changes no
// result either.
#pragma once

#include <bit>
#include <utility>

#include "ranvier/core/connectivity.h"
#include "ranvier/cpu/tiles.h"

namespace ranvier::cpu::detail {

/// How many parts each tile gets when all of them together have `work` entries to add.
inline int64_t parts_for(int64_t work, int64_t tiles, int64_t cols) {
  if (tiles == 0) return 1;
  const int64_t worthwhile = work / tiles / std::max(kTaskEntries, kPartEntriesPerColumn * cols);
  const int64_t parts = std::max<int64_t>(1, std::min(worthwhile, kMaxParts / tiles));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(parts)));
}

/// The matrix of which a shard is a piece; zeros for any other matrix.
struct Whole {
  int64_t cols = 0;
  int64_t row_cost = 0;
};

template <class Sum>
class PartialSums {
 public:
  /// With `whole_cols`, the sink is a shard's, and `work` is that of the whole matrix.
  PartialSums(const Sink& sink, int lanes, int64_t work, int64_t whole_cols = 0,
              int64_t most_parts = kMaxParts)
      : sink_(sink),
        lanes_(lanes),
        work_(work / std::max<int64_t>(1, whole_cols / (sink.output.shape.size + 1))),
        tiles_(ceil_div<int64_t>(sink.output.shape.batch, lanes)),
        parts_(std::min(
            most_parts,
            parts_for(work, tiles_, whole_cols > 0 ? whole_cols : sink.output.shape.size))),
        in_place_(lanes == 1 && sink.holds<Sum>() ? 1 : 0) {}

  int64_t parts() const { return parts_; }

  /// Enough for any smaller `work` too.
  size_t scratch_bytes() const { return bytes_for<Sum>(copies() * stride()); }

  /// Calls `add(tile, part, band, sums)` for every part, and stores the totals. `band` is all the
  /// columns, unless `may_band`.
  template <class Add>
  void run(Resources resources, const Add& add, bool may_band = false) {
    copies_ = resources.take<Sum>(copies() * stride());
    const int64_t cleared = in_place_ != 0 && sink_.accumulate ? 0 : tiles_ * tile_size();
    Executor* executor =
        resources.executor_for(work_ + cleared * kTaskEntries / kTaskElements, kTaskEntries);
    const int64_t cols = sink_.output.shape.size;
    int64_t bands = 1;
    if (may_band && executor != nullptr && tiles_ * parts_ == 1 && cols >= 2 * kBandColumns) {
      bands = std::clamp<int64_t>(executor->threads(), 1, std::min(kMaxBands, cols / kBandColumns));
    }
    parallel_for(executor, tiles_ * parts_ * bands, [&](int64_t task) {
      const int64_t tile = task / bands / parts_;
      const int64_t part = task / bands % parts_;
      const Span band{cols * (task % bands) / bands, cols * (task % bands + 1) / bands};
      Sum* sums = sums_of(tile, part);
      if (part >= in_place_ || !sink_.accumulate) {
        std::fill_n(sums + band.begin * lanes_, band.size() * lanes_, Sum{0});
      }
      add(tile, part, band, sums);
    });
    if (copies() == 0) return;
    // Cached additions are cheap, so threads join in later than usual.
    resources.for_ranges(sink_.output.shape.size, copies() * tile_size(), 4 * kTaskElements,
                         [&](int64_t begin, int64_t end) { gather(begin, end); });
  }

 private:
  int64_t tile_size() const { return sink_.output.shape.size * lanes_; }
  int64_t copies() const { return tiles_ * (parts_ - in_place_); }
  int64_t stride() const { return ceil_div<int64_t>(tile_size(), 16) * 16; }

  Sum* sums_of(int64_t tile, int64_t part) const {
    if (part < in_place_) return static_cast<Sum*>(sink_.output.data) + tile * tile_size();
    return copies_ + (tile * (parts_ - in_place_) + part - in_place_) * stride();
  }

  /// Blocks of neurons are the outer loop, so that a transposed result is written line by line.
  /// Copies are overwritten as they are read. That moves their lines to this core instead of
  /// sharing them, and the next product clears 80 kB in 4 us instead of 45 on another chiplet.
  void gather(int64_t begin, int64_t end) const {
    for (int64_t first = begin; first < end; first += 256) {
      const int64_t count = std::min<int64_t>(256, end - first);
      for (int64_t tile = 0; tile < tiles_; ++tile) {
        Sum* total = sums_of(tile, 0) + first * lanes_;
        for (int64_t part = 1; part < parts_; ++part) {
          Sum* more = sums_of(tile, part) + first * lanes_;
          for (int64_t i = 0; i < count * lanes_; ++i) total[i] += std::exchange(more[i], Sum{0});
        }
        if (in_place_ == 0) sink_.store(tile, lanes_, first, count, total);
      }
    }
  }

  Sink sink_;
  int lanes_;
  int64_t work_;
  int64_t tiles_;
  int64_t parts_;
  int64_t in_place_;  // 1 if part 0 adds into the result itself.
  Sum* copies_ = nullptr;
};

}  // namespace ranvier::cpu::detail

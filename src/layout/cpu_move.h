// A move on the CPU. The last two axes are cut into tiles, and a tile into rectangles within which
// both maps are straight, so that each is a plain strided copy.
#pragma once

#include "layout/cpu_blocks.h"

namespace ranvier::layout::detail {

class Mover {
 public:
  Mover(Step& step, bool streams) : step_(step), bytes_(std::max(step.bits / 8, 1)) {
    unfold_short_period();
    if (step.rank == 1) {
      step.axes[step.rank++] = step.axes[0];
      step.axes[0] = linear_axis(1, 0, 0);
    }
    const int crossing = crossing_axis(step);
    if (crossing >= 0) move_next_to_last(step, crossing);
    rows_ = step.axes[step.rank - 2];
    cols_ = step.axes[step.rank - 1];
    turns_ = crossing >= 0;
    const int64_t words = (turns_ ? kTurnedTileBytes : kTileBytes) / bytes_;
    tile_cols_ = turns_ ? std::max(kTurnedRowBytes / bytes_, words / rows_.count) : words;
    // A tile that is not as wide as the array is whole lines wide.
    tile_cols_ =
        std::min(tile_cols_ / kLine * kLine + (tile_cols_ < kLine ? tile_cols_ : 0), cols_.count);
    tile_rows_ = std::min(words / tile_cols_, rows_.count);
    if (turns_ && tile_rows_ < rows_.count && tile_rows_ > kShortAxis) tile_rows_ &= -kShortAxis;
    is_dense_ = tile_cols_ == cols_.count && (rows_.to == cols_.count || rows_.count == 1);
    const int64_t stretch = tile_cols_ * (is_dense_ ? tile_rows_ : 1) * bytes_;
    streams_ = streams && step.bits >= 8 && cols_.to == 1 && stretch >= 2 * kLine;
    const bool has_long_runs =
        magnitude(cols_.from) <= 1 && std::min(cols_.narrow, tile_cols_) * bytes_ >= kLongRunBytes;
    stages_ = streams_ && !has_long_runs;
    // Tiles of a long row begin at lines of the destination, for which there may be one more.
    aligns_ =
        streams_ && tile_cols_ < cols_.count && (tile_rows_ == 1 || rows_.to * bytes_ % kLine == 0);
    row_tiles_ = ceil_div(rows_.count, tile_rows_);
    col_tiles_ = ceil_div(cols_.count + (aligns_ ? kLine / bytes_ - 1 : 0), tile_cols_);
  }

  int64_t tiles() const { return count_of(step_, step_.rank - 2) * row_tiles_ * col_tiles_; }

  /// Whether two tiles may write the halves of one byte.
  bool shares_bytes() const {
    int64_t odd = step_.to_half | (cols_.to ^ 1);
    for (int a = 0; a < step_.rank - 1; ++a) odd |= step_.axes[a].to & 1;
    return step_.bits == 4 && odd != 0;
  }

  void run(int64_t begin, int64_t end) const {
    // Tiles follow each other as the source runs, which its prefetchers can follow.
    const int64_t fast_tiles = turns_ ? row_tiles_ : col_tiles_;
    const int64_t slow_tiles = turns_ ? col_tiles_ : row_tiles_;
    int64_t fast = begin % fast_tiles;
    int64_t slow = begin / fast_tiles % slow_tiles;
    int64_t outer = begin / fast_tiles / slow_tiles;
    Place place = place_of(step_, step_.rank - 2, outer);
    for (int64_t tile = begin; tile < end; ++tile) {
      if (fast == fast_tiles) {
        fast = 0;
        if (++slow == slow_tiles) {
          slow = 0;
          place = place_of(step_, step_.rank - 2, ++outer);
        }
      }
      move_tile(place, (turns_ ? fast : slow) * tile_rows_, (turns_ ? slow : fast) * tile_cols_);
      ++fast;
    }
    if (streams_) finish_streaming();
  }

 private:
  /// Where a tile is written: the offset of its first element from `base`, and strides, in words.
  struct Target {
    char* base;
    int64_t first, row, col;
  };

  /// Many repeats of a few words become the rows of a broadcast.
  void unfold_short_period() {
    const Axis last = step_.axes[step_.rank - 1];
    if (last.map != Map::kWrap || last.shift != 0 || last.count % last.narrow != 0 ||
        last.count / last.narrow < kShortAxis) {
      return;
    }
    step_.axes[step_.rank - 1] = linear_axis(last.count / last.narrow, last.to * last.narrow, 0);
    step_.axes[step_.rank++] = linear_axis(last.narrow, last.to, last.from);
  }

  void move_tile(const Place& place, int64_t row, int64_t col) const {
    const int64_t row_end = std::min(row + tile_rows_, rows_.count);
    const int64_t row_start = place.to + row * rows_.to;
    const int64_t skew =
        aligns_ ? (reinterpret_cast<intptr_t>(step_.to + row_start * bytes_) & (kLine - 1)) / bytes_
                : 0;
    const int64_t col_end = std::min(col - skew + tile_cols_, cols_.count);
    col = std::max<int64_t>(col - skew, 0);
    if (col >= col_end) return;
    const int64_t first = row_start + col * cols_.to;
    if (!stages_)
      return fill_tile({step_.to, first, rows_.to, cols_.to}, place, row, row_end, col, col_end);

    alignas(kLine) char stage[std::max(kTileBytes, kTurnedTileBytes)];
    const int64_t width = col_end - col;
    fill_tile({stage, 0, width, 1}, place, row, row_end, col, col_end);
    char* to = step_.to + first * bytes_;
    if (is_dense_) return stream_bytes(to, stage, (row_end - row) * width * bytes_);
    for (int64_t i = 0; i < row_end - row; ++i) {
      stream_bytes(to + i * rows_.to * bytes_, stage + i * width * bytes_, width * bytes_);
    }
  }

  void fill_tile(const Target& target, const Place& place, int64_t row, int64_t row_end,
                 int64_t col, int64_t col_end) const {
    // Copies a rectangle from the source, or fills it if either run is outside.
    const auto put = [&](int64_t r, int64_t rows, int64_t c, int64_t cols, Run down, Run along) {
      const bool copies = place.has_source && down.index >= 0 && along.index >= 0;
      const int64_t to = target.first + (r - row) * target.row + (c - col) * target.col;
      const int64_t from = place.from + down.index * rows_.from + along.index * cols_.from;
      copy({target.base, copies ? step_.from : reinterpret_cast<const char*>(step_.value), rows,
            cols, target.row, target.col, copies ? down.step * rows_.from : 0,
            copies ? along.step * cols_.from : 0},
           to, copies ? from : 0);
    };
    const auto level = [&](int64_t r, int64_t c) {
      return place.level + r * rows_.slope + c * cols_.slope - step_.limit;
    };
    const auto [least, most] =
        std::minmax({level(row, col), level(row, col_end - 1), level(row_end - 1, col),
                     level(row_end - 1, col_end - 1)});
    constexpr Run kOutside{-1, 0, 0};
    if (least > 0) return put(row, row_end - row, col, col_end - col, kOutside, kOutside);

    // Axes with a slope are linear. A staged tile is copied whole and then masked, which keeps its
    // rectangles large; a streamed one must not be written twice.
    const bool masks_later = most > 0 && (stages_ || !streams_);
    for (int64_t r = row; r < row_end && (most <= 0 || masks_later);) {
      const Run down = run_at(rows_, r);
      const int64_t rows = std::min(down.length, row_end - r);
      for (int64_t c = col; c < col_end;) {
        const Run along = run_at(cols_, c);
        const int64_t cols = std::min(along.length, col_end - c);
        put(r, rows, c, cols, down, along);
        c += cols;
      }
      r += rows;
    }
    for (int64_t r = row; r < row_end && most > 0; ++r) {
      const int64_t excess = level(r, 0);
      int64_t begin = cols_.slope < 0 ? std::clamp(excess, col, col_end) : col;
      int64_t end = cols_.slope > 0 ? std::clamp(1 - excess, col, col_end) : col_end;
      if (cols_.slope == 0 && excess > 0) end = begin;
      if (begin > col) put(r, 1, col, begin - col, kOutside, kOutside);
      if (begin < end && !masks_later) put(r, 1, begin, end - begin, {r, 1, 1}, {begin, 1, 1});
      if (end < col_end) put(r, 1, end, col_end - end, kOutside, kOutside);
    }
  }

  /// The block's strides and the two offsets count words.
  [[gnu::noinline]] void copy(const Block& b, int64_t to, int64_t from) const {
    if (step_.bits == 4) return copy_halves(b, to, from);
    constexpr void (*kCopies[])(const Block&, bool) = {
        Words<1>::copy, Words<2>::copy, Words<4>::copy, Words<8>::copy, Words<16>::copy};
    kCopies[__builtin_ctzll(bytes_)](
        {b.to + to * bytes_, b.from + from * bytes_, b.rows, b.cols, b.to_row * bytes_,
         b.to_col * bytes_, b.from_row * bytes_, b.from_col * bytes_},
        streams_ && !stages_);
  }

  Step& step_;
  int64_t bytes_;
  Axis rows_, cols_;
  int64_t tile_rows_, tile_cols_, row_tiles_, col_tiles_;
  bool turns_;     // The source runs down the rows.
  bool is_dense_;  // A tile is one stretch of the destination.
  bool streams_, stages_, aligns_;
};

}  // namespace ranvier::layout::detail

// A move on the CPU. The last two axes are cut into tiles, and a tile into rectangles within which
// both maps are straight, so that each is a plain strided copy.
//
// A large output is streamed past the caches, which pays only for whole lines. Long runs go
// straight from the source; anything else is first put together in a stage.
#pragma once

#include "layout/cpu_blocks.h"

namespace ranvier::layout::detail {

class Mover {
 public:
  Mover(Step& step, bool streams) : step_(step), bytes_(std::max(step.bits / 8, 1)) {
    unfold_short_period();
    arrange_axes();
    cut_tiles(streams);
  }

  int64_t tiles() const { return count_of(step_, step_.rank - 2) * row_tiles_ * col_tiles_; }

  /// Whether two tiles may write the halves of one byte.
  bool shares_bytes() const {
    int64_t odd = step_.to_half | (cols_.to ^ 1);
    for (int a = 0; a < step_.rank - 1; ++a) odd |= step_.axes[a].to & 1;
    return step_.bits == 4 && odd != 0;
  }

  void run(int64_t begin, int64_t end) const {
    // Tiles follow each other as the source runs: `order` names the counters from the fastest.
    // Permute (1, 0, 2) otherwise took 1.2 times as long (Zen 5).
    enum Counter : uint8_t { kCol, kRow, kLayer };
    const Axis& layers = step_.axes[step_.rank - 3];
    const int64_t limits[] = {col_tiles_, row_tiles_, layers.count};
    Counter order[] = {kCol, kRow, kLayer};
    if (turns_) std::swap(order[0], order[1]);
    if (!turns_ && magnitude(layers.from) < magnitude(rows_.from)) std::swap(order[1], order[2]);
    int64_t at[3];
    int64_t stack = begin;
    for (const Counter counter : order) {
      at[counter] = stack % limits[counter];
      stack /= limits[counter];
    }
    Place base = place_of(step_, step_.rank - 3, stack);
    const auto take_tile = [&] {
      int wrapped = 0;
      for (; wrapped < 3 && at[order[wrapped]] == limits[order[wrapped]]; ++wrapped) {
        at[order[wrapped]] = 0;
        if (wrapped < 2) ++at[order[wrapped + 1]];
      }
      if (wrapped == 3) base = place_of(step_, step_.rank - 3, ++stack);
      Place place = base;
      place.advance(layers, at[kLayer]);
      const Tile tile = tile_at(place, at[kRow], at[kCol]);
      ++at[order[0]];
      return tile;
    };
    Tile tile = take_tile();
    for (int64_t left = end - begin; left > 0; --left) {
      const Tile next = left > 1 ? take_tile() : Tile{};
      Ahead ahead = streams_ ? source_of(next) : Ahead{};
      if (tile.col < tile.col_end) move_tile(tile, ahead);
      tile = next;
    }
    if (streams_) finish_streaming();
  }

 private:
  /// Overlapping tiles are wider by a line, which is at most an eighth.
  static constexpr int64_t kStageBytes = kTurnedTileBytes / 8 * 9;
  static_assert(kTileBytes <= kTurnedTileBytes && kTurnedRowBytes * kRaggedFactor >= 8 * kLine);

  struct Tile {
    Place place;
    int64_t row, row_end, col, col_end;
    int64_t nominal_col;  ///< Before it is moved back to a line of the destination.
  };

  /// Where a tile is written: the offset of its first element from `base`, and strides, in words.
  struct Target {
    char* base;
    int64_t first, row, col;
    bool streams;
    Ahead& ahead;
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

  /// Leaves at least three axes. In a transpose, the rows are the axis along which the source runs,
  /// and the outer axes that are near on either side come last, so that their lines are reused.
  void arrange_axes() {
    Axis* const axes = step_.axes;
    for (; step_.rank < 3; ++step_.rank) {
      std::copy_backward(axes, axes + step_.rank, axes + step_.rank + 1);
      axes[0] = linear_axis(1, 0, 0);
    }
    const int crossing = crossing_axis(step_);
    turns_ = crossing >= 0;
    if (turns_) {
      move_next_to_last(step_, crossing);
      sort_axes(step_, step_.rank - 2, [](const Axis& axis) {
        return std::min(magnitude(axis.to), magnitude(axis.from));
      });
    }
    rows_ = axes[step_.rank - 2];
    cols_ = axes[step_.rank - 1];
  }

  void cut_tiles(bool streams) {
    const int64_t words = (turns_ ? kTurnedTileBytes : kTileBytes) / bytes_;
    const int64_t line = kLine / bytes_;
    int64_t row_starts = 0;  // Their common factors of two.
    for (int a = 0; a < step_.rank - 1; ++a) row_starts |= step_.axes[a].to * bytes_;
    row_starts |= reinterpret_cast<intptr_t>(step_.to);
    const bool are_ragged = rows_.to % line != 0;
    const int64_t turned_cols = kTurnedRowBytes / bytes_ * (are_ragged ? kRaggedFactor : 1);
    tile_cols_ = turns_ ? std::max(turned_cols, words / rows_.count / line * line) : words;
    tile_cols_ = std::min(tile_cols_, cols_.count);
    tile_rows_ = words / tile_cols_;
    if (turns_ && tile_rows_ > kShortAxis) tile_rows_ &= -kShortAxis;
    tile_rows_ = std::min(tile_rows_, rows_.count);
    is_dense_ = tile_cols_ == cols_.count && (rows_.to == cols_.count || rows_.count == 1);
    const int64_t stretch = tile_cols_ * (is_dense_ ? tile_rows_ : 1);
    streams_ = streams && step_.bits >= 8 && cols_.to == 1 && stretch >= 2 * line;

    const int64_t run = std::min(cols_.narrow, tile_cols_) * bytes_;
    stages_ = streams_ && (magnitude(cols_.from) > 1 || run < kLongRunBytes);
    // The tiles of a long row begin at lines of the destination, for which there may be one more.
    // A 4,001 x 4,193 transpose otherwise took 1.2 times as long (Zen 5).
    aligns_ = streams_ && tile_cols_ < cols_.count && row_starts % kLine != 0;
    overlaps_ = aligns_ && tile_rows_ > 1 && are_ragged;
    stages_ |= overlaps_;
    row_tiles_ = ceil_div(rows_.count, tile_rows_);
    col_tiles_ = ceil_div(cols_.count + (aligns_ ? line - 1 : 0), tile_cols_);
  }

  /// How many words a row of the destination begins after the start of a line.
  int64_t skew_of(const Place& place, int64_t row) const {
    const char* start = step_.to + (place.to + row * rows_.to) * bytes_;
    return (reinterpret_cast<intptr_t>(start) & (kLine - 1)) >> __builtin_ctzll(bytes_);
  }

  /// It may have no columns.
  Tile tile_at(const Place& place, int64_t row_tile, int64_t col_tile) const {
    const int64_t row = row_tile * tile_rows_;
    const int64_t nominal = col_tile * tile_cols_;
    const int64_t skew = aligns_ && !overlaps_ ? skew_of(place, row) : 0;
    const int64_t col = nominal - (overlaps_ ? kLine / bytes_ : skew);
    return {place,
            row,
            std::min(row + tile_rows_, rows_.count),
            std::max<int64_t>(col, 0),
            std::min(nominal - skew + tile_cols_, cols_.count),
            nominal};
  }

  /// A guess at what a tile reads, which is exact where its maps are straight.
  Ahead source_of(const Tile& tile) const {
    struct Span {
      int64_t first, count, stride;
    };
    const auto span = [](const Axis& axis, int64_t begin, int64_t end) {
      const int64_t count = std::min(end - begin, axis.narrow);
      const Run run = run_at(axis, begin + (end - begin) / 2);
      const int64_t first = std::clamp<int64_t>(run.index - count / 2, 0, axis.narrow - count);
      const int64_t lowest = axis.from < 0 ? first + count - 1 : first;
      return Span{lowest * axis.from, axis.from == 0 ? 1 : count, magnitude(axis.from)};
    };
    if (!tile.place.has_source || tile.col >= tile.col_end) return {};
    Span along = span(cols_, tile.col, tile.col_end);
    Span across = span(rows_, tile.row, tile.row_end);
    if (turns_) std::swap(along, across);
    if (along.stride * bytes_ > kLine) return {};
    int64_t length = (along.count - 1) * along.stride + 1;
    if (across.stride <= length) length += (std::exchange(across.count, 1) - 1) * across.stride;
    const int64_t first = (tile.place.from + along.first + across.first) * bytes_;
    return {0,
            0,
            reinterpret_cast<uintptr_t>(step_.from) + first,
            static_cast<uintptr_t>(length * bytes_),
            static_cast<uintptr_t>(across.stride * bytes_),
            across.count};
  }

  int64_t offset_of(const Tile& tile) const {
    return tile.place.to + tile.row * rows_.to + tile.col * cols_.to;
  }

  void move_tile(const Tile& tile, Ahead& shared) const {
    if (!stages_) {
      return fill_tile({step_.to, offset_of(tile), rows_.to, cols_.to, streams_, shared}, tile);
    }
    alignas(kLine) char stage[kStageBytes];
    fill_tile({stage, 0, tile.col_end - tile.col, 1, false, shared}, tile);
    cpu::detail::with_isa([&](auto isa) { stream_stage(isa, stage, tile, shared); });
  }

  /// Any other store would queue among the streaming ones, so the loops' state is all local.
  template <class Isa>
  void stream_stage(Isa isa, const char* stage, const Tile& tile, Ahead ahead) const {
    const int64_t width = tile.col_end - tile.col;
    const bool overlaps = overlaps_;
    const int64_t within_line = kLine - bytes_;
    char* to = step_.to + offset_of(tile) * bytes_;
    const int64_t height = is_dense_ ? 1 : tile.row_end - tile.row;
    const int64_t row_bytes = (is_dense_ ? tile.row_end - tile.row : 1) * width * bytes_;
    const int64_t stride = rows_.to * bytes_;
    const int64_t nominal = (tile.nominal_col - tile.col) * bytes_;
    const int64_t share = tile_cols_ * bytes_;
    const char* const end = stage + height * row_bytes;
    for (const char* from = stage; from < end && !overlaps; from += row_bytes, to += stride) {
      stream_bytes(isa, to, from, row_bytes, ahead);
    }
    for (const char* from = stage; from < end && overlaps; from += row_bytes, to += stride) {
      const int64_t own = nominal - (reinterpret_cast<intptr_t>(to + nominal) & within_line);
      const int64_t begin = std::max<int64_t>(own, 0);
      const int64_t bytes = std::min(own + share, row_bytes) - begin;
      if (bytes > 0) stream_bytes(isa, to + begin, from + begin, bytes, ahead);
    }
  }

  void fill_tile(const Target& target, const Tile& tile) const {
    const int64_t row = tile.row, row_end = tile.row_end, col = tile.col, col_end = tile.col_end;
    const Place& place = tile.place;
    // Copies a rectangle from the source, or fills it if either run is outside.
    const auto put = [&](int64_t r, int64_t rows, int64_t c, int64_t cols, Run down, Run along) {
      const bool copies = place.has_source && down.index >= 0 && along.index >= 0;
      const int64_t to = target.first + (r - row) * target.row + (c - col) * target.col;
      const int64_t from = place.from + down.index * rows_.from + along.index * cols_.from;
      copy({target.base, copies ? step_.from : reinterpret_cast<const char*>(step_.value), rows,
            cols, target.row, target.col, copies ? down.step * rows_.from : 0,
            copies ? along.step * cols_.from : 0},
           to, copies ? from : 0, target);
    };
    // The level of an element, above the limit. It is linear, so a tile's corners bound it.
    const int64_t corner = place.level + row * rows_.slope + col * cols_.slope - step_.limit;
    const int64_t down_change = (row_end - 1 - row) * rows_.slope;
    const int64_t along_change = (col_end - 1 - col) * cols_.slope;
    const int64_t least =
        corner + std::min<int64_t>(down_change, 0) + std::min<int64_t>(along_change, 0);
    const bool is_masked = least + magnitude(down_change) + magnitude(along_change) > 0;
    constexpr Run kOutside{-1, 0, 0};
    if (least > 0) return put(row, row_end - row, col, col_end - col, kOutside, kOutside);

    // A cached tile is copied whole and then masked, which keeps its rectangles large. A streamed
    // one must not be written twice.
    const bool copies_whole = !is_masked || !target.streams;
    for (int64_t r = row; r < row_end && copies_whole;) {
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
    // Only linear axes have masks.
    for (int64_t r = row; r < row_end && is_masked; ++r) {
      const int64_t excess = corner + (r - row) * rows_.slope;
      const int64_t begin = cols_.slope < 0 ? std::clamp(col + excess, col, col_end) : col;
      int64_t end = cols_.slope > 0 ? std::clamp(col + 1 - excess, col, col_end) : col_end;
      if (cols_.slope == 0 && excess > 0) end = begin;
      if (begin > col) put(r, 1, col, begin - col, kOutside, kOutside);
      if (begin < end && !copies_whole) put(r, 1, begin, end - begin, {r, 1, 1}, {begin, 1, 1});
      if (end < col_end) put(r, 1, end, col_end - end, kOutside, kOutside);
    }
  }

  /// The block's strides and the two offsets count words.
  void copy(const Block& b, int64_t to, int64_t from, const Target& target) const {
    if (step_.bits == 4) return copy_halves(b, to, from);
    copy_words({b.to + to * bytes_, b.from + from * bytes_, b.rows, b.cols, b.to_row * bytes_,
                b.to_col * bytes_, b.from_row * bytes_, b.from_col * bytes_},
               bytes_, target.streams, target.ahead);
  }

  Step& step_;
  int64_t bytes_;
  Axis rows_, cols_;
  int64_t tile_rows_, tile_cols_, row_tiles_, col_tiles_;
  bool turns_;     // The source runs down the rows.
  bool is_dense_;  // A tile is one stretch of the destination.
  // Lines begin at another column in each row, so a stage holds a line more than any row takes.
  bool overlaps_;
  bool streams_, stages_, aligns_;
};

}  // namespace ranvier::layout::detail

#include <bit>
#include <cstdint>
#include <utility>

#include "cuda/plan.h"
#include "ranvier/cuda/device.h"

namespace ranvier::cuda::detail {
namespace {

constexpr int64_t kAlignment = 16;

Array array_of(const ArrayRef& array) {
  return {const_cast<void*>(array.data), array.group_stride * size_of(array.dtype)};
}

/// The least power of two that reaches `wanted`, held within the bounds.
int64_t power_of_two(int64_t wanted, int64_t least, int64_t most) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(wanted, least, most)));
}

/// Coordinates and dense matrices read equally well by columns, which turns a pull into a push and
/// lets an update follow the columns' events.
bool reads_by_columns(const Product& product) {
  const Format format = product.matrix.format;
  if (product.primitive == Primitive::kPull) {
    return format == Format::kCoordinate || format == Format::kDense;
  }
  return product.primitive == Primitive::kPerSynapse && format == Format::kDense &&
         product.accumulate && !is_sparse(product.by_row.reading);
}

Product transpose(Product product) {
  std::swap(product.matrix.rows, product.matrix.cols);
  std::swap(product.matrix.indices, product.matrix.row_indices);
  std::swap(product.by_row, product.by_col);
  if (product.primitive == Primitive::kPull) product.primitive = Primitive::kPush;
  return product;
}

int64_t tile_vectors(const Product& product) { return kTileBytes / size_of(product.sum_dtype()); }

/// Of a dense push, for each slab.
int64_t count_tiles(const Product& push) {
  return ceil_div(push.batch, tile_vectors(push)) * ceil_div(push.matrix.cols, kStrip);
}

/// The gradient by dense weights is a push too, with batch and rows exchanged: each row's events
/// over the batch are one vector, and the other operand is the matrix.
Product gradient_as_push(const Product& product) {
  const int64_t cols = product.matrix.cols;
  Product push = product;
  push.primitive = Primitive::kPush;
  push.matrix = {.format = Format::kDense,
                 .rows = product.batch,
                 .cols = cols,
                 .entries = product.batch * cols,
                 .weights = product.by_col.array};
  push.by_col = {};
  push.batch = product.matrix.rows;
  push.batch_axis = BatchAxis::kFirst;
  Reading& reading = push.by_row.reading;
  if (is_packed(reading))
    reading = reading == Reading::kBits ? Reading::kBatchBits : Reading::kBits;
  return push;
}

bool is_tiled_gradient(const Product& p) {
  return p.primitive == Primitive::kPerSynapse && p.matrix.format == Format::kDense &&
         is_sparse(p.by_row.reading) && p.by_col.reading == Reading::kValues &&
         is_floating(p.by_col.array.dtype) && !p.bounds.present() && p.matrix.cols >= kBlock &&
         std::min(p.batch, p.matrix.rows) >= kLeastTiledBatch && p.batch <= kMaxNeurons &&
         count_tiles(gradient_as_push(p)) * p.groups >= kLeastTiledGrid;
}

class Planner {
 public:
  Planner(const Product& product, std::byte* scratch, int multiprocessors)
      : p_(reads_by_columns(product) ? transpose(product) : product),
        grid_{multiprocessors, product.groups} {
    v_.transposed = reads_by_columns(product) && is(Format::kDense);
    const auto misalignment =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(scratch) % kAlignment);
    if (scratch != nullptr) scratch_ = scratch + (kAlignment - misalignment) % kAlignment;
  }

  /// Keeps each sum in one slab, and so in one order.
  void forbid_slabs() { has_slabs_ = false; }

  Plan plan() && {
    if (p_.groups == 0 || p_.result_size() == 0) return {};
    describe_matrix();
    describe_batch();
    describe_outlet();
    describe_operands();
    a_.counters = reserve(sizeof(Counters));
    launches_.push_back({"begin_product", grid_.for_threads(begin_threads_, kOneWave)});
    if (is(Format::kCoordinate)) {
      launch_coordinates();
    } else if (is(Format::kGenerated)) {
      launch_generated();
    } else if (is(Format::kDense) && is(Primitive::kPush)) {
      launch_dense();
    } else if (is(Primitive::kPerSynapse) || follows_rows()) {
      launch_active_rows();
    } else {
      launch_all_rows();
    }
    if (v_.outlet != Outlet::kAdd || v_.clips_all()) {
      // Otherwise it only has a fault to look for.
      const int waves = v_.stages_sums() || v_.clips_all() ? kManyWaves : 1;
      launches_.push_back({"finish_product", grid_.for_threads(a_.result_size / kUnroll, waves)});
    }
    return {v_, a_, std::move(launches_), static_cast<size_t>(reserved_ + kAlignment - 1)};
  }

 private:
  bool is(Format format) const { return p_.matrix.format == format; }
  bool is(Primitive primitive) const { return p_.primitive == primitive; }
  bool follows_rows() const { return !is(Primitive::kPull) && is_sparse(p_.by_row.reading); }
  int64_t items() const { return a_.rows * a_.visits; }
  int64_t mean_length() const { return ceil_div(a_.entries, std::max<int64_t>(a_.rows, 1)); }

  /// Sets aside `bytes` of scratch memory for each group.
  Array reserve(int64_t bytes) {
    const Array array{scratch_ == nullptr ? nullptr : scratch_ + reserved_,
                      ceil_div(bytes, kAlignment) * kAlignment};
    reserved_ += array.group_bytes * p_.groups;
    return array;
  }

  /// Arrays that the product does not read stay out of the variant, whatever they are.
  void describe_matrix() {
    const MatrixRef& m = p_.matrix;
    const auto use = [](bool is_read, const ArrayRef& given, DType& dtype, Array& array) {
      if (!is_read) return;
      dtype = given.dtype;
      array = array_of(given);
    };
    use(m.format <= Format::kCoordinate, m.indices, v_.indices, a_.indices);
    use(is(Format::kCompressed), m.indptr, v_.indptr, a_.indptr);
    use(is(Format::kCoordinate), m.row_indices, v_.row_indices, a_.row_indices);
    use(true, m.permutation, v_.permutation, a_.permutation);
    use(true, m.delays, v_.delays, a_.delays);
    use(m.delays.present(), m.step, v_.step, a_.step);
    use(!is(Primitive::kPerSynapse), m.weights, v_.weights, a_.weights);
    if (!is(Primitive::kPerSynapse)) {
      v_.shared_weight = m.weight_kind == WeightKind::kShared;
      v_.draw = draw_of(m.weight_kind);
    }
    a_.generator = array_of(m.generator);
    a_.is_shard = m.whole_cols > 0 ? 1 : 0;
    a_.rows = m.rows;
    a_.cols = m.cols;
    a_.entries = m.entries;
    a_.places = m.place_count();
    a_.fan_out = mean_length();
    a_.slots = m.delays.present() ? m.slots : 1;
    a_.slot_cols = m.cols / a_.slots;
    a_.shortest_delay = m.shortest_delay;
    a_.longest_delay = m.delay_limit();
    v_.listed = p_.active_rows.present();
    a_.active_rows = array_of(p_.active_rows);
    a_.active_count = array_of(p_.active_count);
  }

  /// Events are followed one vector at a time, since few vectors share an active row. Where every
  /// entry is read, adjacent lanes take adjacent vectors instead.
  void describe_batch() {
    a_.groups = p_.groups;
    a_.batch = p_.batch;
    v_.grouped = p_.groups != 1;
    v_.batched = p_.batch != 1;
    if (v_.batched) v_.batch_axis = p_.batch_axis;
    if (is(Primitive::kPerSynapse)) return;
    if (!follows_rows() || is(Format::kCoordinate)) {
      v_.batch_lanes = static_cast<uint8_t>(power_of_two(p_.batch, 1, kWarp));
    }
    a_.visits = ceil_div<int64_t>(p_.batch, v_.batch_lanes);
  }

  void describe_outlet() {
    v_.result = p_.result_dtype;
    v_.accumulate = p_.accumulate;
    v_.bounded = p_.bounds.present();
    v_.clipped = v_.bounded && p_.is_clipped;
    a_.bounds = array_of(p_.bounds);
    a_.result_size = p_.result_size();
    a_.result = {p_.result, a_.result_size * size_of(v_.result)};
    const bool holds_sums = v_.result == p_.sum_dtype();
    if (is(Primitive::kPerSynapse)) {
      v_.outlet = p_.accumulate && holds_sums ? Outlet::kAdd : Outlet::kStore;
      v_.clears = !p_.accumulate && follows_rows();
    } else {
      a_.neurons = is(Primitive::kPush) ? a_.cols : a_.rows;
      // A warp's additions to one target must lie side by side.
      v_.sum_axis =
          is(Primitive::kPush) && !follows_rows() && v_.batched ? BatchAxis::kLast : v_.batch_axis;
      if (!holds_sums || v_.sum_axis != v_.batch_axis) v_.outlet = Outlet::kStage;
      // Counts are exact, so the pieces of a row may arrive in any order.
      if (is(Primitive::kPull) && v_.shared_weight && is_binary(p_.by_col.reading)) {
        v_.outlet = Outlet::kCount;
      }
      v_.clears = !p_.accumulate || v_.stages_sums();
    }
    if (v_.stages_sums()) a_.sums = reserve(a_.result_size * size_of(p_.sum_dtype()));
    if (v_.clears) begin_threads_ = a_.result_size / kUnroll;
  }

  void describe_operands() {
    const bool both = is(Primitive::kPerSynapse);
    if (!is(Primitive::kPull)) {
      describe_operand(p_.by_row, a_.rows, both || is(Format::kCoordinate), v_.by_row, a_.by_row);
    }
    if (!is(Primitive::kPush)) describe_operand(p_.by_col, a_.cols, true, v_.by_col, a_.by_col);
  }

  /// An operand that is read for each entry is worth staging: events as bits, which fit in the
  /// first-level cache, and batches so that one neuron's vectors lie together.
  void describe_operand(const OperandRef& operand, int64_t size, bool is_read_per_entry,
                        OperandKinds& kinds, OperandArrays& arrays) {
    const Reading reading = operand.reading;
    kinds.given = kinds.read = {operand.array.dtype, reading, v_.batch_axis};
    arrays = {array_of(operand.array), array_of(operand.array), p_.batch};
    if (!is_read_per_entry) return;
    const auto stage = [&](OperandKind kind, int64_t elements, int64_t threads) {
      kinds.staged = true;
      kinds.read = kind;
      arrays.read = reserve(elements * size_of(kind.dtype));
      begin_threads_ = std::max(begin_threads_, threads);
    };
    if (!v_.batched) {
      if (is(Primitive::kPull) && is_binary(reading) && reading != Reading::kBits) {
        stage({DType::kUInt32, Reading::kBits}, ceil_div<int64_t>(size, 32), size);
      }
    } else if (is_binary(reading)) {
      if (reading == Reading::kBatchBits) return;
      const int64_t words = size * ceil_div<int64_t>(p_.batch, 32);
      stage({DType::kUInt32, Reading::kBatchBits, v_.batch_axis}, words, words * kWarp);
    } else if (is(Primitive::kPerSynapse) || v_.batch_axis == BatchAxis::kFirst) {
      arrays.read_batch = ceil_div<int64_t>(p_.batch, 4) * 4;
      const int64_t elements = size * arrays.read_batch;
      stage({p_.sum_dtype(), reading, BatchAxis::kLast}, elements, elements / 4);
    }
  }

  /// Decides whether long rows are cut, for a reader that takes `trip` entries at once.
  void consider_pieces(int64_t trip) {
    const int64_t places = std::max(kLeastQueue, items() / kRowsPerPiece);
    const int64_t share = ceil_div(a_.entries, std::max<int64_t>(places / a_.visits, 1));
    a_.piece_length = std::max(kPieceTrips * trip, share);
    // Only repeated targets make a row longer than the columns, and it is then merely slow.
    const int64_t longest = is(Format::kCompressed) ? std::min(a_.entries, a_.cols) : 0;
    v_.splits = mean_length() > 2 * a_.piece_length ||
                longest > std::max(2 * a_.piece_length, follows_rows() ? kLongSparseRow : 0);
    if (!v_.splits) return;
    a_.queue_length = a_.entries / a_.piece_length * a_.visits;
    a_.queue = reserve(a_.queue_length * static_cast<int64_t>(sizeof(Piece)));
  }

  /// Enough blocks to fill the device with runs, and more if a thread would test several items.
  int64_t blocks_for_runs(int64_t run) const {
    return std::max(grid_.blocks(ceil_div(items(), run), follows_rows() ? kOneWave : kManyWaves),
                    grid_.for_threads(items(), kManyWaves));
  }

  void launch_active_rows() {
    consider_pieces(int64_t{kBlock} * kUnroll);
    const int64_t run = power_of_two(kRunEntries / (mean_length() + 1), 1, kBlock);
    const std::string_view kernel = is(Primitive::kPush) ? "push_events" : "per_synapse_rows";
    launches_.push_back({kernel, blocks_for_runs(run), std::countr_zero<uint64_t>(run)});
    if (v_.splits) {
      launches_.push_back({kernel, grid_.blocks(a_.queue_length, kOneWave), 0, 1, true});
    }
  }

  void launch_all_rows() {
    const int64_t lanes = std::max<int64_t>(
        v_.batch_lanes,
        power_of_two(ceil_div<int64_t>(mean_length(), kUnroll), kNarrowestTeam, kWarp));
    v_.team_lanes = static_cast<uint8_t>(lanes);
    consider_pieces(lanes * kUnroll);
    const std::string_view kernel = is(Primitive::kPush) ? "push_values" : "pull_rows";
    launches_.push_back({kernel, grid_.for_threads(items() * lanes, kManyWaves)});
    if (v_.splits) {
      launches_.push_back(
          {kernel, grid_.for_threads(a_.queue_length * lanes, kOneWave), 0, 1, true});
    }
  }

  void launch_coordinates() {
    if (v_.listed) {
      a_.row_marks = reserve(a_.rows);
      launches_[0].blocks = grid_.for_threads(std::max(begin_threads_, a_.rows), kOneWave);
      launches_.push_back({"mark_listed_rows", grid_.for_threads(a_.rows, kOneWave)});
    }
    launches_.push_back({is(Primitive::kPush) ? "push_coordinates" : "per_synapse_coordinates",
                         grid_.for_threads(a_.entries * v_.batch_lanes / kUnroll, kManyWaves)});
  }

  void launch_dense() {
    const int64_t most_slabs = has_slabs_ ? std::max<int64_t>(a_.rows / kLeastSlab, 1) : 1;
    const bool is_tiled = a_.batch >= kLeastTiledBatch &&
                          count_tiles(p_) * a_.groups >= ceil_div(kLeastTiledGrid, most_slabs);
    const int64_t per_slab = is_tiled ? count_tiles(p_) : ceil_div(a_.cols, kStrip) * a_.batch;
    const int64_t slabs =
        std::clamp<int64_t>(grid_.blocks(INT64_MAX, kOneWave) / per_slab, 1, most_slabs);
    launches_.push_back({is_tiled ? "push_tiled_dense" : "push_dense",
                         grid_.blocks(slabs * per_slab, kManyWaves), 0, slabs});
    if (is_tiled) launches_.back().resident_blocks = kTiledBlocks;
  }

  void launch_generated() {
    v_.team_lanes = kWarp;
    const int64_t hands = blocks_for_runs(kGeneratedRun);
    // Few rows may still be long: several blocks then share the chunks of each.
    const int64_t parts = std::clamp<int64_t>(grid_.blocks(INT64_MAX, kOneWave) / hands, 1,
                                              most_chunks(a_.cols) / kWarps + 1);
    launches_.push_back({is(Primitive::kPush) ? "push_generated" : "pull_generated", hands * parts,
                         std::countr_zero<uint64_t>(kGeneratedRun), parts});
    launches_.back().resident_blocks = kDrawingBlocks;
  }

  Product p_;
  Grid grid_;
  Variant v_;
  Arguments a_;
  std::vector<Launch> launches_;
  std::byte* scratch_ = nullptr;
  int64_t reserved_ = 0;
  int64_t begin_threads_ = 1;
  bool has_slabs_ = true;
};

}  // namespace

Plan plan_product(const Product& product, std::byte* scratch, int multiprocessors) {
  if (!is_tiled_gradient(product)) return Planner(product, scratch, multiprocessors).plan();
  Planner planner(gradient_as_push(product), scratch, multiprocessors);
  planner.forbid_slabs();
  Plan plan = std::move(planner).plan();
  // Both operands stay as they lie in memory.
  const bool is_batch_last = product.batch_axis == BatchAxis::kLast;
  plan.variant.transposed = is_batch_last;
  plan.variant.by_row.read.batch_axis = is_batch_last ? BatchAxis::kFirst : BatchAxis::kLast;
  return plan;
}

}  // namespace ranvier::cuda::detail

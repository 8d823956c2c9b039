// Chooses a product's kernels, by the thresholds of ranvier/cuda/tuning.h.
//
// `begin_product` zeroes the sums, and stages the operands that are read for each entry. The main
// kernel follows, and runs again if long rows are cut into pieces. `finish_product` runs only if
// sums must be rounded, clipped or added up, or if stored results need a fault turned into NaN.
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "cuda/plan.h"
#include "ranvier/cuda/device.h"

namespace ranvier::cuda::detail {
namespace {

constexpr int64_t kAlignment = 16;

/// A product as it is planned, which may take the given one's arrays in other roles.
struct Recast : Product {
  explicit Recast(const Product& product) : Product(product) {
    for (size_t k = 0; k < kFields; ++k) given[k] = static_cast<Field>(k);
  }

  void swap(Field a, Field b) {
    std::swap(field_of(*this, a), field_of(*this, b));
    std::swap(given[static_cast<size_t>(a)], given[static_cast<size_t>(b)]);
  }

  /// For each field, the one of the given product that it is.
  std::array<Field, kFields> given{};
  /// Whether a dense matrix lies in memory by columns.
  bool is_transposed = false;
  /// Of `by_row`, if it need not be that of the result.
  std::optional<BatchAxis> row_axis;
};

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
         product.accumulate && !is_sparse(product.by_row.reading) &&
         is_sparse(product.by_col.reading);
}

Recast transpose(Recast product) {
  std::swap(product.matrix.rows, product.matrix.cols);
  product.swap(Field::kIndices, Field::kRowIndices);
  product.swap(Field::kByRow, Field::kByCol);
  std::swap(product.by_row.reading, product.by_col.reading);
  if (product.primitive == Primitive::kPull) product.primitive = Primitive::kPush;
  product.is_transposed = product.matrix.format == Format::kDense;
  return product;
}

int64_t tile_vectors(const Product& product) { return kTileBytes / size_of(product.sum_dtype()); }

/// Of a dense push, for each slab.
int64_t count_tiles(const Product& push) {
  return ceil_div(push.batch, tile_vectors(push)) * ceil_div(push.matrix.cols, kStrip);
}

/// The gradient by dense weights is a push too, with batch and rows exchanged: each row's events
/// over the batch are one vector, and the other operand is the matrix. Both stay as they lie.
Recast gradient_as_push(const Product& product) {
  const int64_t cols = product.matrix.cols;
  Recast push(product);
  push.swap(Field::kWeights, Field::kByCol);
  push.primitive = Primitive::kPush;
  push.matrix = {.format = Format::kDense,
                 .rows = product.batch,
                 .cols = cols,
                 .entries = product.batch * cols,
                 .weights = product.by_col.array};
  push.by_col = {};
  push.batch = product.matrix.rows;
  push.batch_axis = BatchAxis::kFirst;
  push.is_transposed = product.batch_axis == BatchAxis::kLast;
  push.row_axis = push.is_transposed ? BatchAxis::kFirst : BatchAxis::kLast;
  Reading& reading = push.by_row.reading;
  if (is_packed(reading))
    reading = reading == Reading::kBits ? Reading::kBatchBits : Reading::kBits;
  return push;
}

/// Events gain from that only in tiles.
bool suits_push(const Product& p) {
  if (p.primitive != Primitive::kPerSynapse || p.matrix.format != Format::kDense ||
      p.by_col.reading != Reading::kValues || !is_floating(p.by_col.array.dtype) ||
      p.bounds.present() || p.batch > kMaxNeurons) {
    return false;
  }
  return !is_sparse(p.by_row.reading) ||
         (p.matrix.cols >= kBlock && std::min(p.batch, p.matrix.rows) >= kLeastTiledBatch &&
          count_tiles(gradient_as_push(p)) * p.groups >= kLeastTiledGrid);
}

bool pushes_dense_values(const Product& p) {
  return p.primitive == Primitive::kPush && p.matrix.format == Format::kDense &&
         !is_sparse(p.by_row.reading);
}

/// A warp's lanes are best spread along a large batch of values that lies last. So that becomes the
/// matrix, and the matrix's columns become the vectors.
Recast exchange_factors(Recast push) {
  push.swap(Field::kWeights, Field::kByRow);
  std::swap(push.matrix.cols, push.batch);
  push.matrix.entries = push.matrix.rows * push.matrix.cols;
  push.batch_axis = BatchAxis::kFirst;
  push.row_axis = std::exchange(push.is_transposed, false) ? BatchAxis::kFirst : BatchAxis::kLast;
  return push;
}

Recast recast(const Product& product) {
  if (suits_push(product)) return gradient_as_push(product);
  const Recast p = reads_by_columns(product) ? transpose(Recast(product)) : Recast(product);
  const bool exchanges = pushes_dense_values(p) && p.batch_axis == BatchAxis::kLast &&
                         p.batch >= kWarp && p.batch <= kMaxNeurons &&
                         is_floating(p.by_row.array.dtype);
  return exchanges ? exchange_factors(p) : p;
}

class Planner {
 public:
  Planner(const Product& product, int multiprocessors)
      : p_(recast(product)),
        grid_{multiprocessors, product.groups},
        keeps_order_(product.primitive == Primitive::kPerSynapse) {
    v_.transposed = p_.is_transposed;
  }

  Plan plan() && {
    if (p_.groups == 0 || p_.result_size() == 0) return {};
    describe_matrix();
    describe_batch();
    describe_outlet();
    describe_operands();
    reserve(a_.counters, sizeof(Counters));
    launches_.push_back({"begin_product", grid_.for_threads(begin_threads_, kOneWave)});
    if (pushes_dense_values(p_)) {
      launch_matmul();
    } else if (is(Format::kCoordinate)) {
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
    // A dense product of values can have no fault.
    if (pushes_dense_values(p_) ? v_.stages_sums() : v_.outlet != Outlet::kAdd || v_.clips_all()) {
      // Otherwise it only has a fault to look for.
      const int waves = v_.stages_sums() || v_.clips_all() ? kManyWaves : 1;
      launches_.push_back(
          {"finish_product", grid_.for_threads(a_.result_size / kUnroll, waves), 0, slabs_});
    }
    plan_.scratch_bytes = reserved_ + kAlignment - 1;
    return std::move(plan_);
  }

 private:
  bool is(Format format) const { return p_.matrix.format == format; }
  bool is(Primitive primitive) const { return p_.primitive == primitive; }
  bool follows_rows() const { return !is(Primitive::kPull) && is_sparse(p_.by_row.reading); }
  int64_t items() const { return a_.rows * a_.visits; }
  int64_t mean_length() const { return ceil_div(a_.entries, std::max<int64_t>(a_.rows, 1)); }

  /// Sets aside `bytes` of scratch memory for each group.
  void reserve(Array& array, int64_t bytes) {
    array.group_bytes = ceil_div(bytes, kAlignment) * kAlignment;
    plan_.sources[plan_.index_of(array)] = {.kind = Source::Kind::kScratch, .offset = reserved_};
    reserved_ += array.group_bytes * p_.groups;
  }

  /// Returns its type.
  DType take(Array& array, Field field) {
    const ArrayRef& given = field_of(p_, field);
    if (!given.present()) return DType::kNone;
    array.group_bytes = given.group_stride * size_of(given.dtype);
    plan_.sources[plan_.index_of(array)] = {Source::Kind::kField,
                                            p_.given[static_cast<size_t>(field)]};
    return given.dtype;
  }

  /// Arrays that the product does not read stay out of the variant, whatever they are.
  void describe_matrix() {
    const MatrixRef& m = p_.matrix;
    if (m.format <= Format::kCoordinate) v_.indices = take(a_.indices, Field::kIndices);
    if (is(Format::kCompressed)) v_.indptr = take(a_.indptr, Field::kIndptr);
    if (is(Format::kCoordinate)) v_.row_indices = take(a_.row_indices, Field::kRowIndices);
    v_.permutation = take(a_.permutation, Field::kPermutation);
    v_.delays = take(a_.delays, Field::kDelays);
    if (m.delays.present()) v_.step = take(a_.step, Field::kStep);
    if (!is(Primitive::kPerSynapse)) {
      v_.weights = take(a_.weights, Field::kWeights);
      v_.shared_weight = m.weight_kind == WeightKind::kShared;
      v_.draw = draw_of(m.weight_kind);
    }
    take(a_.generator, Field::kGenerator);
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
    take(a_.active_rows, Field::kActiveRows);
    take(a_.active_count, Field::kActiveCount);
  }

  /// Events are followed one vector at a time, since few vectors share an active row. Where every
  /// entry is read, adjacent lanes take adjacent vectors instead.
  void describe_batch() {
    a_.groups = p_.groups;
    a_.batch = p_.batch;
    v_.grouped = p_.groups != 1;
    v_.batched = p_.batch != 1;
    if (v_.batched) v_.batch_axis = p_.batch_axis;
    if (is(Primitive::kPerSynapse) || pushes_dense_values(p_)) return;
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
    take(a_.bounds, Field::kBounds);
    a_.result_size = p_.result_size();
    a_.result.group_bytes = a_.result_size * size_of(v_.result);
    plan_.sources[plan_.index_of(a_.result)] = {Source::Kind::kResult};
    const bool holds_sums = v_.result == p_.sum_dtype();
    if (is(Primitive::kPerSynapse)) {
      v_.outlet = p_.accumulate && holds_sums ? Outlet::kAdd : Outlet::kStore;
      v_.clears = !p_.accumulate && follows_rows();
    } else if (pushes_dense_values(p_)) {
      a_.neurons = a_.cols;
      v_.sum_axis = v_.batch_axis;
      slabs_ = count_slabs();
      v_.outlet = p_.accumulate && holds_sums ? Outlet::kAdd : Outlet::kStore;
      if (slabs_ > 1) v_.outlet = Outlet::kSlabs;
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
    if (v_.stages_sums()) reserve(a_.sums, slabs_ * a_.result_size * size_of(p_.sum_dtype()));
    if (v_.clears) begin_threads_ = a_.result_size / kUnroll;
  }

  void describe_operands() {
    const bool both = is(Primitive::kPerSynapse);
    if (!is(Primitive::kPull)) {
      describe_operand(Field::kByRow, a_.rows, both || is(Format::kCoordinate), v_.by_row,
                       a_.by_row);
    }
    if (!is(Primitive::kPush)) describe_operand(Field::kByCol, a_.cols, true, v_.by_col, a_.by_col);
  }

  /// An operand that is read for each entry is worth staging: events as bits, which fit in the
  /// first-level cache, and batches so that one neuron's vectors lie together.
  void describe_operand(Field field, int64_t size, bool is_read_per_entry, OperandKinds& kinds,
                        OperandArrays& arrays) {
    const Reading reading = (field == Field::kByRow ? p_.by_row : p_.by_col).reading;
    kinds.given =
        kinds.read = {take(arrays.given, field), reading, p_.row_axis.value_or(v_.batch_axis)};
    take(arrays.read, field);
    arrays.read_batch = p_.batch;
    if (!is_read_per_entry) return;
    const auto stage = [&](OperandKind kind, int64_t elements, int64_t threads) {
      kinds.staged = true;
      kinds.read = kind;
      reserve(arrays.read, elements * size_of(kind.dtype));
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
    reserve(a_.queue, a_.queue_length * static_cast<int64_t>(sizeof(Piece)));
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
    if (is(Primitive::kPull) && a_.batch <= kMostSkippingBatch) take_wanted();
    const std::string_view kernel = is(Primitive::kPush) ? "push_values" : "pull_rows";
    launches_.push_back({kernel, grid_.for_threads(items() * lanes, kManyWaves)});
    if (v_.splits) {
      launches_.push_back(
          {kernel, grid_.for_threads(a_.queue_length * lanes, kOneWave), 0, 1, true});
    }
  }

  void launch_coordinates() {
    if (v_.listed) {
      reserve(a_.row_marks, a_.rows);
      launches_[0].blocks = grid_.for_threads(std::max(begin_threads_, a_.rows), kOneWave);
      launches_.push_back({"mark_listed_rows", grid_.for_threads(a_.rows, kOneWave)});
    }
    launches_.push_back({is(Primitive::kPush) ? "push_coordinates" : "per_synapse_coordinates",
                         grid_.for_threads(a_.entries * v_.batch_lanes / kUnroll, kManyWaves)});
  }

  void launch_dense() {
    const int64_t most_slabs = keeps_order_ ? 1 : std::max<int64_t>(a_.rows / kLeastSlab, 1);
    const bool is_tiled = a_.batch >= kLeastTiledBatch &&
                          count_tiles(p_) * a_.groups >= ceil_div(kLeastTiledGrid, most_slabs);
    const int64_t per_slab = is_tiled ? count_tiles(p_) : ceil_div(a_.cols, kStrip) * a_.batch;
    const int64_t slabs =
        std::clamp<int64_t>(grid_.blocks(INT64_MAX, kOneWave) / per_slab, 1, most_slabs);
    launches_.push_back({is_tiled ? "push_tiled_dense" : "push_dense",
                         grid_.blocks(slabs * per_slab, kManyWaves), 0, slabs});
    if (is_tiled) launches_.back().resident_blocks = kTiledBlocks;
  }

  void take_wanted() { v_.skips = take(a_.wanted, Field::kWanted) != DType::kNone; }

  /// The warps that one slab of a dense product of values can keep busy.
  int64_t count_patches() const {
    const int64_t width = int64_t{v_.transposed ? 1 : kWarp} * kUnroll;
    return ceil_div(a_.cols, width) * ceil_div<int64_t>(a_.batch, kUnroll);
  }

  /// By shapes alone, since slabs decide the order of a sum. Beyond the square root, adding them up
  /// would take longer than summing one.
  int64_t count_slabs() const {
    const int64_t lane_rows = a_.rows / (v_.transposed ? kWarp : 1);
    const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(lane_rows)));
    return std::max<int64_t>(
        std::min({kPatchWarps / count_patches(), lane_rows / kLeastPatchRows, root}), 1);
  }

  void launch_matmul() {
    if (v_.transposed) take_wanted();
    launches_.push_back({v_.transposed ? "pull_values_dense" : "push_values_dense",
                         grid_.for_threads(count_patches() * slabs_ * kWarp, kManyWaves), 0,
                         slabs_});
    launches_.back().resident_blocks = kTiledBlocks;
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

  Recast p_;
  Grid grid_;
  Plan plan_;
  Variant& v_ = plan_.variant;
  Arguments& a_ = plan_.arguments;
  std::vector<Launch>& launches_ = plan_.launches;
  int64_t reserved_ = 0;
  int64_t begin_threads_ = 1;
  /// Whether each sum of a dense push of events must stay in one slab, and so in one order.
  bool keeps_order_;
  int64_t slabs_ = 1;  ///< That have sums of their own.
};

}  // namespace

Plan plan_product(const Product& product, std::byte* scratch, int multiprocessors) {
  Plan plan = Planner(product, multiprocessors).plan();
  const auto misalignment = static_cast<int64_t>(reinterpret_cast<uintptr_t>(scratch) % kAlignment);
  for (Array* array : arrays_of(plan.arguments)) {
    const Source& source = plan.source_of(*array);
    if (source.kind == Source::Kind::kField) {
      array->data = const_cast<void*>(field_of(product, source.field).data);
    } else if (source.kind == Source::Kind::kResult) {
      array->data = product.result;
    } else if (source.kind == Source::Kind::kScratch && scratch != nullptr) {
      array->data = scratch + (kAlignment - misalignment) % kAlignment + source.offset;
    }
  }
  return plan;
}

}  // namespace ranvier::cuda::detail

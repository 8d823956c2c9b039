// Turns stages into phases, and lists what each one touches.
#include "fuse/cuda/plan.h"
#include "ranvier/error.h"
#include "ranvier/fuse/cuda_launch.h"

namespace ranvier::fuse {
namespace {

namespace gpu = cuda::detail;
using By = Access::By;
using Kind = Phase::Kind;

constexpr int64_t kAlignment = 128;
/// What it costs to load and store an element, and to deliver an event, in operations.
constexpr int64_t kLoadAndStore = 8;
constexpr int64_t kDelivery = 32;

Places first_elements(int64_t count) { return Places{0, {{count, 1}}}.merged(); }

int operand_at(const Value& value, const gpu::Plan& product, const gpu::Array& array) {
  return value.operand_for(product.source_of(array).field);
}

class Lister {
 public:
  explicit Lister(CudaPlan& gpu) : gpu_(gpu), plan_(gpu.plan), values_(gpu.plan.values) {}

  void run() {
    list_slots();
    if (plan_.trials) note_forms(*plan_.trials);
    for (size_t k = 0; k < plan_.carries.size(); ++k) watch_bounds(k);
    for (stage_ = 0; stage_ < std::ssize(plan_.stages); ++stage_) {
      const Stage& stage = plan_.stages[stage_];
      if (stage.kind == Stage::Kind::kVisit) {
        add_visit(values_[stage.purpose()]);
        continue;
      }
      if (stage.kind >= Stage::Kind::kRegions) {
        throw Error("UnsupportedOperationError",
                    "fused_scan cannot fuse a branch, an inner loop or a call on a GPU.");
      }
      if (stage.kind == Stage::Kind::kProduct) {
        add_product(values_[stage.values.back()]);
        continue;
      }
      note_work(stage.size * (std::ssize(stage.values) + kLoadAndStore), stage.size);
      if (stage.kind == Stage::Kind::kReduction) {
        add_reduction(values_[stage.values.back()]);
      } else if (stage.kind == Stage::Kind::kScatter) {
        add_scatter(stage);
      } else {
        add_statements(Kind::kPass);
      }
    }
    reserve_scratch();
  }

 private:
  void list_slots() {
    std::vector<CudaArray>& arrays = gpu_.arrays;
    arrays.resize(plan_.slots.size());
    for (int id = 0; id < std::ssize(values_); ++id) {
      const Value& value = values_[id];
      if (value.slot < 0) continue;
      CudaArray& array = arrays[value.slot];
      array.dtype = value.dtype;
      array.size = value.size;
      array.varies = value.varies;
      if (value.is_argument()) array.buffer = gpu_.buffer_of_argument(id);
      array.is_sliced |= value.op == Op::kSliced;
      if (value.is_cleared) note_cleared(id, array);
    }
    for (int k = 0; k < std::ssize(plan_.carries); ++k) arrays[plan_.carries[k]].buffer = k;
    for (size_t k = 0; k < plan_.slots.size(); ++k) {
      const Slot& slot = plan_.slots[k];
      if (slot.kind == Slot::Kind::kOutput) {
        arrays[k].buffer = slot.index;
        arrays[k].is_sliced = true;
      } else if (slot.kind == Slot::Kind::kSpare) {
        arrays[k] = {.first_half = slot.index};
        arrays[slot.index].is_doubled = true;
        arrays[slot.index].buffer = -1;
      }
    }
  }

  void note_forms(const Trials& trials) {
    std::vector<CudaArray>& arrays = gpu_.arrays;
    for (size_t k = 0; k < trials.arguments.size(); ++k) arrays[k].form = trials.arguments[k].form;
    for (size_t k = 0; k < trials.results.size(); ++k) {
      CudaArray& array = arrays[place_of(gpu_, plan_.results[k]).array];
      array.form = trials.results[k];
      array.is_result = true;
      if (array.is_gathered()) array.buffer = -1;
    }
  }

  void note_cleared(int id, CudaArray& array) const {
    array.is_doubled = array.starts_as_zero = true;
    if (!values_[id].is_counted) return;
    array.weight = values_[id].operand_for(Field::kWeights);
    array.dtype = DType::kUInt32;
  }

  /// See ranvier/fuse/cuda_bounds.h.
  void watch_bounds(size_t position) {
    const std::vector<int> updates = sole_updates(plan_, position);
    if (updates.empty()) return;
    const Value& first = values_[updates[0]];
    const int64_t count = values_[first.operands.back()].size;  // Bounds are the last operand.
    const auto is_alike = [&](int id) {
      const Value& update = values_[id];
      return update.product.bounds.present() && update.product.groups == first.product.groups &&
             values_[update.operands.back()].size == count;
    };
    if (!std::ranges::all_of(updates, is_alike)) return;
    const int last_bounds = add_array(first.product.sum_dtype(), count);
    gpu_.arrays[first.slot].last_bounds = last_bounds;
  }

  void reserve_scratch() {
    const auto aligned = [](int64_t bytes) { return ceil_div(bytes, kAlignment) * kAlignment; };
    const int64_t start =
        kTableOffset + gpu_.buffers / kDirectBuffers * int64_t{sizeof(CudaLaunch::buffers)};
    int64_t end = start;
    for (CudaArray& array : gpu_.arrays) {
      if (array.buffer >= 0 && !array.is_common_output()) continue;
      array.scratch_offset = aligned(end);
      end = array.scratch_offset + array.halves() * array.bytes();
    }
    gpu_.group_bytes = aligned(end - start);
    gpu_.scratch_bytes = end + (gpu_.groups() - 1) * gpu_.group_bytes;
  }

  void note_work(int64_t work, int64_t width) {
    if (!plan_.stages[stage_].varies) return;
    gpu_.work += std::min(work, kMostElements);
    gpu_.width = std::max(gpu_.width, width);
  }

  int add_array(DType dtype, int64_t size, bool starts_as_zero = false) {
    gpu_.arrays.push_back({.dtype = dtype, .size = size, .starts_as_zero = starts_as_zero});
    return static_cast<int>(gpu_.arrays.size()) - 1;
  }

  void add_phase(Kind kind, int array = -1) {
    auto& phases = plan_.stages[stage_].varies ? gpu_.each_step : gpu_.once;
    phase_ = &phases.emplace_back(Phase{kind, stage_, array});
  }

  void touch_own_array(int array, bool writes) {
    phase_->accesses.push_back(
        {array, 0, writes, By::kAnyThread, first_elements(gpu_.arrays[array].size)});
  }

  void touch(int id, bool writes, By by, Places places, int shift = -1) {
    const Place place = place_of(gpu_, id);
    places.offset += place.offset;
    phase_->accesses.push_back({place.array, place.half, writes, by, std::move(places), shift});
    if (shift >= 0) read_any(shift);
    if (const int weight = gpu_.arrays[place.array].weight; weight >= 0) read_any(weight);
  }

  void touch_all(int id, bool writes, By by) {
    touch(id, writes, by, first_elements(values_[id].size));
  }
  void read_any(int id) { touch_all(id, false, By::kAnyThread); }

  /// What a value reads when the thread `by` works out one of its elements.
  void read_operands(const Value& value, By by) {
    const std::vector<int>& operands = value.operands;
    if (value.op == Op::kView) {
      return touch(operands[0], false, by, value.places, operands.size() > 1 ? operands[1] : -1);
    }
    if (value.op == Op::kTake) read_any(operands[0]);
    for (size_t k = 0; k < operands.size(); ++k) {
      const Value& operand = values_[operands[k]];
      if (!value.reads_locally(k) || operand.stage == stage_) continue;
      operand.is_inlined ? read_operands(operand, by) : touch_all(operands[k], false, by);
    }
  }

  /// A phase that runs the stage's statements.
  void add_statements(Kind kind, int array = -1) {
    add_phase(kind, array);
    const Stage& stage = plan_.stages[stage_];
    const By by = kind == Kind::kFoldAxis ? By::kAnyThread : By::kOwnerOnTrip;
    for (const int id : stage.values) {
      const Value& value = values_[id];
      read_operands(value, by);
      if (value.op == Op::kUpdate) {
        touch(id, true, by, value.places, value.operands.size() > 2 ? value.operands[2] : -1);
      } else if (value.is_pointwise() && value.slot >= 0) {
        touch_all(id, true, by);
      }
    }
    for (const int id : stage.clears) touch_all(id, true, by);
  }

  void add_scatter(const Stage& stage) {
    const Value& value = values_[stage.values.back()];
    const DType link = stage.size <= INT32_MAX ? DType::kUInt32 : DType::kUInt64;
    const int heads = add_array(link, value.size, true);
    for (const DType dtype : {link, value.dtype, DType::kInt32}) add_array(dtype, stage.size);
    add_statements(Kind::kLinkUpdates, heads);
    for (int k = 0; k < 4; ++k) touch_own_array(heads + k, true);
    add_phase(Kind::kMergeUpdates, heads);
    for (int k = 0; k < 4; ++k) touch_own_array(heads + k, true);
    touch_all(stage.values.back(), true, By::kAnyThread);
  }

  void add_visit(const Value& value) {
    const Visit& visit = value.visit;
    const int64_t all = std::min(visit.entries, kMostElements / visit.groups) * visit.groups;
    const int64_t active = all / gpu::kNeuronsPerEvent;
    const int64_t tested = visit.is_by_col ? all : visit.groups * visit.rows;
    note_work(active * (kDelivery + std::ssize(value.regions[0].nodes)) + tested,
              std::max(std::min(active, gpu::kEventThreads), tested));
    const int fault = add_array(DType::kUInt64, 1, true);
    const auto change = [&](Kind kind) {
      add_phase(kind, fault);
      touch_own_array(fault, kind == Kind::kVisit);
      for (size_t k = 0; k < value.bases(); ++k) touch_all(value.operands[k], true, By::kAnyThread);
    };
    change(Kind::kVisit);
    for (size_t k = value.bases(); k < value.operands.size(); ++k) read_any(value.operands[k]);
    if (visit.indices >= 0) change(Kind::kVoidVisit);
  }

  void add_reduction(const Value& value) {
    const int id = plan_.stages[stage_].values.back();
    if (value.size > 1 && value.length == 32 && folds_by_warps(value)) {
      add_statements(Kind::kFoldRuns);
      return touch_all(id, true, By::kAnyThread);
    }
    const bool is_whole = value.size == 1 && value.length > 0 && !value.folds_in_order();
    const int64_t lanes = folds_by_warps(value) ? 32 : 1;
    const int64_t most = value.folds_in_order() ? 1 : value.length / (lanes * gpu::kLeastFolded);
    // `fit` cuts the parts of a whole reduction down to those that the grid makes.
    const int64_t parts =
        is_whole ? CudaTarget{}.most_blocks
                 : std::max<int64_t>(std::min(gpu::kFoldThreads / lanes / value.size, most), 1);
    if (parts == 1) {
      add_statements(Kind::kFoldAxis);
      return touch_all(id, true, lanes == 1 ? By::kOwner : By::kAnyThread);
    }
    const int partials = add_array(value.sum_type(), parts * value.size);
    gpu_.arrays[partials].is_doubled = is_whole;
    add_statements(is_whole ? Kind::kFoldOwn : Kind::kFoldAxis, partials);
    touch_own_array(partials, true);
    phase_->parts = parts;
    add_phase(Kind::kFoldParts, partials);
    phase_->parts = parts;
    touch_own_array(partials, false);
    touch_all(id, true, is_whole ? By::kOwner : By::kAnyThread);
  }

  /// Whether the owners of the events can start the product's main kernel.
  bool follows_own_events(const Value& value, const gpu::Plan& product) const {
    const gpu::Variant& v = product.variant;
    const std::string_view kernel = product.launches[1].kernel;
    if (kernel != "push_events" && (kernel != "per_synapse_rows" || v.batched)) return false;
    const gpu::Arguments& a = product.arguments;
    const int id = events_of(value, product);
    const int64_t count = a.groups * a.batch * a.rows;
    return v.by_row.read.reading == Reading::kEvents && !v.listed && count > 0 &&
           (v.outlet == gpu::Outlet::kAdd || v.outlet == gpu::Outlet::kTally) &&
           values_[id].size == count && place_of(gpu_, id).offset + count <= INT32_MAX;
  }

  void add_product(const Value& value) {
    const gpu::Plan product = product_plan(gpu_, value);
    const gpu::Variant& v = product.variant;
    const gpu::Arguments& a = product.arguments;
    const int scratch = add_array(DType::kUInt8, static_cast<int64_t>(product.scratch_bytes), true);
    const bool is_owned = follows_own_events(value, product);
    const bool stages = v.by_row.staged || v.by_col.staged;
    note_product_work(value.product, product);
    for (int k = 0; k < std::ssize(product.launches); ++k) {
      const std::string_view kernel = product.launches[k].kernel;
      const bool is_main = k > 0 && kernel != "finish_product";
      if (is_main && is_owned) {
        if (k == 1) add_walk(value, product, scratch);
        continue;
      }
      if (k == 0 && !v.clears && !stages && !v.listed && (is_owned || !v.splits)) continue;
      add_phase(Kind::kKernel, scratch);
      phase_->launch = k;
      gpu_.needs_plain_blocks |= kernel.ends_with("_events") || kernel.ends_with("_dense") ||
                                 kernel.ends_with("_generated") || kernel == "per_synapse_rows";
      gpu_.has_tiles |= kernel == "push_tiled_dense" || gpu::is_matmul(product);
      touch_own_array(scratch, true);
      if (is_main) read_product(value);
      if (k == 0 && v.by_row.staged) read_any(operand_at(value, product, a.by_row.given));
      if (k == 0 && v.by_col.staged) read_any(operand_at(value, product, a.by_col.given));
      if (k > 0 && v.bounded) read_any(operand_at(value, product, a.bounds));
      if (k > 0 && v.outlet == gpu::Outlet::kCount) read_any(operand_at(value, product, a.weights));
      const bool is_by_owners = !is_main && !v.grouped;
      if (k > 0 || (v.clears && !v.stages_sums())) write_product(is_by_owners);
    }
    if (v.clipped) {
      phase_->checks_bounds = true;
      touch_own_array(gpu_.arrays[value.slot].last_bounds, true);
    }
  }

  void note_product_work(const Product& given, const gpu::Plan& product) {
    const gpu::Arguments& a = product.arguments;
    if (gpu::is_matmul(product)) {
      // A weight is loaded once for a patch's vectors.
      const int64_t visits = a.groups * ceil_div<int64_t>(a.batch, gpu::kUnroll);
      const int64_t loads = std::min(a.entries, kMostElements / visits) * visits;
      return note_work(loads * kLoadAndStore, loads / gpu::kLeastPatchRows);
    }
    const bool is_sparse_by_row = is_sparse(product.variant.by_row.read.reading) &&
                                  given.matrix.format != Format::kCoordinate;
    // A generated matrix's density is known only when it runs; one in ten is a guess.
    const int64_t entries =
        given.matrix.format == Format::kGenerated ? a.rows * a.cols / 10 : a.entries;
    const int64_t vectors = a.groups * a.batch;
    const int64_t read = entries / (is_sparse_by_row ? gpu::kNeuronsPerEvent : 1);
    const int64_t terms = std::min(read, kMostElements / std::max<int64_t>(vectors, 1)) * vectors;
    const int64_t finished = product.variant.clips_all() ? a.groups * a.result_size : 0;
    const int64_t readers = is_sparse_by_row ? std::min(terms, gpu::kEventThreads) : terms;
    note_work(terms * kDelivery + a.rows * vectors + finished * kLoadAndStore,
              std::max({readers, a.rows * vectors, finished / gpu::kUnroll}));
  }

  void read_product(const Value& value, std::optional<Field> skipped = {}) {
    for (size_t k = 0; k < kFields; ++k) {
      const auto field = static_cast<Field>(k);
      if (field_of(value.product, field).present() && field != skipped) {
        read_any(value.operand_for(field));
      }
    }
  }

  void write_product(bool is_by_owners) {
    touch_all(plan_.stages[stage_].values.back(), true, is_by_owners ? By::kOwner : By::kAnyThread);
  }

  void add_walk(const Value& value, const gpu::Plan& product, int scratch) {
    const int events = events_of(value, product);
    const Place place = place_of(gpu_, events);
    const int64_t count = values_[events].size;
    const bool is_listed = product.arguments.fan_out > gpu::kLongRow;
    add_phase(is_listed ? Kind::kListEvents : Kind::kWalkOwnEvents, scratch);
    // The owner of an event is that of its place in the array.
    phase_->accesses.push_back(
        {place.array, place.half, false, By::kOwnerOnTrip, first_elements(place.offset + count)});
    if (is_listed) {
      const int counts = add_array(DType::kUInt32, kListCounts, true);
      const int list = add_array(DType::kUInt32, count);
      touch_own_array(counts, false);  // They take turns, and so need no barrier of their own.
      touch_own_array(list, true);
      add_phase(Kind::kWalkListedEvents, scratch);
      touch_own_array(list, false);
    }
    touch_own_array(scratch, true);
    read_product(value, product.source_of(product.arguments.by_row.given).field);
    write_product(false);
  }

  CudaPlan& gpu_;
  const Plan& plan_;
  const std::vector<Value>& values_;
  int stage_ = 0;
  Phase* phase_ = nullptr;
};

}  // namespace

Place place_of(const CudaPlan& gpu, int id) {
  const auto [source, offset] = gpu.plan.source_of(id);
  const int slot = gpu.plan.values[source].slot;
  const int carry = gpu.arrays[slot].first_half;
  return carry < 0 ? Place{slot, 0, offset} : Place{carry, 1, offset};
}

gpu::Plan product_plan(const CudaPlan& gpu, const Value& value) {
  Product product = product_of(value);
  product.is_clipped = gpu.arrays[value.slot].last_bounds >= 0;
  // The planner expects to launch several blocks for each multiprocessor.
  const auto multiprocessors = static_cast<int>(ceil_div<int64_t>(gpu.blocks, gpu::kOneWave));
  gpu::Plan plan = gpu::plan_product(product, nullptr, multiprocessors);
  plan.variant.fused = true;
  if (value.is_counted) plan.variant.outlet = gpu::Outlet::kTally;
  return plan;
}

int events_of(const Value& value, const gpu::Plan& product) {
  return operand_at(value, product, product.arguments.by_row.given);
}

CudaPlan list_phases(Plan plan, int64_t buffers) {
  CudaPlan gpu{.plan = std::move(plan), .buffers = buffers};
  Lister(gpu).run();
  return gpu;
}

}  // namespace ranvier::fuse

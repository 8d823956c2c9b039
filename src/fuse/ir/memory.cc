// Decides which values reach memory, and where.
//
// A value and its successors form a chain that holds one slot. A chain that ends in a result is
// stored straight in that result's place. A carry is overwritten where nothing reads its old value
// later; otherwise it alternates between two arrays.
#include <algorithm>

#include "fuse/ir/plan.h"
#include "ranvier/cuda/arguments.h"
#include "ranvier/fuse/tally.h"

namespace ranvier::fuse {
namespace {

constexpr int64_t kAlignment = 64;

/// When the memory of a chain is last read.
struct LastRead {
  int level = -1;
  /// The pass that does it, if that is the only stage to, and reads it locally; else -1.
  int pass = -1;
  /// Whether an earlier level reads it too.
  bool has_earlier = false;
};

class Allocator {
 public:
  explicit Allocator(Plan& plan) : plan_(plan), values_(plan.values), last_(values_.size()) {
    for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
      for (const int id : plan.stages[stage].values) {
        for (const Read& read : values_[id].reads) note(read, stage);
        // A region or a call writes all its results, read or not.
        if (values_[id].op == Op::kResult) last_[plan.origin_of(id)] = {plan.stages[stage].level};
      }
    }
  }

  void run() {
    for (int id = 0; id < std::ssize(values_) && values_[id].is_argument(); ++id) {
      add_slot(id, Slot::Kind::kArgument, id);
    }
    for (int k = 0; k < std::ssize(plan_.results); ++k) place_result(k);
    for (const Stage& stage : plan_.stages) {
      for (const int id : stage.values) {
        const int origin = plan_.origin_of(id);
        if (values_[origin].slot < 0 && last_[origin].level >= 0) place_temporary(origin);
      }
    }
    for (int id = 0; id < std::ssize(values_); ++id) {
      if (values_[id].op == Op::kBlank && values_[id].slot < 0) {
        add_scratch(id, Slot::Kind::kTemporary, 0);
      }
    }
  }

 private:
  void note(const Read& read, int index) {
    if (values_[read.value].stage == index) return;
    const Stage& stage = plan_.stages[index];
    LastRead& last = last_[plan_.origin_of(read.value)];
    const bool is_alone = last.level < stage.level || last.pass == index;
    last = {stage.level, is_alone && read.is_local && stage.kind == Stage::Kind::kPass ? index : -1,
            last.has_earlier || (last.level >= 0 && last.level < stage.level)};
  }

  int first_stage(int origin) const {
    const Value& value = values_[origin];
    return value.op == Op::kBlank ? values_[value.successor].stage : value.stage;
  }

  void use_slot(int origin, int slot) {
    for (int id = origin; id >= 0; id = values_[id].successor) values_[id].slot = slot;
  }

  Slot& add_slot(int origin, Slot::Kind kind, int index) {
    use_slot(origin, static_cast<int>(plan_.slots.size()));
    return plan_.slots.emplace_back(Slot{kind, index, values_[origin].bytes()});
  }

  int64_t add_scratch(int origin, Slot::Kind kind, int index) {
    Slot& slot = add_slot(origin, kind, index);
    const Value& value = values_[origin];
    if (is_tally(value)) slot.bytes += Tally<float>{nullptr, value.size}.rest_offset();
    slot.offset = plan_.scratch_bytes;
    plan_.scratch_bytes += ceil_div(slot.bytes, kAlignment) * kAlignment;
    return slot.offset;
  }

  void place_result(int position) {
    const int origin = plan_.origin_of(plan_.results[position]);
    if (position >= std::ssize(plan_.carries)) {
      add_slot(origin, Slot::Kind::kOutput, position);
      return;
    }
    const int carry = plan_.carries[position];
    if (origin == carry) return;
    const int writer = first_stage(origin);
    // A pass reads all of an element's operands before it stores anything.
    if (last_[carry].level < plan_.stages[writer].level ||
        (last_[carry].pass == writer && values_[origin].is_pointwise())) {
      use_slot(origin, carry);
    } else {
      add_scratch(origin, Slot::Kind::kSpare, carry);
    }
  }

  /// Events reach few targets, so clearing the sums would be most of a push's work. The pass that
  /// reads them does it for next to nothing.
  bool can_clear(int id) const {
    const Value& value = values_[id];
    const Product& product = value.product;
    return value.op == Op::kProduct && value.varies && value.successor < 0 && last_[id].pass >= 0 &&
           product.primitive == Primitive::kPush && product.matrix.format != Format::kDense &&
           is_sparse(product.by_row.reading) && product.result_dtype == product.sum_dtype();
  }

  /// Of a push that can be cleared. Events through one weight are counted, and the count multiplied
  /// by the weight: a CPU's counts are bytes, which stay in a nearer cache than sums, and a GPU's
  /// shared memory adds integers in one instruction but floats in a loop.
  bool can_count(int id) const {
    const Value& value = values_[id];
    const Product& product = value.product;
    const MatrixRef& m = product.matrix;
    if (m.weight_kind != WeightKind::kShared || !is_binary(product.by_row.reading) ||
        m.weights.dtype != value.dtype || product.groups != 1) {
      return false;
    }
    const auto is_constant = [&](Field field) { return !values_[value.operand_for(field)].varies; };
    if (plan_.backend == Backend::kCuda) {
      // Whoever reads a count weighs it, which a product or a visit would not.
      const auto reads_it = [&](const Value& other) {
        return (other.op == Op::kProduct || other.op == Op::kVisit) &&
               std::ranges::count(other.reads, id, &Read::value) > 0;
      };
      return value.dtype == DType::kFloat32 && m.entries < cuda::detail::kFaultyTally &&
             is_constant(Field::kWeights) && std::ranges::none_of(values_, reads_it);
    }
    // A CPU may count as late as the pass that reads the counts, so the structure must be constant.
    const bool is_compressed = m.format == Format::kCompressed && m.indptr.dtype == DType::kInt32 &&
                               is_constant(Field::kIndptr);
    const bool has_options = value.operands.size() > (is_compressed ? 4 : 3);
    return (is_compressed || m.format == Format::kFixed) && !has_options &&
           is_constant(Field::kIndices) && m.indices.dtype == DType::kInt32 && m.rows > 0 &&
           product.by_row.array.dtype == DType::kBool && product.batch == 1 &&
           !last_[id].has_earlier;
  }

  bool is_tally(const Value& value) const {
    return value.is_counted && plan_.backend == Backend::kCpu;
  }

  /// Called in the order of the stages.
  void place_temporary(int origin) {
    Value& value = values_[origin];
    if (can_clear(origin)) {
      value.is_cleared = true;
      value.is_counted = can_count(origin);
      Stage& reader = plan_.stages[last_[origin].pass];
      (is_tally(value) ? reader.tallies : reader.clears).push_back(origin);
    }
    if (value.is_cleared || !value.varies) {
      add_scratch(origin, Slot::Kind::kTemporary, 0);
      return;
    }
    const int level = plan_.stages[first_stage(origin)].level;
    for (Lease& lease : leases_) {
      if (lease.bytes != value.bytes() || lease.last_level >= level) continue;
      add_slot(origin, Slot::Kind::kTemporary, 0).offset = lease.offset;
      lease.last_level = last_[origin].level;
      return;
    }
    const int64_t offset = add_scratch(origin, Slot::Kind::kTemporary, 0);
    leases_.push_back({offset, value.bytes(), last_[origin].level});
  }

  /// Scratch memory that temporaries hold in turn.
  struct Lease {
    int64_t offset;
    int64_t bytes;
    int last_level;
  };

  Plan& plan_;
  std::vector<Value>& values_;
  std::vector<LastRead> last_;  // By origin.
  std::vector<Lease> leases_;
};

}  // namespace

void assign_memory(Plan& plan) { Allocator(plan).run(); }

}  // namespace ranvier::fuse

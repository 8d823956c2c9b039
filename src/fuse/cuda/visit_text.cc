// A thread takes one synapse. The rule treats all lanes alike, so what it does for the first lane
// is written out, one scalar at a time.
#include "fuse/cuda/visit_text.h"

#include <map>

#include "ranvier/error.h"

namespace ranvier::fuse {
namespace {

using namespace cuda_text;
using Side = Visit::Side;

constexpr size_t kMostScalars = 4096;

[[noreturn]] void refuse_rule() {
  throw Error("UnsupportedOperationError",
              "On a GPU, a synapse's rule can be compiled only if it has no branch, inner loop or "
              "matrix product, indexes nothing but `params` by its values, and has at most 4,096 "
              "operations on scalars.");
}

int64_t place_at(const Places& places, int64_t element) {
  int64_t place = places.offset;
  for (auto axis = places.axes.rbegin(); axis != places.axes.rend(); ++axis) {
    place += element % axis->extent * axis->stride;
    element /= axis->extent;
  }
  return place;
}

class Writer {
 public:
  Writer(const CudaPlan& gpu, const Memory& memory, const Phase& phase)
      : values_(gpu.plan.values),
        memory_(memory),
        value_(gpu.value_of(phase)),
        visit_(value_.visit),
        rule_(value_.regions[0]),
        fault_(memory.pointer({phase.array, 0, 0})) {}

  std::string walk() {
    const std::string sizes =
        listed({visit_.rows, visit_.cols, visit_.entries, visit_.groups, visit_.slots,
                visit_.is_by_col ? 1 : 0, visit_.is_transposed ? 1 : 0});
    const toolchain::Strings structure{array(visit_.events, visit_.event_count()),
                                       array(visit_.indptr, visit_.rows + 1),
                                       array(visit_.indices, visit_.entries),
                                       array(visit_.permutation, visit_.entries),
                                       array(visit_.delays, visit_.entries),
                                       visit_.step < 0 ? "0" : array(visit_.step, 1) + "[0]"};
    return cat({"Walk<", sizes, ">::run<G>(step, ", fault_,
                ", [&](int64_t trial) { return structure_of(", toolchain::join(structure, ", "),
                "); }, [&](int64_t trial, const Synapse& at) {\n", statements(), "});\n"});
  }

  std::string void_results() const {
    std::string fills;
    for (size_t k = 0; k < value_.bases(); ++k) {
      const int id = value_.operands[k];
      if (!is_floating(values_[id].dtype)) continue;
      fills +=
          cat({"fill_with_nan<G, ", text(values_[id].size), ">(", memory_.pointer(id), ");\n"});
    }
    return cat({"if (*", fault_, " == step.stamp()) {\n", fills, "}\n"});
  }

 private:
  /// The group's own part of an operand, which has `count` elements.
  std::string array(int position, int64_t count) const {
    if (position < 0) return "Absent{}";
    const int id = value_.operands[position];
    const int64_t stride = group_stride(values_[id].size, count);
    return stride == 0 ? memory_.pointer(id)
                       : cat({"(", memory_.pointer(id), " + trial * ", text(stride), ")"});
  }

  /// Scalar `part` of the synapse's element on that side.
  std::string element(int position, Side side, int64_t width, const std::string& part) const {
    constexpr const char* kIndex[] = {"at.synapse", "at.row", "at.col", "at.ring", "0"};
    return cat({array(position, visit_.count(side) * width), "[", kIndex[static_cast<int>(side)],
                " * ", text(width), " + ", part, "]"});
  }

  /// Of the argument `id`, which all synapses share.
  std::string looked_up(int id, const std::string& index) const {
    if (id >= std::ssize(visit_.reads) || visit_.reads[id].side != Side::kWhole) refuse_rule();
    return element(visit_.reads[id].operand, Side::kWhole, value_.read_width(id), index);
  }

  static std::string clamped(const std::string& index, int64_t least, int64_t most) {
    return cat({"op::clamp<int64_t>(", index, ", ", listed({least, most}), ")"});
  }

  std::string of_view(const Node& view, int64_t k) {
    const int source = view.operands[0];
    const int64_t place = place_at(view.places, k);
    if (view.operands.size() == 1) return scalar(source, place);
    const int64_t most = rule_.nodes[source].size - 1 - view.places.highest();
    const std::string shift = clamped(scalar(view.operands[1], 0), -view.places.lowest(), most);
    return looked_up(source, cat({text(place), " + ", shift}));
  }

  std::string of_update(const Node& update, int64_t k) {
    if (update.operands.size() > 2) refuse_rule();
    for (int64_t part = 0; part < update.places.size(); ++part) {
      if (place_at(update.places, part) == k) return scalar(update.operands[1], part);
    }
    return scalar(update.operands[0], k);
  }

  std::string of_reduction(int id, int64_t k) {
    Value fold;
    static_cast<Node&>(fold) = rule_.nodes[id];
    std::string sum = identity_of(fold);
    for (int64_t term = 0; term < fold.length; ++term) {
      const int64_t place = (k / fold.inner * fold.length + term) * fold.inner + k % fold.inner;
      const std::string next = scalar(fold.operands[0], place);
      sum = declare(fold.sum_type(),
                    call_of(fold, {sum, cat({type_of(fold.sum_type()), "(", next, ")"})}));
    }
    return sum;
  }

  std::string expression(int id, int64_t k) {
    const Node& node = rule_.nodes[id];
    if (node.is_argument()) {
      const int64_t width = value_.read_width(id);
      if (k >= width) refuse_rule();
      return element(visit_.reads[id].operand, visit_.reads[id].side, width, text(k));
    }
    if (node.op == Op::kFill || node.op == Op::kBlank) return literal(node.dtype, node.bits);
    if (node.op == Op::kIota) return text(place_at(node.places, k));
    if (node.op == Op::kView) return of_view(node, k);
    if (node.op == Op::kUpdate) return of_update(node, k);
    if (node.op == Op::kReduce) return of_reduction(id, k);
    if (node.op == Op::kTake) {
      const int64_t last = rule_.nodes[node.operands[0]].size - 1;
      return looked_up(node.operands[0], clamped(scalar(node.operands[1], k), 0, last));
    }
    if (node.op != Op::kMap) refuse_rule();
    toolchain::Strings names;
    for (const int operand : node.operands) names.push_back(scalar(operand, k));
    return call_of(node, names);
  }

  std::string declare(DType dtype, const std::string& what) {
    if (++declared_ > kMostScalars) refuse_rule();
    std::string name = name_of(static_cast<int>(declared_));
    statements_ += cat({"const auto ", name, " = ", type_of(dtype), "(", what, ");\n"});
    return name;
  }

  /// The name of element k of a node.
  std::string scalar(int id, int64_t k) {
    if (const auto known = names_.find({id, k}); known != names_.end()) return known->second;
    return names_[{id, k}] = declare(rule_.nodes[id].dtype, expression(id, k));
  }

  std::string statements() {
    if (rule_.nodes.size() > kMostScalars) refuse_rule();
    std::string stores;
    for (int k = 0; k < std::ssize(visit_.writes); ++k) {
      const int64_t width = value_.written_width(k);
      for (int64_t part = 0; part < width; ++part) {
        const std::string target = element(k, visit_.writes[k], width, text(part));
        const std::string result = scalar(rule_.results[k], part);
        stores += visit_.writes[k] == Side::kSynapse
                      ? cat({target, " = ", result, ";\n"})
                      : cat({"gpu::atomic_add(&", target, ", ", result, ");\n"});
      }
    }
    return statements_ + stores;
  }

  const std::vector<Value>& values_;
  const Memory& memory_;
  const Value& value_;
  const Visit& visit_;
  const Program& rule_;
  std::string fault_;
  std::map<std::pair<int, int64_t>, std::string> names_;
  size_t declared_ = 0;
  std::string statements_;
};

}  // namespace

std::string cuda_text::visit_text(const CudaPlan& gpu, const Memory& memory, const Phase& phase) {
  Writer writer(gpu, memory, phase);
  return phase.kind == Phase::Kind::kVisit ? writer.walk() : writer.void_results();
}

}  // namespace ranvier::fuse

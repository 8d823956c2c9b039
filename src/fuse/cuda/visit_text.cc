// A thread takes one synapse, so each node of the rule becomes one scalar: its own lane's element.
#include "fuse/cuda/visit_text.h"

namespace ranvier::fuse {
namespace {

using namespace cuda_text;
using Side = Visit::Side;

bool is_table(const Value& visit, int id) {
  return id < std::ssize(visit.visit.reads) && visit.visit.reads[id].side == Side::kWhole;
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

  std::string walk() const {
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

  std::string element(int position, Side side) const {
    constexpr const char* kIndex[] = {"at.synapse", "at.row", "at.col", "at.ring", "0"};
    return cat({array(position, visit_.count(side)), "[", kIndex[static_cast<int>(side)], "]"});
  }

  std::string in_table(int id, const std::string& index) const {
    return cat({array(visit_.reads[id].operand, rule_.nodes[id].size), "[", index, "]"});
  }

  std::string expression(int id) const {
    const Node& node = rule_.nodes[id];
    if (node.is_argument()) {
      return is_table(value_, id) ? in_table(id, "0")
                                  : element(visit_.reads[id].operand, visit_.reads[id].side);
    }
    if (node.op == Op::kFill) return literal(node.dtype, node.bits);
    toolchain::Strings names;
    for (const int operand : node.operands) names.push_back(name_of(operand));
    if (node.op == Op::kMap) return call_of(node, names);
    const int source = node.operands[0];
    if (!is_table(value_, source)) return names[0];
    const std::string offset = names.size() > 1 ? names[1] : text(node.places.offset);
    const int64_t last = std::min<int64_t>(rule_.nodes[source].size - 1, INT32_MAX);
    return in_table(source, cat({"op::clamp<int32_t>(", offset, ", 0, ", text(last), ")"}));
  }

  std::string statements() const {
    std::string all;
    for (int id = 0; id < std::ssize(rule_.nodes); ++id) {
      all += cat({"const ", type_of(rule_.nodes[id].dtype), " ", name_of(id), " = ", expression(id),
                  ";\n"});
    }
    for (int k = 0; k < std::ssize(visit_.writes); ++k) {
      const std::string target = element(k, visit_.writes[k]);
      const std::string result = name_of(rule_.results[k]);
      all += visit_.writes[k] == Side::kSynapse
                 ? cat({target, " = ", result, ";\n"})
                 : cat({"gpu::atomic_add(&", target, ", ", result, ");\n"});
    }
    return all;
  }

  const std::vector<Value>& values_;
  const Memory& memory_;
  const Value& value_;
  const Visit& visit_;
  const Program& rule_;
  std::string fault_;
};

}  // namespace

bool is_scalar_rule(const Value& visit) {
  const std::vector<Node>& nodes = visit.regions[0].nodes;
  for (int id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    if (is_table(visit, id) && node.size > 0) continue;
    if (node.size != 1 && node.size != visit.visit.lanes) return false;
    // A table may be as long as the lanes by chance, and only an index can read it.
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const int operand = node.operands[k];
      const bool is_scalar = nodes[operand].size == 1;
      const bool is_indexed = k == 0 && node.op != Op::kMap;
      if (!is_scalar && is_table(visit, operand) != is_indexed) return false;
    }
    const bool is_one_place = node.op == Op::kView &&
                              node.places.lowest() == node.places.highest() &&
                              (node.operands.size() == 1 || node.places.offset == 0);
    if (!node.is_argument() && !is_one_place && node.op != Op::kFill && node.op != Op::kMap &&
        node.op != Op::kTake) {
      return false;
    }
  }
  return std::ranges::all_of(visit.regions[0].results, [&](int id) {
    return nodes[id].size == visit.visit.lanes && !is_table(visit, id);
  });
}

std::string cuda_text::visit_text(const CudaPlan& gpu, const Memory& memory, const Phase& phase) {
  const Writer writer(gpu, memory, phase);
  return phase.kind == Phase::Kind::kVisit ? writer.walk() : writer.void_results();
}

}  // namespace ranvier::fuse

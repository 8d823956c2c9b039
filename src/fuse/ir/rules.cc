// The rewrites of views and elementwise operations. Each has a test of its name in
// tests/cpp/fuse/rules_test.cc.
#include <algorithm>

#include "fuse/ir/rewrite.h"

namespace ranvier::fuse {
namespace {

using Result = std::optional<int>;

/// Whether all its elements are one and the same.
bool is_uniform(const Node& node) {
  return node.op == Op::kFill ||
         (node.op == Op::kView && node.places.lowest() == node.places.highest());
}

/// `size` times the first element of a uniform node.
Node resized(Node uniform, int64_t size) {
  uniform.size = size;
  if (uniform.op == Op::kView) uniform.places.axes = {{size, 0}};
  return uniform;
}

/// A view of all elements in their order is its source.
Result drop_whole_view(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView || !node.places.is_contiguous()) return {};
  return node.size == nodes[node.operands[0]].size ? Result(node.operands[0]) : std::nullopt;
}

/// Any elements of a uniform array are that array, at another size.
Result index_uniform(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView && node.op != Op::kTake) return {};
  const Node& source = nodes[node.operands[0]];
  if (!is_uniform(source) || nodes.reads_changed(source)) return {};
  return nodes.add(resized(source, node.size));
}

/// A view of a view reads the first source, unless its inner loop would get slower.
Result join_views(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView || node.operands.size() > 1) return {};
  const Node& source = nodes[node.operands[0]];
  if (source.op != Op::kView || source.operands.size() > 1 || nodes.reads_changed(source)) {
    return {};
  }
  const std::optional<Places> places = node.places.within(source.places);
  if (!places) return {};
  const Axis before = node.places.innermost();
  const Axis after = places->innermost();
  if (after.extent < before.extent ||
      std::abs(after.stride) > std::max<int64_t>(std::abs(before.stride), 1)) {
    return {};
  }
  return nodes.add({Op::kView, node.dtype, node.size, source.operands, 0, *places});
}

/// A function of broadcast scalars is computed once, and then broadcast.
Result keep_scalar(Rewriter& nodes, const Node& node) {
  const auto is_scalar = [&](int id) {
    return is_uniform(nodes[id]) && !nodes.reads_changed(nodes[id]);
  };
  if (node.op != Op::kMap || node.size == 1 || !std::ranges::all_of(node.operands, is_scalar)) {
    return {};
  }
  Node scalar = node;
  scalar.size = 1;
  for (int& operand : scalar.operands) operand = nodes.add(resized(nodes[operand], 1));
  return nodes.add(resized({Op::kView, node.dtype, 1, {nodes.add(scalar)}}, node.size));
}

Result merge_equal(Rewriter& nodes, const Node& node) { return nodes.find_equal(node); }

/// Adding zeros changes nothing but the sign of a zero.
Result drop_zeros(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMap || node.function_name() != "add") return {};
  for (const int side : {0, 1}) {
    const Node& term = nodes[node.operands[side]];
    if (term.op == Op::kFill && term.bits == 0) return node.operands[1 - side];
  }
  return {};
}

}  // namespace

std::span<const Rule> all_rules() {
  static const std::vector<Rule> rules = [] {
    std::vector<Rule> all{{"drop_whole_view", drop_whole_view}, {"index_uniform", index_uniform},
                          {"join_views", join_views},           {"keep_scalar", keep_scalar},
                          {"drop_zeros", drop_zeros},           {"merge_equal", merge_equal}};
    all.insert(all.end(), product_rules().begin(), product_rules().end());
    return all;
  }();
  return rules;
}

}  // namespace ranvier::fuse

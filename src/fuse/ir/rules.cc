// The rewrites of a program. Each has a test of its name in tests/cpp/fuse/rules_test.cc.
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

bool reads_changed(const Rewriter& nodes, const Node& node) {
  return std::ranges::any_of(node.operands, [&](int id) { return nodes.is_changed(id); });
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
  if (!is_uniform(source) || reads_changed(nodes, source)) return {};
  return nodes.add(resized(source, node.size));
}

/// A view of a view reads the first source, unless its inner loop would get slower.
Result join_views(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView || node.operands.size() > 1) return {};
  const Node& source = nodes[node.operands[0]];
  if (source.op != Op::kView || source.operands.size() > 1 || reads_changed(nodes, source)) {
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
    return is_uniform(nodes[id]) && !reads_changed(nodes, nodes[id]);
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

/// Adding a per-synapse product of events becomes a product that accumulates, and so touches only
/// the synapses of the events. A push is better left alone: the pass that adds it also clears it.
Result accumulate_product(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMap || node.function_name() != "add") return {};
  for (const int side : {1, 0}) {
    Node term = nodes[node.operands[side]];
    Product& product = term.product;
    if (term.op != Op::kProduct || product.primitive != Primitive::kPerSynapse ||
        product.accumulate || product.result_dtype != product.sum_dtype() ||
        !(is_sparse(product.by_row.reading) || is_sparse(product.by_col.reading)) ||
        !nodes.has_one_use(node.operands[side]) || reads_changed(nodes, term)) {
      continue;
    }
    product.accumulate = true;
    term.operands.insert(term.operands.begin(), node.operands[1 - side]);
    return nodes.add(std::move(term));
  }
  return {};
}

constexpr Rule kRules[] = {
    {"drop_whole_view", drop_whole_view}, {"index_uniform", index_uniform},
    {"join_views", join_views},           {"keep_scalar", keep_scalar},
    {"merge_equal", merge_equal},         {"accumulate_product", accumulate_product},
};

}  // namespace

std::span<const Rule> all_rules() { return kRules; }

}  // namespace ranvier::fuse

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

/// Which element of a view lies at `place`, if its strides show that at once.
std::optional<int64_t> element_at(const Places& places, int64_t place) {
  int64_t rest = place - places.offset;
  int64_t element = 0;
  for (const auto [extent, stride] : places.axes) {
    const int64_t digit = stride > 0 ? std::clamp<int64_t>(rest / stride, 0, extent - 1) : 0;
    rest -= digit * stride;
    element = element * extent + digit;
  }
  return rest == 0 ? std::optional(element) : std::nullopt;
}

/// Whether the strides fall so fast that `element_at` finds every element.
bool is_row_major(const Places& places) {
  int64_t reach = 0;
  for (auto axis = places.axes.rbegin(); axis != places.axes.rend(); ++axis) {
    if (axis->stride <= reach) return false;
    reach += (axis->extent - 1) * axis->stride;
  }
  return true;
}

/// One element of a concatenation is read from its part. Keys of random numbers are made so.
Result read_part(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView || node.operands.size() > 1 || !is_uniform(node)) return {};
  for (const Node* whole = &nodes[node.operands[0]];
       whole->op == Op::kUpdate && whole->operands.size() == 2 && is_row_major(whole->places);
       whole = &nodes[whole->operands[0]]) {
    const std::optional<int64_t> element = element_at(whole->places, node.places.offset);
    if (!element) continue;
    if (nodes.is_changed(whole->operands[1])) return {};
    return nodes.add(
        resized({Op::kView, node.dtype, 1, {whole->operands[1]}, 0, {*element}}, node.size));
  }
  return {};
}

/// A negation moves into the sum that it is a term of, or into a scalar factor. That is exact.
Result fold_negation(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMap || node.operands.size() != 2 || !is_floating(node.dtype)) return {};
  const std::string_view function = node.function_name();
  for (const int side : {1, 0}) {
    const Node& negation = nodes[node.operands[side]];
    const int other = node.operands[1 - side];
    if (negation.op != Op::kMap || negation.function_name() != "neg" ||
        nodes.reads_changed(negation)) {
      continue;
    }
    Node folded = node;
    folded.operands[side] = negation.operands[0];
    if (function == "add" || (function == "sub" && side == 1)) {
      folded.function = function_named(function == "add" ? "sub" : "add");
      folded.operands = {other, negation.operands[0]};
      return nodes.add(std::move(folded));
    }
    if ((function == "mul" || function == "div") && node.size > 1 && is_uniform(nodes[other]) &&
        !nodes.reads_changed(nodes[other])) {
      folded.operands[1 - side] =
          nodes.add({Op::kMap, node.dtype, node.size, {other}, negation.function});
      return nodes.add(std::move(folded));
    }
  }
  return {};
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
                          {"join_views", join_views},           {"read_part", read_part},
                          {"keep_scalar", keep_scalar},         {"fold_negation", fold_negation},
                          {"drop_zeros", drop_zeros},           {"merge_equal", merge_equal}};
    all.insert(all.end(), product_rules().begin(), product_rules().end());
    return all;
  }();
  return rules;
}

}  // namespace ranvier::fuse

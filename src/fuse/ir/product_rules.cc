// The rewrites of products. Each has a test of its name in tests/cpp/fuse/rules_test.cc.
#include <algorithm>

#include "fuse/ir/rewrite.h"
#include "toolchain/text.h"

namespace ranvier::fuse {
namespace {

using Result = std::optional<int>;

/// Those at which (groups, rows, cols) lies in an array of the shape (groups, cols, rows).
Places transposed(int64_t groups, int64_t rows, int64_t cols) {
  return Places{0, {{groups, rows * cols}, {rows, 1}, {cols, rows}}}.merged();
}

Node map_of(std::string_view function, DType dtype, int64_t size, std::vector<int> operands) {
  return {Op::kMap, dtype, size, std::move(operands), function_named(function)};
}

/// One factor of a matrix product, as it lies in memory.
struct Factor {
  int id;
  int64_t kept;          ///< The extent that is not summed over.
  bool is_summed_first;  ///< Whether the shape is (length, kept).
};

/// Looks through a transposition.
Factor factor_of(const Rewriter& nodes, const Node& matmul, int side) {
  const int64_t rows = matmul.size / matmul.inner / matmul.leading;
  const Factor given{matmul.operands[side], side == 0 ? rows : matmul.inner, side == 1};
  const Node& view = nodes[given.id];
  const Places places = side == 0 ? transposed(matmul.leading, given.kept, matmul.length)
                                  : transposed(matmul.leading, matmul.length, given.kept);
  if (view.op != Op::kView || view.operands.size() > 1 || view.places != places ||
      nodes[view.operands[0]].size != view.size || nodes.reads_changed(view)) {
    return given;
  }
  return {view.operands[0], given.kept, !given.is_summed_first};
}

/// A matrix product becomes the primitive that reads both factors as they lie. A factor that no
/// step changes is the matrix, and the other holds the vectors, which may be spikes.
Result choose_product(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMatmul) return {};
  Factor vectors = factor_of(nodes, node, 0);
  Factor matrix = factor_of(nodes, node, 1);
  const bool is_swapped = nodes.varies(matrix.id) != nodes.varies(vectors.id)
                              ? nodes.varies(matrix.id)
                              : matrix.kept == 1;
  if (is_swapped) std::swap(vectors, matrix);
  const auto array = [&](const Factor& x) {
    return ArrayRef{nullptr, node.dtype, node.leading > 1 ? x.kept * node.length : 0};
  };
  Node result{Op::kProduct, node.dtype, node.size};
  Product& product = result.product;
  product = {
      .matrix = {.format = Format::kDense}, .result_dtype = node.dtype, .groups = node.leading};
  MatrixRef& m = product.matrix;
  bool is_transposed = is_swapped;
  if (node.length == 1 ||
      (vectors.is_summed_first && matrix.is_summed_first && nodes.varies(matrix.id))) {
    product.primitive = Primitive::kPerSynapse;
    product.batch = node.length;
    m.rows = vectors.kept;
    m.cols = matrix.kept;
    product.by_row.array = array(vectors);
    product.by_col.array = array(matrix);
    result.operands = {vectors.id, matrix.id};
  } else {
    const bool is_push = matrix.is_summed_first && matrix.kept > 1;
    product.primitive = is_push ? Primitive::kPush : Primitive::kPull;
    product.batch = vectors.kept;
    if (vectors.is_summed_first && vectors.kept > 1) product.batch_axis = BatchAxis::kLast;
    is_transposed = is_swapped != (product.batch_axis == BatchAxis::kLast);
    m.rows = is_push ? node.length : matrix.kept;
    m.cols = is_push ? matrix.kept : node.length;
    m.weights = array(matrix);
    (is_push ? product.by_row : product.by_col).array = array(vectors);
    result.operands = {matrix.id, vectors.id};
  }
  m.entries = m.rows * m.cols;
  const int id = nodes.add(std::move(result));
  if (!is_transposed) return id;
  const int64_t rows = node.size / node.inner / node.leading;
  return nodes.add(
      {Op::kView, node.dtype, node.size, {id}, 0, transposed(node.leading, rows, node.inner)});
}

bool is_outer_product(const Node& node) {
  return node.op == Op::kProduct && node.product.primitive == Primitive::kPerSynapse &&
         !node.product.accumulate;
}

/// The transpose of a dense per-synapse product is that of its operands in the other order.
Result transpose_product(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kView || node.operands.size() > 1) return {};
  Node source = nodes[node.operands[0]];
  Product& product = source.product;
  MatrixRef& m = product.matrix;
  if (!is_outer_product(source) || m.format != Format::kDense || source.operands.size() != 2 ||
      node.places != transposed(product.groups, m.cols, m.rows) ||
      !nodes.has_one_use(node.operands[0]) || nodes.reads_changed(source)) {
    return {};
  }
  std::swap(m.rows, m.cols);
  std::swap(product.by_row, product.by_col);
  std::swap(source.operands[0], source.operands[1]);
  return nodes.add(std::move(source));
}

/// Whether a node only adds some terms to its base.
bool adds_to_base(const Node& node) {
  if (node.op == Op::kScatter) return node.function_name() == "add";
  return node.op == Op::kProduct && node.product.primitive == Primitive::kPerSynapse &&
         node.product.accumulate && !node.product.bounds.present();
}

/// Adding a per-synapse product becomes a product that accumulates, and so touches only the
/// synapses of the events. In a gradient, a whole sum of such terms does. A push is better left
/// alone: the pass that adds it also clears it.
Result accumulate_product(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMap || node.function_name() != "add" || is_half(node.dtype)) return {};
  for (const int side : {1, 0}) {
    Node term = nodes[node.operands[side]];
    const int other = node.operands[1 - side];
    const auto is_changed = [&](int id) { return nodes.is_changed(id); };
    if (!nodes.has_one_use(node.operands[side]) ||
        std::any_of(term.operands.begin() + static_cast<ptrdiff_t>(term.bases()),
                    term.operands.end(), is_changed)) {
      continue;
    }
    if (is_outer_product(term)) {
      term.product.accumulate = true;
      term.operands.insert(term.operands.begin(), other);
      return nodes.add(std::move(term));
    }
    if (nodes.may_regroup_sums() && adds_to_base(term) &&
        nodes[term.operands[0]].op > Op::kSliced) {
      term.operands[0] = nodes.add(map_of("add", node.dtype, node.size, {other, term.operands[0]}));
      return nodes.add(std::move(term));
    }
  }
  return {};
}

/// Finds the products that reach a node through sums, products and choices of single elements.
class Terms {
 public:
  explicit Terms(Rewriter& nodes) : nodes_(nodes) {}

  bool has_product(int id, int depth = kDeepest) const {
    const Node& node = nodes_[id];
    if (!nodes_.has_one_use(id) || nodes_.reads_changed(node)) return false;
    if (node.op == Op::kProduct) return may_skip(node.product);
    for (size_t k = 0; depth > 0 && k < node.operands.size(); ++k) {
      if (is_linear_in(node, k) && has_product(node.operands[k], depth - 1)) return true;
    }
    return false;
  }

  /// The same value, wherever `wanted` is true.
  int with_flags(int id, int wanted, int depth = kDeepest) {
    if (!has_product(id, depth)) return id;
    Node node = nodes_[id];
    if (node.op == Op::kProduct) {
      Product& product = node.product;
      product.wanted = {nullptr, DType::kBool, product.groups > 1 ? product.result_size() : 0};
      node.operands.push_back(wanted);
    }
    for (size_t k = 0; depth > 0 && k < node.operands.size(); ++k) {
      if (is_linear_in(node, k)) node.operands[k] = with_flags(node.operands[k], wanted, depth - 1);
    }
    return nodes_.add(std::move(node));
  }

 private:
  static constexpr int kDeepest = 12;

  static bool may_skip(const Product& product) {
    return product.primitive == Primitive::kPull && product.by_col.reading == Reading::kValues &&
           !product.wanted.present();
  }

  static bool is_linear_in(const Node& node, size_t k) {
    if (node.op != Op::kMap) return false;
    if (node.function_name() == "select") return k > 0;
    if (node.function_name() == "div") return k == 0;
    return toolchain::is_one_of(node.function_name(), "add sub neg mul");
  }

  Rewriter& nodes_;
};

/// In a gradient, a pull need not compute what is then multiplied by zero, or not chosen. The
/// derivative of many surrogates is zero for most neurons.
Result skip_unwanted(Rewriter& nodes, const Node& node) {
  if (node.op != Op::kMap || !nodes.may_regroup_sums()) return {};
  const bool is_choice = node.function_name() == "select";
  if (!is_choice && node.function_name() != "mul") return {};
  Terms terms(nodes);
  for (size_t k = is_choice ? 1 : 0; k < node.operands.size(); ++k) {
    const int judge = node.operands[is_choice ? 0 : 1 - k];
    const Node& factor = nodes[judge];
    const bool is_repeated = factor.is_view_like() && factor.places.innermost().stride == 0;
    if (is_repeated || !terms.has_product(node.operands[k])) continue;
    int wanted = judge;
    if (!is_choice || k == 1) {
      wanted =
          nodes.add(map_of(is_choice ? "bit_not" : "is_event", DType::kBool, node.size, {judge}));
    }
    Node result = node;
    result.operands[k] = terms.with_flags(node.operands[k], wanted);
    return nodes.add(std::move(result));
  }
  return {};
}

constexpr Rule kRules[] = {{"choose_product", choose_product},
                           {"transpose_product", transpose_product},
                           {"accumulate_product", accumulate_product},
                           {"skip_unwanted", skip_unwanted}};

}  // namespace

std::span<const Rule> product_rules() { return kRules; }

}  // namespace ranvier::fuse

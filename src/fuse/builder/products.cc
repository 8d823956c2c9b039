// The three products and the visit, as nodes of a step.
#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

/// A product's description and its arrays, as the public functions fill them in.
class Request {
 public:
  Request(std::string_view operation, Primitive primitive, const Synapses& synapses)
      : operation_(operation), product_{.primitive = primitive} {
    product_.matrix = {.format = synapses.indptr ? Format::kCompressed : Format::kFixed,
                       .rows = synapses.rows,
                       .cols = synapses.cols,
                       .entries = synapses.indices.size()};
    use(product_.matrix.indices, synapses.indices);
    if (!synapses.indptr) return;
    if (synapses.indptr->size() != synapses.rows + 1) {
      refuse(operation, "with ", synapses.indptr->size(), " offsets for ", synapses.rows, " rows");
    }
    use(product_.matrix.indptr, *synapses.indptr);
  }

  /// A number takes the type of `x`, if that is a float.
  void weigh(const Operand& weights, const Array& x) {
    const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::kFloat32;
    const Array array = weights.array ? *weights.array : Graph::of(x).fill(weights.number, dtype);
    if (array.size() != 1 && array.size() != product_.matrix.entries) {
      refuse(operation_, "with ", array.size(), " weights for ", product_.matrix.entries,
             " entries");
    }
    product_.matrix.weight_kind = array.size() == 1 ? WeightKind::kShared : WeightKind::kPerSynapse;
    take_type(array);
    use(product_.matrix.weights, array);
  }

  void by_row(const Array& x) { read(product_.by_row, x, product_.matrix.rows); }
  void by_col(const Array& x) { read(product_.by_col, x, product_.matrix.cols); }

  /// With `neurons` in the place of the operands' last axis.
  Array vectors(int64_t neurons) {
    Shape shape = batch_.value();
    shape.push_back(neurons);
    return with_shape(shape);
  }

  Array with_shape(const Shape& shape) {
    return reshape(product(product_, arrays_, {1, count_elements(shape)}, false), shape);
  }

 private:
  void use(ArrayRef& field, const Array& x) {
    field.dtype = x.dtype();
    arrays_.push_back(reshape(x, {1, x.size()}));
  }

  void take_type(const Array& x) {
    if (!is_floating(x.dtype())) refuse(operation_, "of ", text_of(x), " (cast it to float32)");
    if (has_type_ && product_.result_dtype != x.dtype()) {
      refuse(operation_, "on a mixture of ", name_of(product_.result_dtype), " and ",
             name_of(x.dtype()), " (cast one of them)");
    }
    has_type_ = true;
    product_.result_dtype = x.dtype();
  }

  void read(OperandRef& operand, const Array& x, int64_t neurons) {
    if (x.rank() < 1 || x.rank() > 2 || x.shape().back() != neurons) {
      refuse(operation_, "of ", text_of(x), " where the matrix has ", neurons, " neurons");
    }
    const Shape batch(x.shape().begin(), x.shape().end() - 1);
    if (batch_ && batch != *batch_) refuse(operation_, "of two batches that differ in size");
    batch_ = batch;
    product_.batch = count_elements(batch);
    operand.reading = x.dtype() == DType::kBool ? Reading::kEvents : Reading::kValues;
    if (x.dtype() != DType::kBool) take_type(x);
    use(operand.array, x);
  }

  std::string_view operation_;
  Product product_;
  Arrays arrays_;
  std::optional<Shape> batch_;
  bool has_type_ = false;
};

}  // namespace

Array push(const Array& x, const Synapses& synapses, const Operand& weights) {
  Request request("push", Primitive::kPush, synapses);
  request.weigh(weights, x);
  request.by_row(x);
  return request.vectors(synapses.cols);
}

Array pull(const Synapses& synapses, const Operand& weights, const Array& x) {
  Request request("pull", Primitive::kPull, synapses);
  request.weigh(weights, x);
  request.by_col(x);
  return request.vectors(synapses.rows);
}

Array per_synapse(const Synapses& synapses, const Array& by_row, const Array& by_col) {
  Request request("per_synapse", Primitive::kPerSynapse, synapses);
  request.by_row(by_row);
  request.by_col(by_col);
  return request.with_shape(synapses.indices.shape());
}

Array detail::product(Product description, const Arrays& arrays, const Shape& shape,
                      bool fails_as_nan) {
  check_description(description);
  size_t position = description.accumulate ? 1 : 0;
  for (ArrayRef* field : arrays_of(description)) {
    const Array& x = arrays.at(position++);
    field->group_stride = x.shape().at(0) > 1 ? x.size() / x.shape()[0] : 0;
  }
  const Node node{.op = Op::kProduct,
                  .dtype = description.result_dtype,
                  .product = description,
                  .fails_as_nan = fails_as_nan};
  return Graph::of(arrays[0]).add(node, shape, arrays);
}

Arrays detail::open_rule(Graph& graph, int64_t lanes, const Axes& sides, const Arrays& like) {
  std::vector<Shape> shapes;
  for (size_t k = 0; k < like.size(); ++k) {
    const bool is_whole = static_cast<fuse::Visit::Side>(sides.at(k)) == fuse::Visit::Side::kWhole;
    shapes.push_back(is_whole ? like[k].shape() : joined({lanes}, like[k].shape()));
  }
  return graph.open_rule(like, shapes);
}

Arrays detail::add_visit(const Arrays& operands, const Axes& fields, const Axes& reads,
                         const Axes& read_sides, const Axes& written_sides, bool fails_as_nan) {
  using Side = fuse::Visit::Side;
  Node node{.op = Op::kVisit, .fails_as_nan = fails_as_nan};
  fuse::Visit& v = node.visit;
  size_t next = 0;
  const auto take = [&]<class... T>(T&... field) {
    ((field = static_cast<T>(fields.at(next++))), ...);
  };
  take(v.rows, v.cols, v.entries, v.groups, v.lanes, v.slots, v.is_by_col, v.is_transposed);
  take(v.events, v.indptr, v.indices, v.permutation, v.delays, v.step);
  for (size_t k = 0; k < reads.size(); ++k) {
    v.reads.push_back({static_cast<int>(reads[k]), static_cast<Side>(read_sides.at(k))});
  }
  for (const int64_t side : written_sides) v.writes.push_back(static_cast<Side>(side));
  return Graph::of(operands.at(0)).add_visit(std::move(node), operands);
}

void detail::check(const Array& flags, const Array& x, const cpu::Requirement& requirement) {
  Graph::of(x).add({.op = Op::kCheck, .dtype = DType::kBool, .requirement = requirement}, {},
                   {flags, x});
}

}  // namespace ranvier::loop

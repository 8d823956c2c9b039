#include "fuse/builder/graph.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace ranvier::loop {

int64_t Array::size() const { return detail::count_elements(shape_); }

namespace detail {
namespace {

using ranvier::detail::concat;

template <class T>
bool holds_exactly(long double number) {
  return number == std::trunc(number) && number >= std::numeric_limits<T>::lowest() &&
         number <= std::numeric_limits<T>::max();
}

Node shaped(DType dtype, Shape shape) {
  std::erase(shape, 1);
  return {
      .dtype = dtype, .size = count_elements(shape), .leading = shape.size() > 1 ? shape[0] : 0};
}

}  // namespace

uint64_t bits_of(long double number, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(TypeTag<T>) {
    T value{};
    if constexpr (std::is_integral_v<T>) {
      if (!(dtype == DType::kBool ? holds_exactly<bool>(number) : holds_exactly<T>(number))) {
        refuse("number", "of the value ", number, " beside arrays of ", name_of(dtype),
               " (cast them to a type that holds it)");
      }
      value = static_cast<T>(number);
    } else {
      value = convert<T>(static_cast<double>(number));
    }
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(value));
    return bits;
  });
}

std::string text_of(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return concat("(", text, shape.size() == 1 ? ",)" : ")");
}

std::string text_of(const Array& x) { return concat(name_of(x.dtype()), " ", text_of(x.shape())); }

int64_t count_elements(const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    refuse("array", "of the shape ", text_of(shape));
  }
  // Axes beside an empty one are bounded too, so that no stride overflows.
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent > fuse::kMostElements / count) {
      refuse("array", "of the shape ", text_of(shape), " (the limit is 2**40 elements)");
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Axes strides_of(const Shape& shape) {
  Axes strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Axes spread(size_t rank, const Axes& axes, const Axes& values) {
  Axes result(rank);
  for (size_t k = 0; k < axes.size(); ++k) result.at(axes[k]) = values.at(k);
  return result;
}

Axes pick(const Axes& values, const Axes& axes) {
  Axes result;
  for (const int64_t axis : axes) result.push_back(values.at(axis));
  return result;
}

Axes joined(Axes axes, const Axes& more) {
  axes.insert(axes.end(), more.begin(), more.end());
  return axes;
}

Axes other_axes(int64_t rank, const Axes& axes) {
  Axes others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
  }
  return others;
}

void check_axes(std::string_view operation, const Axes& axes, const Shape& shape) {
  if (other_axes(std::ssize(shape), axes).size() + axes.size() == shape.size()) return;
  refuse(operation, "along the axes ", text_of(axes), " of the shape ", text_of(shape));
}

int Region::add_argument(Op role, const Node& like, int outer) {
  arguments.push_back({static_cast<int>(nodes.size()), outer});
  nodes.push_back({.op = role, .dtype = like.dtype, .size = like.size, .leading = like.leading});
  return arguments.back().node;
}

fuse::Program Region::program() const {
  fuse::Program program;
  std::vector<int> place(nodes.size());
  const auto move = [&](size_t id) {
    place[id] = static_cast<int>(program.nodes.size());
    for (int& operand : program.nodes.emplace_back(nodes[id]).operands) operand = place[operand];
  };
  for (const Argument& argument : arguments) move(argument.node);
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (!nodes[id].is_argument()) move(id);
  }
  for (const int result : results) program.results.push_back(place[result]);
  return program;
}

bool Graph::is_same(const Array& a, const Array& b) {
  return a.graph_ == b.graph_ && a.region_ == b.region_ && a.node_ == b.node_;
}

Array Graph::with_shape(Array x, Shape shape) {
  x.shape_ = std::move(shape);
  return x;
}

Array Graph::array_at(size_t depth, int node, Shape shape) {
  Array x;
  x.graph_ = shared_from_this();
  x.region_ = open_[depth].number;
  x.node_ = node;
  x.shape_ = std::move(shape);
  x.dtype_ = open_[depth].nodes[node].dtype;
  return x;
}

int Graph::node_in(size_t depth, const Array& x) {
  if (x.graph_.get() != this) refuse("operation", "on arrays of two different steps");
  if (open_[depth].number == x.region_) return x.node_;
  if (depth == 0) {
    refuse("operation", "on an array of a branch or an inner loop that has ended (return it)");
  }
  const int outer = node_in(depth - 1, x);
  Region& region = open_[depth];
  const auto [entry, is_new] = region.captured.try_emplace(outer);
  if (is_new) {
    entry->second = region.add_argument(region.captures_as, open_[depth - 1].nodes[outer], outer);
  }
  return entry->second;
}

int Graph::append(Node node) {
  if (++nodes_ > fuse::kMostNodes) {
    refuse("operation", "in a step of more than ", fuse::kMostNodes, " operations and constants");
  }
  open_.back().nodes.push_back(std::move(node));
  return static_cast<int>(open_.back().nodes.size()) - 1;
}

Array Graph::argument(Op role, DType dtype, const Shape& shape) {
  if (!is_real(dtype)) refuse("array", "of type ", name_of(dtype));
  ++nodes_;
  return array_at(0, open_[0].add_argument(role, shaped(dtype, shape), -1), shape);
}

Array Graph::add(Node node, const Shape& shape, const Arrays& operands) {
  if (!is_real(node.dtype)) refuse("array", "of type ", name_of(node.dtype));
  const size_t depth = open_.size() - 1;
  node.size = count_elements(shape);
  for (const Array& operand : operands) node.operands.push_back(node_in(depth, operand));
  if (node.size == 0) node = {Op::kBlank, node.dtype};
  return array_at(depth, append(std::move(node)), shape);
}

Array Graph::fill(long double number, DType dtype, const Shape& shape) {
  if (!is_real(dtype)) refuse("array", "of type ", name_of(dtype));
  return add({.op = Op::kFill, .dtype = dtype, .bits = bits_of(number, dtype)}, shape);
}

Array Graph::iota(const Shape& shape, const Axes& strides) {
  Node node{Op::kIota, DType::kInt32};
  for (size_t k = 0; k < shape.size(); ++k) node.places.axes.push_back({shape[k], strides[k]});
  if (count_elements(shape) > 0 && node.places.highest() > INT32_MAX) {
    refuse("arange", "with positions of 2**31 or more");
  }
  return add(node, shape);
}

Arrays Graph::open(Op captures_as, const Arrays& state, const Arrays& inputs) {
  const size_t outside = open_.size() - 1;
  Region region{.number = regions_++, .captures_as = captures_as};
  std::vector<Shape> shapes;
  for (const Array& x : state) {
    region.add_argument(Op::kCarry, shaped(x.dtype(), x.shape()), node_in(outside, x));
    shapes.push_back(x.shape());
  }
  for (const Array& x : inputs) {
    const Shape& shape = shapes.emplace_back(x.shape().begin() + 1, x.shape().end());
    region.add_argument(Op::kSliced, shaped(x.dtype(), shape), node_in(outside, x));
  }
  for (size_t k = 0; k < state.size(); ++k) region.state_shapes.push_back(shapes[k]);
  open_.push_back(std::move(region));
  Arrays arguments;
  for (int k = 0; k < std::ssize(shapes); ++k) {
    arguments.push_back(array_at(outside + 1, k, shapes[k]));
  }
  return arguments;
}

Arrays Graph::open_rule(const Arrays& like, const std::vector<Shape>& shapes) {
  open_.push_back({.number = regions_++});
  Arrays arguments;
  for (size_t k = 0; k < like.size(); ++k) {
    const int id = open_.back().add_argument(Op::kSliced, shaped(like[k].dtype(), shapes[k]), -1);
    arguments.push_back(array_at(open_.size() - 1, id, shapes[k]));
  }
  return arguments;
}

void Graph::close(const Arrays& results) {
  if (open_.size() == 1) refuse("region", "that was never opened");
  Region& region = open_.back();
  if (results.size() < region.state_shapes.size()) {
    refuse("loop", "whose body gives ", results.size(), " arrays for a state of ",
           region.state_shapes.size());
  }
  for (size_t k = 0; k < results.size(); ++k) {
    const Array& x = results[k];
    if (k < region.state_shapes.size() &&
        (x.dtype() != region.nodes[k].dtype || x.shape() != region.state_shapes[k])) {
      refuse("loop", "whose body turns a state of ", name_of(region.nodes[k].dtype), " ",
             text_of(region.state_shapes[k]), " into ", text_of(x));
    }
    region.results.push_back(node_in(open_.size() - 1, x));
    region.result_shapes.push_back(x.shape());
  }
  closed_.push_back(std::move(region));
  open_.pop_back();
}

void Graph::unwind(std::pair<size_t, size_t> mark) {
  open_.resize(std::min(open_.size(), mark.first));
  closed_.resize(std::min(closed_.size(), mark.second));
}

std::vector<Region> Graph::take_closed(size_t count) {
  if (count == 0 || count > closed_.size()) refuse("branch", "with no case");
  std::vector<Region> taken(closed_.end() - static_cast<ptrdiff_t>(count), closed_.end());
  closed_.resize(closed_.size() - count);
  return taken;
}

Arrays Graph::add_regions(Node node, std::span<const Region> regions,
                          const std::vector<Shape>& shapes, const Arrays& last_operands) {
  const size_t depth = open_.size() - 1;
  for (const Region& region : regions) {
    for (const auto [inner, outer] : region.arguments) {
      const bool is_listed = !node.regions.empty() && region.nodes[inner].op == Op::kCarry;
      if (!is_listed) node.operands.push_back(outer);
    }
    node.regions.push_back(region.program());
  }
  for (const Array& x : last_operands) node.operands.push_back(node_in(depth, x));
  const int id = append(std::move(node));
  Arrays results;
  for (int k = 0; k < std::ssize(shapes); ++k) {
    const DType dtype = regions[0].nodes[regions[0].results[k]].dtype;
    const int result = append({.op = Op::kResult,
                               .dtype = dtype,
                               .size = count_elements(shapes[k]),
                               .operands = {id},
                               .position = k});
    results.push_back(array_at(depth, result, shapes[k]));
  }
  return results;
}

Arrays Graph::add_visit(Node node, const Arrays& operands) {
  const size_t depth = open_.size() - 1;
  const Region rule = take_closed(1)[0];
  for (const Array& x : operands) node.operands.push_back(node_in(depth, x));
  for (size_t k = node.visit.reads.size(); k < rule.arguments.size(); ++k) {
    node.visit.reads.push_back({static_cast<int>(node.operands.size()), fuse::Visit::Side::kWhole});
    node.operands.push_back(rule.arguments[k].outer);
  }
  node.regions.push_back(rule.program());
  const int id = append(std::move(node));
  Arrays results;
  for (int k = 0; k < std::ssize(rule.results); ++k) {
    const Array& x = operands.at(k);
    const Node result{
        .op = Op::kResult, .dtype = x.dtype(), .size = x.size(), .operands = {id}, .position = k};
    results.push_back(array_at(depth, append(result), x.shape()));
  }
  return results;
}

Arrays Graph::add_call(const fuse::Call& call, const Arrays& operands) {
  const size_t depth = open_.size() - 1;
  Node node{.op = Op::kCall, .call = call};
  for (const Array& x : operands) node.operands.push_back(node_in(depth, x));
  const int id = append(std::move(node));
  for (int k = 0; k < std::ssize(call.outputs); ++k) {
    const auto output = std::ranges::find(call.outputs, k, &fuse::Call::Array::position);
    append({.op = Op::kResult,
            .dtype = output->dtype,
            .size = count_elements(output->shape),
            .operands = {id},
            .position = k});
  }
  Arrays results;
  for (const fuse::Call::Array& output : call.outputs) {
    results.push_back(array_at(depth, id + 1 + output.position, output.shape));
  }
  return results;
}

fuse::Program Graph::finish(const Arrays& results) {
  open_[0].results.clear();
  for (const Array& x : results) open_[0].results.push_back(node_in(0, x));
  return open_[0].program();
}

}  // namespace detail
}  // namespace ranvier::loop

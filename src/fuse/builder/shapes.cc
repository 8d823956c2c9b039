// Operations that move elements to places which the shapes alone decide.
#include <algorithm>
#include <numeric>

#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

Node placed(Op op, const Array& x, const Shape& shape, const Axes& strides, int64_t offset) {
  Node node{.op = op, .dtype = x.dtype(), .places = {offset, {}}};
  for (size_t k = 0; k < shape.size(); ++k) node.places.axes.push_back({shape[k], strides[k]});
  return node;
}

int64_t offset_of(const Array& x, const Axes& starts) {
  return std::inner_product(starts.begin(), starts.end(), strides_of(x.shape()).begin(),
                            int64_t{0});
}

Axes strides_with_steps(const Array& x, const Axes& steps) {
  Axes strides = strides_of(x.shape());
  std::ranges::transform(strides, steps, strides.begin(), std::multiplies());
  return strides;
}

void check_one_each(std::string_view operation, const Array& x,
                    std::initializer_list<const Axes*> lists) {
  for (const Axes* list : lists) {
    const auto is_huge = [](int64_t n) {
      return n < -fuse::kMostElements || n > fuse::kMostElements;
    };
    if (std::ssize(*list) == x.rank() && std::ranges::none_of(*list, is_huge)) continue;
    refuse(operation, "of ", text_of(x), " with ", text_of(*list),
           " (give one number for each axis, of at most 2**40)");
  }
}

}  // namespace

Array detail::view(const Array& x, const Shape& shape, const Axes& strides, int64_t offset,
                   const std::optional<Array>& shift) {
  return Graph::of(x).add(placed(Op::kView, x, shape, strides, offset), shape,
                          shift ? Arrays{x, *shift} : Arrays{x});
}

Array detail::update(const Array& base, const Array& x, const Axes& strides, int64_t offset,
                     const std::optional<Array>& shift) {
  if (x.dtype() != base.dtype()) {
    refuse("update", "of ", text_of(base), " with ", text_of(x), " (cast one of them)");
  }
  if (x.size() == 0) return base;
  return Graph::of(x).add(placed(Op::kUpdate, x, x.shape(), strides, offset), base.shape(),
                          shift ? Arrays{base, x, *shift} : Arrays{base, x});
}

Array detail::positions(Graph& graph, const Shape& shape, int64_t axis, DType dtype) {
  return cast(graph.iota(shape, spread(shape.size(), {axis}, {1})), dtype);
}

Array reshape(const Array& x, const Shape& shape) {
  if (count_elements(shape) != x.size())
    refuse("reshape", "of ", text_of(x), " to ", text_of(shape));
  return Graph::with_shape(x, shape);
}

Array transpose(const Array& x, const Axes& order) {
  check_one_each("transpose", x, {&order});
  check_axes("transpose", order, x.shape());
  return view(x, pick(x.shape(), order), pick(strides_of(x.shape()), order));
}

Array broadcast(const Array& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.rank() > std::ssize(shape)) refuse("broadcast", "of ", text_of(x), " to ", text_of(shape));
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), std::ssize(shape) - x.rank());
  return broadcast_along(x, shape, axes);
}

Array broadcast_along(const Array& x, const Shape& shape, const Axes& axes) {
  check_one_each("broadcast", x, {&axes});
  check_axes("broadcast", axes, shape);
  Axes strides = strides_of(x.shape());
  for (int64_t k = 0; k < x.rank(); ++k) {
    if (x.shape()[k] == 1) {
      strides[k] = 0;
    } else if (x.shape()[k] != shape[axes[k]]) {
      refuse("broadcast", "of ", text_of(x), " to ", text_of(shape));
    }
  }
  return view(x, shape, spread(shape.size(), axes, strides));
}

Array tile(const Array& x, const Axes& repeats) {
  check_one_each("tile", x, {&repeats});
  Shape pairs;
  Shape shape;
  Axes own;
  for (int64_t k = 0; k < x.rank(); ++k) {
    pairs.insert(pairs.end(), {repeats[k], x.shape()[k]});
    shape.push_back(count_elements({repeats[k], x.shape()[k]}));
    own.push_back(2 * k + 1);
  }
  return reshape(broadcast_along(x, pairs, own), shape);
}

Array flip(const Array& x, const Axes& axes) {
  check_axes("flip", axes, x.shape());
  Axes starts(x.rank(), 0);
  Axes steps(x.rank(), 1);
  for (const int64_t axis : axes) {
    starts[axis] = x.shape()[axis] - 1;
    steps[axis] = -1;
  }
  return view(x, x.shape(), strides_with_steps(x, steps), offset_of(x, starts));
}

Array slice(const Array& x, int64_t begin, int64_t end) {
  check_axes("slice", {0}, x.shape());
  Axes ends = x.shape();
  ends[0] = end;
  return strided_slice(x, spread(x.rank(), {0}, {begin}), ends, Axes(x.rank(), 1));
}

Array strided_slice(const Array& x, const Axes& begin, const Axes& end, const Axes& steps) {
  check_one_each("slice", x, {&begin, &end, &steps});
  Shape shape;
  Axes taken;
  for (int64_t k = 0; k < x.rank(); ++k) {
    if (!Span{begin[k], end[k]}.lies_within(x.shape()[k]) || steps[k] < 1) {
      refuse("slice", "of ", text_of(x), " from ", text_of(begin), " up to ", text_of(end),
             " in steps of ", text_of(steps));
    }
    shape.push_back(ceil_div(end[k] - begin[k], steps[k]));
    taken.push_back(shape[k] > 1 ? steps[k] : 1);
  }
  return view(x, shape, strides_with_steps(x, taken), offset_of(x, begin));
}

Arrays split(const Array& x, const Axes& sizes, int64_t axis) {
  check_axes("split", {axis}, x.shape());
  Axes begin(x.rank());
  Axes end = x.shape();
  Arrays parts;
  for (const int64_t size : sizes) {
    end[axis] = begin[axis] + count_elements({size});
    parts.push_back(strided_slice(x, begin, end, Axes(x.rank(), 1)));
    begin[axis] = end[axis];
  }
  if (begin[axis] != x.shape()[axis]) refuse("split", "of ", text_of(x), " into ", text_of(sizes));
  return parts;
}

Array concatenate(const Arrays& parts, int64_t axis) {
  if (parts.empty()) refuse("concatenate", "of no array");
  Shape shape = parts[0].shape();
  check_axes("concatenate", {axis}, shape);
  shape[axis] = 0;
  const Axes others = other_axes(parts[0].rank(), {axis});
  for (const Array& part : parts) {
    if (part.rank() != parts[0].rank() || part.dtype() != parts[0].dtype() ||
        pick(part.shape(), others) != pick(shape, others)) {
      refuse("concatenate", "of ", text_of(parts[0]), " and ", text_of(part), " along axis ", axis);
    }
    shape[axis] += part.shape()[axis];
  }
  Array result = Graph::of(parts[0]).add({Op::kBlank, parts[0].dtype()}, shape);
  const Axes strides = strides_of(shape);
  int64_t offset = 0;
  for (const Array& part : parts) {
    result = update(result, part, strides, offset);
    offset += part.shape()[axis] * strides[axis];
  }
  return result;
}

Array stack(const Arrays& parts, int64_t axis) {
  Arrays layers;
  for (const Array& part : parts) {
    if (axis < 0 || axis > part.rank()) refuse("stack", "of ", text_of(part), " along axis ", axis);
    Shape shape = part.shape();
    shape.insert(shape.begin() + axis, 1);
    layers.push_back(reshape(part, shape));
  }
  return concatenate(layers, axis);
}

Array pad(const Array& x, const Operand& fill, const Axes& before, const Axes& after,
          const Axes& between) {
  check_one_each("pad", x, {&before, &after, &between});
  Shape shape;
  // Of the elements that are not cropped: how many come before them, their number, and the place of
  // the first and the distance between two in the result.
  Axes skipped, kept, starts, steps;
  for (int64_t k = 0; k < x.rank(); ++k) {
    const int64_t size = x.shape()[k];
    const int64_t gaps = count_elements({std::max<int64_t>(size - 1, 0), between[k]});
    const int64_t step = gaps > 0 ? between[k] + 1 : 1;
    shape.push_back(before[k] + size + gaps + after[k]);
    skipped.push_back(std::min(ceil_div(std::max<int64_t>(-before[k], 0), step), size));
    starts.push_back(
        std::clamp<int64_t>(before[k] + skipped[k] * step, 0, std::max<int64_t>(shape[k], 0)));
    kept.push_back(
        std::min(size - skipped[k], ceil_div(std::max<int64_t>(shape[k] - starts[k], 0), step)));
    steps.push_back(kept[k] > 1 ? step : 1);
  }
  const Array filled = broadcast(fill.array ? *fill.array : literal(x, fill.number), shape);
  return update(filled, view(x, kept, strides_of(x.shape()), offset_of(x, skipped)),
                strides_with_steps(filled, steps), offset_of(filled, starts));
}

}  // namespace ranvier::loop

// Operations that move elements to places which values of the step decide.
#include <algorithm>
#include <numeric>

#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

/// Where a window starts once it is clamped into its array, and whether it lay inside before.
struct Location {
  Array place;
  Array fits;
};

/// `starts` are those along `axes`; along the others a window starts at 0.
Location locate(const Array& x, const Shape& window, const Axes& axes, const Arrays& starts) {
  if (x.size() > INT32_MAX) {
    refuse("index", "in an array of ", x.size(), " elements (the limit is 2**31 - 1)");
  }
  Graph& graph = Graph::of(x);
  Location found{graph.fill(0, DType::kInt32), graph.fill(1, DType::kBool)};
  const Axes strides = strides_of(x.shape());
  for (size_t k = 0; k < axes.size(); ++k) {
    if (!is_integer(starts[k].dtype()))
      refuse("index", "of ", text_of(starts[k]), ", not an integer");
    const Array start = size_of(starts[k].dtype()) < 4 ? cast(starts[k], DType::kInt32) : starts[k];
    const int64_t last = x.shape()[axes[k]] - window[axes[k]];
    const Array clamped = clip(start, 0, std::max<int64_t>(last, 0));
    Array place = cast(clamped, DType::kInt32);
    if (strides[axes[k]] != 1) place = place * strides[axes[k]];
    found = k == 0 ? Location{place, start == clamped}
                   : Location{found.place + place, found.fits & (start == clamped)};
  }
  return found;
}

Array start_of_window(std::string_view operation, const Array& x, const Shape& window,
                      const Arrays& starts) {
  const auto is_scalar = [](const Array& start) { return start.rank() == 0; };
  if (std::ssize(starts) != x.rank() || !std::ranges::all_of(starts, is_scalar)) {
    refuse(operation, "of ", text_of(x), " without one scalar start for each axis");
  }
  if (!std::ranges::equal(window, x.shape(), std::less_equal())) {
    refuse(operation, "of ", text_of(x), " with a window of the shape ", text_of(window));
  }
  // Along an axis that the window spans, every start is clamped to 0.
  Axes axes;
  Arrays moving;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (window[axis] == x.shape()[axis]) continue;
    axes.push_back(axis);
    moving.push_back(starts[axis]);
  }
  return locate(x, window, axes, moving).place;
}

/// Where in `x` each element of a gather's result, or of a scatter's updates, lies.
class Elements {
 public:
  Elements(const Array& x, const Array& indices, const Shape& shape, const Windows& windows)
      : shape_(shape),
        batch_axes_(other_axes(std::ssize(shape), windows.window)),
        strides_(
            spread(shape.size(), windows.window, pick(strides_of(x.shape()), spanned(x, windows)))),
        location_(locate_each(x, indices, windows)) {}

  /// Of each window.
  const Location& location() const { return location_; }
  /// Within a window, for each axis of the elements.
  const Axes& strides() const { return strides_; }

  Array per_element(const Array& per_window) const {
    return broadcast_along(per_window, shape_, batch_axes_);
  }

  Array places(const Array& starts) const {
    bool has_extent = false;
    for (size_t k = 0; k < strides_.size(); ++k) has_extent |= strides_[k] != 0 && shape_[k] > 1;
    return has_extent ? per_element(starts) + Graph::of(starts).iota(shape_, strides_)
                      : per_element(starts);
  }

 private:
  static Axes spanned(const Array& x, const Windows& windows) {
    Axes narrow = windows.collapsed;
    narrow.insert(narrow.end(), windows.batch.begin(), windows.batch.end());
    return other_axes(x.rank(), narrow);
  }

  Location locate_each(const Array& x, const Array& indices, const Windows& windows) const {
    Shape extents = spread(x.rank(), spanned(x, windows), pick(shape_, windows.window));
    for (int64_t& extent : extents) extent = std::max<int64_t>(extent, 1);
    const Shape batch(indices.shape().begin(), indices.shape().end() - 1);
    Arrays starts;
    for (int64_t k = 0; k < std::ssize(windows.indexed); ++k) {
      starts.push_back(view(indices, batch, strides_of(indices.shape()), k));
    }
    auto [place, fits] = locate(x, extents, windows.indexed, starts);
    if (!windows.batch.empty()) {
      const Axes strides = pick(strides_of(x.shape()), windows.batch);
      place =
          place + Graph::of(x).iota(batch, spread(batch.size(), windows.indices_batch, strides));
    }
    return {broadcast(place, batch), broadcast(fits, batch)};
  }

  Shape shape_;
  Axes batch_axes_;
  Axes strides_;
  Location location_;
};

/// Rows of `x`, one for each index.
struct Rows {
  Rows(std::string_view operation, const Array& x, const Array& given)
      : indices(reshape(given, joined(given.shape(), {1}))) {
    check_axes(operation, {0}, x.shape());
    shape = joined(given.shape(), {x.shape().begin() + 1, x.shape().end()});
    windows = {.window = Axes(x.rank() - 1), .collapsed = {0}, .indexed = {0}};
    std::iota(windows.window.begin(), windows.window.end(), given.rank());
  }

  Array indices;
  Shape shape;
  Windows windows;
};

}  // namespace

Array dynamic_slice(const Array& x, const Arrays& starts, const Shape& shape) {
  const Array start = start_of_window("dynamic_slice", x, shape, starts);
  return view(x, shape, strides_of(x.shape()), 0, start);
}

Array dynamic_update(const Array& base, const Array& x, const Arrays& starts) {
  const Array start = start_of_window("dynamic_update", base, x.shape(), starts);
  return update(base, x, strides_of(base.shape()), 0, start);
}

Array take(const Array& x, const Array& indices) {
  const Rows rows("take", x, indices);
  return gather(x, rows.indices, rows.shape, rows.windows, std::nullopt);
}

Array add_at(const Array& base, const Array& indices, const Array& x) {
  const Rows rows("add_at", base, indices);
  return scatter("add", base, rows.indices, broadcast(x, rows.shape), rows.windows, false);
}

Array detail::gather(const Array& x, const Array& indices, const Shape& shape,
                     const Windows& windows, const std::optional<Array>& fill) {
  if (count_elements(shape) == 0) return Graph::of(x).add({Op::kBlank, x.dtype()}, shape);
  if (x.size() == 0) refuse("gather", "from an empty array");
  const Elements elements(x, indices, shape, windows);
  const auto& [place, fits] = elements.location();
  const Array result = place.size() == 1 ? view(x, shape, elements.strides(), 0, place)
                                         : Graph::of(x).add({Op::kTake, x.dtype()}, shape,
                                                            {x, elements.places(place)});
  return fill ? where(elements.per_element(fits), result, *fill) : result;
}

Array detail::scatter(std::string_view function, const Array& base, const Array& indices,
                      const Array& x, const Windows& windows, bool clamps) {
  if (x.dtype() != base.dtype()) {
    refuse("scatter", "of ", text_of(x), " into ", text_of(base), " (cast one of them)");
  }
  if (x.size() == 0 || base.size() == 0) return base;
  const Elements elements(base, indices, x.shape(), windows);
  const auto& [clamped, fits] = elements.location();
  const Array place = clamps ? clamped : where(fits, clamped, INT32_MIN);
  if (place.size() > 1) {
    const Node node{
        .op = Op::kScatter, .dtype = x.dtype(), .function = function_for(function, x.dtype())};
    return Graph::of(x).add(node, base.shape(), {base, elements.places(place), x});
  }
  const Array merged =
      function == "copy"
          ? x
          : apply(function, {view(base, x.shape(), elements.strides(), 0, place), x});
  return update(base, merged, elements.strides(), 0, place);
}

}  // namespace ranvier::loop

// Convolution and pooling. All windows of an array are one view of it, which a matrix product or a
// reduction then reads.
#include <algorithm>

#include "fuse/builder/graph.h"

namespace ranvier::loop {

using namespace detail;

namespace {

/// A window of at most so many elements is folded within one pass.
constexpr int64_t kSmallWindow = 9;
/// A convolution's group with fewer outputs does not fill a vector.
constexpr int64_t kNarrowGroup = 8;

/// Where the windows lie in the padded array.
struct Geometry {
  Geometry(const Shape& shape, Sliding given) : sliding(std::move(given)) {
    for (size_t k = 0; k < shape.size(); ++k) {
      gaps.push_back(sliding.array_dilation.at(k) - 1);
      padded.push_back(sliding.before.at(k) + shape[k] +
                       std::max<int64_t>(shape[k] - 1, 0) * gaps[k] + sliding.after.at(k));
      const int64_t reach = (sliding.window.at(k) - 1) * sliding.window_dilation.at(k) + 1;
      counts.push_back(padded[k] < reach ? 0 : (padded[k] - reach) / sliding.steps.at(k) + 1);
      overlaps |= counts[k] > 1 && reach > sliding.steps[k];
    }
    between = within = strides_of(padded);
    for (size_t k = 0; k < shape.size(); ++k) {
      between[k] *= sliding.steps[k];
      within[k] *= sliding.window_dilation[k];
    }
  }

  Array pad_with(const Array& x, long double fill) const {
    const auto is_zero = [](int64_t n) { return n == 0; };
    const bool is_plain =
        std::ranges::all_of(joined(joined(sliding.before, sliding.after), gaps), is_zero);
    return is_plain ? x : pad(x, literal(x, fill), sliding.before, sliding.after, gaps);
  }

  /// The axes within a window come second, so that trials stay first and neighbours last.
  static Axes interleaved(const Axes& outer, const Axes& inner) {
    Axes all = outer;
    all.insert(all.begin() + (outer.empty() ? 0 : 1), inner.begin(), inner.end());
    return all;
  }
  Shape shape() const { return interleaved(counts, sliding.window); }
  Axes strides() const { return interleaved(between, within); }
  /// The same elements, with one axis within a window.
  Shape folded() const {
    const int64_t first = counts.empty() ? 1 : counts[0];
    return {first, count_elements(sliding.window), count_elements(counts) / first};
  }

  Array windows(const Array& x, long double fill) const {
    return reshape(view(pad_with(x, fill), shape(), strides()), folded());
  }

  /// Whether each element of each window is its first extreme.
  Array winners(std::string_view extreme, const Array& x) const {
    const Array first = position_of(extreme, windows(x, identity_of(extreme, x.dtype())), 1);
    return positions(Graph::of(x), folded(), 1, DType::kInt32) == for_each_element(first);
  }

  Array for_each_element(const Array& per_window) const {
    return reshape(per_window, {folded()[0], 1, folded()[2]});
  }

  Sliding sliding;
  Axes gaps;
  Shape padded, counts;
  Axes between, within;  ///< Strides: from one window to the next, and inside one.
  bool overlaps = false;
};

Axes inner_axes(const Axes& all) { return {all.begin() + 1, all.end() - 1}; }

Axes without_last_two(const Axes& all) { return {all.begin(), all.end() - 2}; }

/// With one more axis before the others, and two after them, along which nothing slides.
Sliding with_outer_axes(const Sliding& sliding) {
  const auto widen = [](const Axes& axes, int64_t n) { return joined(joined({n}, axes), {n, n}); };
  return {widen(sliding.window, 1),         widen(sliding.steps, 1),
          widen(sliding.before, 0),         widen(sliding.after, 0),
          widen(sliding.array_dilation, 1), widen(sliding.window_dilation, 1)};
}

/// From (batch, feature, spatial...) to (batch, spatial..., feature).
Axes features_last(Axes order) {
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// Both take images of (batch, spatial..., group, input) and weights of (window..., input, group,
/// output), and give (pixel, group, output). This one has a matrix product for each group.
Array convolve_by_rows(const Array& images, const Array& weights, const Sliding& sliding) {
  const Geometry geometry(images.shape(), with_outer_axes(sliding));
  const auto rank = images.rank();
  const int64_t groups = images.shape()[rank - 2];
  const Shape pixels = without_last_two(geometry.counts);
  const Shape patch = joined(sliding.window, {images.shape().back()});
  const Axes within = without_last_two(geometry.within);
  const Axes strides =
      joined(joined({geometry.between[rank - 2]}, without_last_two(geometry.between)),
             joined({within.begin() + 1, within.end()}, {1}));
  const Array patches =
      reshape(view(geometry.pad_with(images, 0), joined(joined({groups}, pixels), patch), strides),
              {groups, count_elements(pixels), count_elements(patch)});
  const Array matrices = reshape(weights, {count_elements(patch), groups, weights.shape().back()});
  return transpose(contract(patches, matrices, {2}, {0}, {0}, {1}), {1, 0, 2});
}

Array with_last_two_swapped(const Array& x) {
  Axes order = other_axes(x.rank(), {});
  std::swap(order[x.rank() - 2], order.back());
  return transpose(x, order);
}

/// For many groups of few outputs, as in a depthwise convolution: a vector's lanes are groups.
Array convolve_by_groups(const Array& images, const Array& weights, const Sliding& sliding) {
  const Array lanes = with_last_two_swapped(images);
  const Geometry geometry(lanes.shape(), with_outer_axes(sliding));
  const int64_t groups = lanes.shape().back();
  const int64_t outputs = weights.shape().back();
  const Shape pixels = without_last_two(geometry.counts);
  const Shape patch = joined(sliding.window, {images.shape().back()});
  const Axes within = without_last_two(geometry.within);
  const Axes strides = joined(without_last_two(geometry.between),
                              joined({within.begin() + 1, within.end()}, {groups, 0, 1}));
  const Array terms =
      view(geometry.pad_with(lanes, 0), joined(joined(pixels, patch), {outputs, groups}), strides) *
      with_last_two_swapped(weights);
  const Shape folded{count_elements(pixels), count_elements(patch), outputs, groups};
  return with_last_two_swapped(sum(reshape(terms, folded), {1}));
}

}  // namespace

Array detail::convolve(const Array& x, const Array& kernel, const Sliding& sliding,
                       const Axes& x_order, const Axes& kernel_order, const Axes& result_order,
                       int64_t feature_groups, int64_t batch_groups) {
  const int64_t groups = feature_groups * batch_groups;
  const Array plain = transpose(x, features_last(x_order));
  const Shape batch_and_space =
      joined({plain.shape()[0] / batch_groups}, inner_axes(plain.shape()));
  const int64_t inputs = plain.shape().back() / feature_groups;
  const Axes strides = strides_of(plain.shape());
  const int64_t group_stride = batch_groups > 1 ? batch_and_space[0] * strides[0] : inputs;
  const Array images = view(plain, joined(batch_and_space, {groups, inputs}),
                            joined({strides.begin(), strides.end() - 1}, {group_stride, 1}));

  Axes outputs_last = features_last(kernel_order);
  std::ranges::rotate(outputs_last, outputs_last.begin() + 1);
  const int64_t outputs = kernel.shape().at(kernel_order.at(0)) / groups;
  const Array weights =
      reshape(transpose(kernel, outputs_last), joined(sliding.window, {inputs, groups, outputs}));

  const bool has_narrow_groups = groups > outputs && outputs < kNarrowGroup;
  const Array sums =
      (has_narrow_groups ? convolve_by_groups : convolve_by_rows)(images, weights, sliding);
  const Shape pixels = without_last_two(Geometry(images.shape(), with_outer_axes(sliding)).counts);
  const auto rank = std::ssize(result_order);
  return transpose(reshape(sums, joined(pixels, {groups * outputs})),
                   spread(rank, features_last(result_order), other_axes(rank, {})));
}

Array detail::pool(std::string_view function, const Array& x, const Sliding& sliding) {
  const Geometry geometry(x.shape(), sliding);
  const long double identity = identity_of(function, x.dtype());
  const int64_t size = count_elements(sliding.window);
  if (size > kSmallWindow) {
    return reshape(reduce(function, geometry.windows(x, identity), {1}), geometry.counts);
  }
  const Array padded = geometry.pad_with(x, identity);
  const Axes digits = strides_of(sliding.window);
  Array result = view(padded, geometry.counts, geometry.between);
  for (int64_t k = 1; k < size; ++k) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < digits.size(); ++axis) {
      offset += k / digits[axis] % sliding.window[axis] * geometry.within[axis];
    }
    result = apply(function, {result, view(padded, geometry.counts, geometry.between, offset)});
  }
  return result;
}

Array detail::pool_at(std::string_view extreme, const Array& x, const Array& values,
                      const Sliding& sliding) {
  const Geometry geometry(x.shape(), sliding);
  const Array chosen = where(geometry.winners(extreme, x), geometry.windows(values, 0), 0);
  return reshape(sum(chosen, {1}), geometry.counts);
}

Array detail::unpool_at(std::string_view extreme, const Array& x, const Array& values,
                        const Sliding& sliding) {
  Graph& graph = Graph::of(x);
  if (values.size() == 0) return graph.fill(0, values.dtype(), x.shape());
  const Geometry geometry(x.shape(), sliding);
  const Array terms = reshape(
      where(geometry.winners(extreme, x), geometry.for_each_element(values), 0), geometry.shape());
  const Array zeros = graph.fill(0, values.dtype(), geometry.padded);
  const Array sums = geometry.overlaps
                         ? add_at(reshape(zeros, {zeros.size()}),
                                  graph.iota(geometry.shape(), geometry.strides()), terms)
                         : update(zeros, terms, geometry.strides());
  if (geometry.padded == x.shape() && sliding.before == Axes(x.rank())) {
    return reshape(sums, x.shape());
  }
  Axes before = sliding.before;
  Axes after = sliding.after;
  for (Axes* side : {&before, &after}) std::ranges::transform(*side, side->begin(), std::negate());
  return pad(reshape(sums, geometry.padded), 0, before, after, Axes(x.rank()));
}

}  // namespace ranvier::loop

// Each operation as index maps over the one loop nest.
#pragma once

#include <algorithm>

#include "layout/simplify.h"
#include "layout/tuning.h"
#include "layout/validate.h"

namespace ranvier::layout::detail {

/// Turns a problem, whose operands have been checked, into steps, and runs each.
class Steps {
 public:
  Steps(const Problem& problem, const Stream& stream, const RanvierCall* call)
      : problem_(problem), stream_(stream), call_(call) {}

  void run(const Operands& operands) {
    int64_t bytes = 0;
    for (size_t i = 0; i < operands.output_count && bytes < kStreamingBytes; ++i) {
      const bool is_box = problem_.op == Op::kWriteSlice && !problem_.backward;
      const Dims& shape = is_box ? problem_.parts[0] : operands.outputs[i].shape;
      bytes += check_shape(problem_, shape, Dims::kCapacity) / 8 * bits_of(problem_.element);
    }
    streams_ = problem_.stores == Stores::kAutomatic ? bytes >= kStreamingBytes
                                                     : problem_.stores == Stores::kStreaming;
    const TensorMut& y = operands.outputs[0];
    if (problem_.op == Op::kFill) return submit(copy({}, y));
    const TensorRef& x = operands.inputs[0];
    switch (problem_.op) {
      case Op::kConcat:
        return concat(operands);
      case Op::kFlip:
        return flip(x, y);
      case Op::kPad:
        return problem_.backward ? pad_backward(x, y)
                                 : submit(mapped(x, y, pad_map(), problem_.first));
      case Op::kPermute:
        return problem_.backward ? submit(copy(x, permuted(y))) : submit(copy(permuted(x), y));
      case Op::kRepeat:
        return submit(mapped(x, y, Map::kWrap, {}));
      case Op::kRoll:
        return roll(x, y);
      case Op::kTril:
      case Op::kTriu:
        return triangle(x, y);
      case Op::kWriteSlice:
        return write_slice(operands);
      default:
        return submit(copy(x, y));
    }
  }

 private:
  /// A linear move into `y`; a fill if `x` has no data. The strides and offsets that no element
  /// uses have not been checked, and are left out.
  Step copy(const TensorRef& x, const TensorMut& y) const {
    Step step;
    step.to = is_empty(y.shape) ? nullptr : static_cast<char*>(y.data);
    step.from = is_empty(x.shape) ? nullptr : static_cast<const char*>(x.data);
    step.to_half = step.from_half = 0;
    step.bits = bits_of(problem_.element);
    step.rank = y.shape.rank();
    step.sums = DType::kNone;
    step.limit = 0;
    step.value[0] = problem_.value.bits[0];
    step.value[1] = problem_.value.bits[1];
    offset_by(step.to, step.to_half, step.bits, y.offset);
    offset_by(step.from, step.from_half, step.bits, x.offset);
    for (int a = 0; a < step.rank; ++a) {
      step.axes[a] = linear_axis(y.shape[a], step.to != nullptr && y.shape[a] > 1 ? y.stride[a] : 0,
                                 step.from != nullptr && x.shape[a] > 1 ? x.stride[a] : 0);
    }
    return step;
  }

  /// A move through `map`, or if the problem adds, the sum that is its transpose.
  Step mapped(const TensorRef& x, const TensorMut& y, Map map, const Dims& shifts) const {
    Step step = copy(x, y);
    if (step.from == nullptr) return step;
    step.sums = summed_type(problem_);
    for (int a = 0; a < step.rank; ++a) {
      Axis& axis = step.axes[a];
      axis.map = map;
      axis.shift = shifts[a];
      (step.sums == DType::kNone ? axis.narrow : axis.wide) = x.shape[a];
    }
    return step;
  }

  void submit(Step step) const {
    if (step.to == nullptr) return;
    if (step.sums != DType::kNone && step.bits != 8 * size_of(step.sums)) {  // Complex numbers.
      for (int a = 0; a < step.rank; ++a) {
        step.axes[a].to *= 2;
        step.axes[a].from *= 2;
      }
      step.axes[step.rank++] = linear_axis(2, 1, 1);
      step.bits /= 2;
    }
    const bool on_cuda = stream_.backend == Backend::kCuda;
    simplify(step, on_cuda);
    if (on_cuda) return run_on_cuda(step, stream_.handle);
    run_on_cpu(step, {static_cast<cpu::Executor*>(stream_.handle), call_}, streams_);
  }

  static bool is_empty(const Dims& shape) {
    for (int a = 0; a < shape.rank(); ++a) {
      if (shape[a] == 0) return true;
    }
    return false;
  }

  /// The part of a view that has `shape` and begins at `starts`.
  template <class Void>
  static View<Void> box(View<Void> view, const Dims& starts, const Dims& shape) {
    view.shape = shape;
    if (is_empty(shape)) return view;
    for (int a = 0; a < shape.rank(); ++a) view.offset += starts[a] * view.stride[a];
    return view;
  }

  template <class Void>
  View<Void> permuted(const View<Void>& view) const {
    View<Void> result = view;
    result.shape = problem_.result;
    for (int a = 0; a < view.shape.rank(); ++a) {
      result.stride[a] = view.stride[static_cast<int>(problem_.first[a])];
    }
    return result;
  }

  /// A step for each array, so many narrow columns make as many passes.
  void concat(const Operands& operands) const {
    const int axis = static_cast<int>(problem_.number);
    Dims starts;
    for (int64_t i = 0; i < problem_.part_count; ++i) {
      const Dims& shape = problem_.parts[i];
      submit(problem_.backward ? copy(box(operands.inputs[0], starts, shape), operands.outputs[i])
                               : copy(operands.inputs[i], box(operands.outputs[0], starts, shape)));
      starts[axis] += shape[axis];
    }
  }

  void flip(const TensorRef& x, const TensorMut& y) const {
    Step step = copy(x, y);
    for (int a = 0; a < step.rank; ++a) {
      if (problem_.first[a] == 0) continue;
      Axis& axis = step.axes[a];
      offset_by(step.from, step.from_half, step.bits, (axis.count - 1) * axis.from);
      axis.from = -axis.from;
    }
    submit(step);
  }

  void roll(const TensorRef& x, const TensorMut& y) const {
    if (is_empty(x.shape)) return;
    Dims shifts;
    for (int a = 0; a < x.shape.rank(); ++a) {
      const int64_t shift = problem_.first[a] % x.shape[a];
      shifts[a] = modulo(problem_.backward ? -shift : shift, x.shape[a]);
    }
    submit(mapped(x, y, Map::kWrap, shifts));
  }

  void triangle(const TensorRef& x, const TensorMut& y) const {
    Step step = copy(x, y);
    const int sign = problem_.op == Op::kTril ? 1 : -1;
    step.axes[step.rank - 1].slope = sign;
    step.axes[step.rank - 2].slope = -sign;
    step.limit = sign * std::clamp(problem_.number, -kMostElements, kMostElements);
    submit(step);
  }

  void write_slice(const Operands& operands) const {
    const TensorRef& x = operands.inputs[0];
    const TensorMut written = box(operands.outputs[0], problem_.first, problem_.parts[0]);
    if (!problem_.backward) return submit(copy(x, written));
    submit(copy(x, operands.outputs[0]));
    submit(copy({}, written));
    submit(copy(box(x, problem_.first, problem_.parts[0]), operands.outputs[1]));
  }

  Map pad_map() const {
    constexpr Map kMaps[] = {Map::kWindow, Map::kReflect, Map::kEdge, Map::kWrap, Map::kSymmetric};
    return kMaps[static_cast<int>(problem_.mode)];
  }

  /// Most of a large `dx` was copied to one place only, so that part is a move. Only the slabs
  /// around it are sums.
  void pad_backward(const TensorRef& dy, const TensorMut& dx) const {
    const Map map = pad_map();
    Dims starts;
    Dims inner = dx.shape;
    const int64_t count = check_shape(problem_, inner, Dims::kCapacity);
    for (int a = 0; a < inner.rank() && map != Map::kWindow; ++a) {
      const auto copied = [&](int64_t width) {
        if (map == Map::kEdge) return std::min<int64_t>(width, 1);
        return map == Map::kReflect && width > 0 ? width + 1 : width;
      };
      starts[a] = copied(map == Map::kWrap ? problem_.second[a] : problem_.first[a]);
      inner[a] -= starts[a] + copied(map == Map::kWrap ? problem_.first[a] : problem_.second[a]);
      if (inner[a] <= 0 || count < kLeastPeeled) return submit(mapped(dy, dx, map, problem_.first));
    }
    submit(copy(box(box(dy, problem_.first, dx.shape), starts, inner), box(dx, starts, inner)));
    if (map == Map::kWindow) return;
    const auto slab = [](Step step, int a, int64_t first, int64_t length) {
      step.axes[a].first = first;
      step.axes[a].count = length;
      offset_by(step.to, step.to_half, step.bits, first * step.axes[a].to);
      return step;
    };
    Step rest = mapped(dy, dx, map, problem_.first);
    for (int a = 0; a < inner.rank(); ++a) {
      const int64_t end = starts[a] + inner[a];
      if (starts[a] > 0) submit(slab(rest, a, 0, starts[a]));
      if (end < dx.shape[a]) submit(slab(rest, a, end, dx.shape[a] - end));
      rest = slab(rest, a, starts[a], inner[a]);
    }
  }

  const Problem& problem_;
  const Stream& stream_;
  const RanvierCall* call_;
  bool streams_ = false;
};

}  // namespace ranvier::layout::detail

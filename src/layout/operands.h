// The checks of a run's views: their types, shapes, bounds and overlap.
#pragma once

#include "layout/validate.h"

namespace ranvier::layout::detail {

/// The first and last index in its buffer that a view reaches. `last < first` if it is empty.
struct Reach {
  __int128 first, last;
};

template <class Void>
Reach reach_of(const View<Void>& view) {
  Reach reach{view.offset, view.offset};
  for (int a = 0; a < view.shape.rank(); ++a) {
    if (view.shape[a] == 0) return {0, -1};
    const __int128 span = static_cast<__int128>(view.shape[a] - 1) * view.stride[a];
    (span < 0 ? reach.first : reach.last) += span;
  }
  return reach;
}

/// `role` and `index` name the view, as in "input 0".
inline void check_view(const Problem& problem, const TensorRef& view, const Dims& shape,
                       Backend backend, const char* role, int64_t index) {
  if (view.element != problem.element) {
    refuse<Unsupported>(problem, {"the element type of ", role, index, " is ", view.element,
                                  ", but the descriptor's is ", problem.element, "."});
  }
  if (view.shape != shape || view.stride.rank() != shape.rank()) {
    refuse(problem, {role, index, " has the shape ", view.shape, " and the strides ", view.stride,
                     "; the descriptor needs the shape ", shape, ", with a stride for each axis."});
  }
  const Reach reach = reach_of(view);
  if (reach.last < reach.first) return;
  if (reach.first < 0) {
    refuse(problem, {role, index, " reaches before its buffer, with the strides ", view.stride,
                     " from the offset ", view.offset, ". The offset is that of element 0."});
  }
  const int64_t got = view.data == nullptr ? 0 : view.size;
  if (reach.last >= got) {
    const int64_t needed =
        reach.last < INT64_MAX ? static_cast<int64_t>(reach.last + 1) : INT64_MAX;
    throw BufferTooSmall(
        message(problem, {role, index, " needs a buffer of ", needed, " elements, but has ", got,
                          "; its shape is ", shape, ", with the strides ", view.stride, "."}),
        needed, got);
  }
  if (reach.last >= kMostElements) {
    refuse<Unsupported>(problem, {role, index, " reaches beyond the limit of 2^56 elements."});
  }
  const int bytes = (bits_of(view.element) + 7) / 8;
  if (backend == Backend::kCuda && reinterpret_cast<uintptr_t>(view.data) % bytes != 0) {
    refuse<Unsupported>(problem,
                        {"on a GPU, ", role, index, " must be aligned to ", bytes, " bytes."});
  }
}

/// Whether each axis steps over all the axes of no greater stride, which keeps the elements apart.
inline bool is_spread_out(const TensorMut& view) {
  if (const Reach reach = reach_of(view); reach.last < reach.first) return true;
  for (int a = 0; a < view.shape.rank(); ++a) {
    if (view.shape[a] == 1) continue;
    int64_t span = 0;
    for (int b = 0; b < view.shape.rank(); ++b) {
      if (b == a || view.shape[b] == 1 || magnitude(view.stride[b]) > magnitude(view.stride[a]))
        continue;
      span += (view.shape[b] - 1) * magnitude(view.stride[b]);
    }
    if (magnitude(view.stride[a]) <= span) return false;
  }
  return true;
}

/// The indices that a view reaches modulo `period`: its axes that step by whole periods drop out.
inline Reach reach_within(TensorRef view, int64_t period) {
  for (int a = 0; a < view.shape.rank(); ++a) {
    if (view.stride[a] % period == 0) view.stride[a] = 0;
  }
  return reach_of(view);
}

/// Whether two views keep to different parts of each period of some stride, as do the columns of a
/// matrix, or any two boxes of one array that do not meet. b's buffer begins `gap` elements after
/// a's.
inline bool are_interleaved(const TensorRef& a, const TensorRef& b, __int128 gap) {
  for (const TensorRef* view : {&a, &b}) {
    for (int axis = 0; axis < view->shape.rank(); ++axis) {
      if (view->shape[axis] == 1 || view->stride[axis] == 0) continue;
      const int64_t period = magnitude(view->stride[axis]);
      const Reach x = reach_within(a, period);
      const Reach y = reach_within(b, period);
      const __int128 start = ((gap + y.first - x.first) % period + period) % period;
      if (x.last - x.first < start && start + (y.last - y.first) < period) return true;
    }
  }
  return false;
}

/// False only if the views share no element. Deciding that for any strides is NP-hard, so it is
/// true wherever their spans of memory meet, unless they are interleaved.
template <class Void>
bool may_overlap(const TensorMut& a, const View<Void>& b) {
  const int bits = bits_of(a.element);
  const __int128 gap = (static_cast<__int128>(reinterpret_cast<uintptr_t>(b.data)) -
                        static_cast<__int128>(reinterpret_cast<uintptr_t>(a.data))) *
                       8;
  const auto meet = [&](const Reach& x, const Reach& y) {
    return x.first <= x.last && y.first <= y.last && x.first * bits < gap + (y.last + 1) * bits &&
           gap + y.first * bits < (x.last + 1) * bits;
  };
  if (!meet({0, a.size}, {0, b.size}) || !meet(reach_of(a), reach_of(b))) return false;
  // To write 4 bits is to write their whole byte.
  return bits < 8 || gap % bits != 0 || !are_interleaved(a, b, gap / bits);
}

inline bool is_row_major(const TensorMut& view) {
  const Dims wanted = row_major(view.shape);
  bool matches = true;
  for (int a = 0; a < view.shape.rank(); ++a) {
    if (view.shape[a] == 0) return true;
    matches &= view.shape[a] == 1 || view.stride[a] == wanted[a];
  }
  return matches;
}

/// The shape of a forward input, and so of the backward output that is its gradient.
inline const Dims& operand_shape(const Problem& problem, int64_t index) {
  if (problem.op == Op::kConcat) return problem.parts[index];
  const bool is_source = problem.op == Op::kWriteSlice && (!problem.backward || index == 1);
  return is_source ? problem.parts[0] : problem.shape;
}

inline void check_operands(const Problem& problem, const Operands& operands, Backend backend) {
  int64_t count = problem.op == Op::kConcat ? problem.part_count : problem.op != Op::kFill;
  if (problem.op == Op::kWriteSlice && problem.backward) count = 2;
  const auto inputs = static_cast<int64_t>(operands.input_count);
  const auto outputs = static_cast<int64_t>(operands.output_count);
  if (inputs != (problem.backward ? 1 : count) || outputs != (problem.backward ? count : 1)) {
    refuse(problem, {"got ", inputs, " inputs and ", outputs, " outputs, where the descriptor has ",
                     count, " arrays."});
  }
  for (int64_t i = 0; i < inputs; ++i) {
    const Dims& shape = problem.backward ? problem.result : operand_shape(problem, i);
    check_view(problem, operands.inputs[i], shape, backend, "input ", i);
  }
  for (int64_t i = 0; i < outputs; ++i) {
    const TensorMut& output = operands.outputs[i];
    const bool fills_any_shape =
        problem.op == Op::kFill && check_shape(problem, output.shape, kMaxRank) == problem.shape[0];
    const Dims& shape = problem.backward ? operand_shape(problem, i) : problem.result;
    check_view(problem, output, fills_any_shape ? output.shape : shape, backend, "output ", i);
    if (problem.op == Op::kContiguize && !is_row_major(output)) {
      refuse(problem,
             {"the destination has the strides ", output.stride, "; it must be row-major."});
    }
    if (!is_spread_out(output)) {
      refuse<Overlap>(problem,
                      {"output ", i, " overlaps itself, with the shape ", output.shape,
                       " and the strides ", output.stride, ". Only inputs may broadcast."});
    }
    for (int64_t j = 0; j < inputs + i; ++j) {
      if (j < inputs ? may_overlap(output, operands.inputs[j])
                     : may_overlap(output, operands.outputs[j - inputs])) {
        refuse<Overlap>(problem,
                        {"output ", i, j < inputs ? " overlaps input " : " overlaps output ",
                         j < inputs ? j : j - inputs, ". Give it memory of its own."});
      }
    }
  }
}

}  // namespace ranvier::layout::detail

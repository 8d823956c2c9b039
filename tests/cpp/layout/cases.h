// Random layout problems. Each says where every output element comes from, by the manual's
// formulas. Forward, that gives the expected bits; backward, its transpose does, which is the
// adjoint identity for every pair of unit vectors at once.
#pragma once

#include <cmath>

#include "layout/arrays.h"

namespace ranvier::testing {

using namespace layout;

struct Case {
  using Arrays = std::vector<Array>;

  Op op;
  Element element;
  PadMode mode = PadMode::kConstant;
  Dims shape, first, second, result;
  int64_t number = 0;
  Scalar value;
  std::vector<Dims> inputs;

  /// Moves `index` from the result to an input, and returns which; or -1 for the value.
  int source_of(Dims& index) const {
    const int rank = index.rank();
    const Dims at = index;
    if (op == Op::kFill) return -1;
    if (op == Op::kTril) return at[rank - 1] <= at[rank - 2] + number ? 0 : -1;
    if (op == Op::kTriu) return at[rank - 1] >= at[rank - 2] + number ? 0 : -1;
    for (int i = 0, axis = static_cast<int>(number); op == Op::kConcat; ++i) {
      if (index[axis] < inputs[i][axis]) return i;
      index[axis] -= inputs[i][axis];
    }
    for (int a = 0; a < rank; ++a) {
      const int64_t n = shape[a];
      int64_t& i = index[a];
      if (op == Op::kFlip && first[a] != 0) i = n - 1 - i;
      if (op == Op::kPermute) index[static_cast<int>(first[a])] = at[a];
      if (op == Op::kRepeat) i %= n;
      if (op == Op::kRoll) i = ((i - first[a]) % n + n) % n;
      if (op == Op::kWriteSlice || op == Op::kPad) i -= first[a];
      if (op == Op::kWriteSlice && (i < 0 || at[a] >= second[a])) return index = at, 0;
      while (op == Op::kPad && (i < 0 || i >= n)) {
        if (mode == PadMode::kConstant) return -1;
        if (mode == PadMode::kReplicate || n == 1)
          i = i < 0 ? 0 : n - 1;
        else if (mode == PadMode::kCircular)
          i += i < 0 ? n : -n;
        else if (mode == PadMode::kReflect)
          i = i < 0 ? -i : 2 * n - 2 - i;
        else
          i = i < 0 ? -1 - i : 2 * n - 1 - i;
      }
    }
    return op == Op::kWriteSlice ? 1 : 0;
  }

  bool adds() const { return op == Op::kRepeat || (op == Op::kPad && mode != PadMode::kConstant); }

  Case(Draws& draws, Op kind, int64_t budget) : op(kind) {
    element = static_cast<Element>(draws.between(0, static_cast<int>(Element::kUInt4)));
    const int least_rank = op == Op::kTril || op == Op::kTriu ? 2 : 1;
    const auto rank = static_cast<int>(draws.between(least_rank, draws.one_in(4) ? 8 : 3));
    shape = first = second = draws.permutation(op == Op::kFill ? 1 : rank);
    const bool is_square = draws.one_in(2);
    const auto side = static_cast<int64_t>(1.5 * std::sqrt(static_cast<double>(budget)));
    for (int i = 0; i < shape.rank(); ++i) {
      const bool is_last = i == shape.rank() - 1;
      int64_t most = is_last || draws.one_in(8) ? budget : draws.one_in(2) || rank > 3 ? 4 : 80;
      most =
          std::max<int64_t>(1, std::min(is_square && i >= shape.rank() - 2 ? side : most, budget));
      int64_t& extent = shape[static_cast<int>(first[i])];
      extent = draws.one_in(60) ? 0 : draws.between(1, most);
      if (extent > 16 && draws.one_in(3)) extent &= -16;
      budget /= std::max<int64_t>(extent, 1);
    }
    result = shape;
    inputs = {shape};
    mode = static_cast<PadMode>(draws.between(0, 4));
    if (op == Op::kFill || op == Op::kPad) {
      value = Scalar::from_bits(element, draws.bits());
      value.bits[1] = draws.bits();
    }
    if (op == Op::kTril || op == Op::kTriu) {
      number = draws.between(-shape[rank - 2] - 1, shape[rank - 1] + 1);
    }
    if (op == Op::kConcat) {
      const int axis = static_cast<int>(number = draws.between(0, rank - 1));
      for (int64_t more = draws.between(0, 3); more > 0; --more) {
        inputs.push_back(shape);
        result[axis] += inputs.back()[axis] = draws.between(0, shape[axis] + 1);
      }
    }
    if (op == Op::kWriteSlice) inputs.push_back(shape);
    int64_t growth = 64;
    for (int a = shape.rank() - 1; a >= 0; --a) draw_axis(draws, a, growth);
  }

  void draw_axis(Draws& draws, int a, int64_t& growth) {
    const int64_t n = shape[a];
    const bool is_plain = draws.one_in(3) || growth < 2;
    const bool grows_much = n < 8 && growth > 32 && draws.one_in(3);
    if (op == Op::kFlip) first[a] = draws.one_in(2);
    if (op == Op::kPermute) result[a] = shape[static_cast<int>(first[a])];
    if (op == Op::kRoll) first[a] = is_plain ? 0 : draws.between(-3 * n - 1, 3 * n + 1);
    if (op == Op::kRepeat) {
      result[a] *= first[a] = is_plain ? 1 : draws.between(1, grows_much ? 40 : 3);
    }
    if (op == Op::kPad) {
      const bool is_stuck = is_plain || (n == 0 && mode != PadMode::kConstant);
      const int64_t most = is_stuck ? 0 : grows_much ? 16 * n : draws.one_in(4) ? n + 2 : 3;
      result[a] += (first[a] = draws.between(0, most)) + (second[a] = draws.between(0, most));
    }
    if (op == Op::kWriteSlice) {
      first[a] = is_plain ? 0 : draws.between(0, n / 2);
      second[a] = is_plain ? n : draws.between(std::max(first[a], n / 2), n);
      inputs[1][a] = second[a] - first[a];
    }
    if (n > 0) growth = growth * n / std::max(result[a], n) / (result[a] > 2 * n ? 2 : 1);
  }

  /// Runs the public plan: forward from `xs` to `y`, or backward from `y` to `xs`.
  void run(const Stream& stream, Preference preference, bool backward, Arrays& xs, Array& y) const {
    const auto go = [&]<class Plan, class Args = typename Plan::Args>(
                        TypeTag<Plan>, const typename Plan::Descriptor& descriptor,
                        const Args& args) {
      Plan::select(stream, descriptor, preference).run(stream, args);
    };
    const auto unary = [&]<class Forward, class Backward>(
                           TypeTag<Forward> forward, TypeTag<Backward> back,
                           const typename Forward::Descriptor& descriptor) {
      backward ? go(back, descriptor, {y.view(), xs[0].view()})
               : go(forward, descriptor, {xs[0].view(), y.view()});
    };
    const int axis = static_cast<int>(number);
    std::vector<TensorMut> views;
    std::vector<Range> ranges;
    views.reserve(xs.size());
    ranges.reserve(shape.rank());
    for (Array& x : xs) views.push_back(x.view());
    for (int a = 0; a < shape.rank(); ++a) ranges.push_back({first[a], second[a]});
    switch (op) {
      case Op::kConcat:
        if (xs.size() == 2 && backward)
          return go(kTag<ConcatBackwardPlan>, {result, axis, shape[axis], element},
                    {y.view(), views[0], views[1]});
        if (xs.size() == 2)
          return go(kTag<ConcatPlan>, {inputs[0], inputs[1], axis, element},
                    {views[0], views[1], y.view()});
        if (backward)
          return go(kTag<ConcatManyBackwardPlan>, {inputs, axis, element}, {y.view(), views});
        return go(kTag<ConcatManyPlan>, {inputs, axis, element},
                  {{views.begin(), views.end()}, y.view()});
      case Op::kContiguize:
        return go(kTag<ContiguizePlan>, {shape, xs[0].stride, xs[0].offset, element},
                  {{views[0].data, element, views[0].size, {views[0].size}}, y.view()});
      case Op::kFill:
        return go(kTag<FillPlan>, {shape[0], value, element}, {y.view()});
      case Op::kFlip:
        return unary(kTag<FlipPlan>, kTag<FlipBackwardPlan>, {shape, first, element});
      case Op::kPad:
        if (backward)
          return go(kTag<PadBackwardPlan>, {mode, shape, first, second, element},
                    {y.view(), views[0]});
        return go(kTag<PadPlan>, {mode, shape, first, second, value, element},
                  {views[0], y.view()});
      case Op::kPermute:
        return unary(kTag<PermutePlan>, kTag<PermuteBackwardPlan>, {shape, first, element});
      case Op::kRepeat:
        return unary(kTag<RepeatPlan>, kTag<RepeatBackwardPlan>, {shape, first, element});
      case Op::kRoll:
        return unary(kTag<RollPlan>, kTag<RollBackwardPlan>, {shape, first, element});
      case Op::kTril:
        return unary(kTag<TrilPlan>, kTag<TrilBackwardPlan>, {shape, number, element});
      case Op::kTriu:
        return unary(kTag<TriuPlan>, kTag<TriuBackwardPlan>, {shape, number, element});
      case Op::kWriteSlice:
        if (backward)
          return go(kTag<WriteSliceBackwardPlan>, {shape, inputs[1], ranges, element},
                    {y.view(), views[0], views[1]});
        return go(kTag<WriteSlicePlan>, {shape, inputs[1], ranges, element}, {y.view(), views[1]});
    }
  }

  template <class T>
  static constexpr TypeTag<T> kTag{};
};

}  // namespace ranvier::testing

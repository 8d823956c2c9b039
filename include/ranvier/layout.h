// Shape and layout operations on strided views, forward and backward, for the CPU and CUDA. C++17.
//
//   const auto plan = RollPlan::select(Stream::cpu(), {{2, 3}, {0, 1}, Element::kFloat32});
//   plan.run(Stream::cpu(), {{x, 6, {2, 3}}, {y, 6, {2, 3}}});
//
// layout/plan.h has the members of every plan, and layout/args.h their arguments. A backward plan
// overwrites its outputs.
#pragma once

#include "ranvier/layout/args.h"
#include "ranvier/layout/plan.h"

namespace ranvier::layout {

/// Joins any number of arrays, which agree on every axis but `concat_dim`.
struct ConcatManyDescriptor {
  std::vector<Dims> shapes;
  int concat_dim = 0;
  Element element = Element::kNone;

  Dims output_shape() const { return describe().select(); }
  detail::Description describe() const {
    detail::Description description(Op::kConcat, element, {}, {}, {}, concat_dim);
    description.parts = shapes;
    return description;
  }
};
using ConcatManyBackwardDescriptor = ConcatManyDescriptor;
using ConcatManyPlan = detail::Plan<ConcatManyDescriptor, ConcatManyArgs>;
using ConcatManyBackwardPlan = detail::Plan<ConcatManyDescriptor, ConcatManyBackwardArgs, true>;

/// The same for two.
struct ConcatDescriptor {
  Dims a_shape, b_shape;
  int concat_dim = 0;
  Element element = Element::kNone;

  Dims output_shape() const { return describe().select(); }
  detail::Description describe() const {
    return ConcatManyDescriptor{{a_shape, b_shape}, concat_dim, element}.describe();
  }
};
using ConcatPlan = detail::Plan<ConcatDescriptor, ConcatArgs>;

/// Splits `dy` before index `split_offset` of the axis `concat_dim`.
struct ConcatBackwardDescriptor {
  Dims output_shape;
  int concat_dim = 0;
  int64_t split_offset = 0;
  Element element = Element::kNone;

  detail::Description describe() const {
    ConcatDescriptor forward{output_shape, output_shape, concat_dim, element};
    if (concat_dim >= 0 && concat_dim < output_shape.rank() && concat_dim < kMaxRank) {
      if (split_offset < 0 || split_offset > output_shape[concat_dim]) {
        throw InvalidProblem("Concat: split_offset is " + std::to_string(split_offset) +
                             "; expected 0 to " + std::to_string(output_shape[concat_dim]) + ".");
      }
      forward.a_shape[concat_dim] = split_offset;
      forward.b_shape[concat_dim] -= split_offset;
    }
    return forward.describe();
  }
};
using ConcatBackwardPlan = detail::Plan<ConcatBackwardDescriptor, ConcatBackwardArgs, true>;

/// dest[i] = source[source_offset + i . source_strides]
struct ContiguizeDescriptor {
  Dims shape, source_strides;
  int64_t source_offset = 0;
  Element element = Element::kNone;

  detail::Description describe() const {
    return {Op::kContiguize, element, shape, source_strides, {}, source_offset};
  }
};
using ContiguizePlan = detail::Plan<ContiguizeDescriptor, ContiguizeArgs>;

/// A value of another type than `element` is converted: rounded to a float, or refused unless an
/// integer holds it exactly.
struct FillDescriptor {
  int64_t numel = 0;
  Scalar value;
  Element element = Element::kNone;

  detail::Description describe() const {
    detail::Description description(Op::kFill, element, {numel});
    description.fields.value = value;
    return description;
  }
};
using FillPlan = detail::Plan<FillDescriptor, FillArgs>;

/// Reverses each axis whose flag is true.
struct FlipDescriptor {
  Dims shape, flip_axes;
  Element element = Element::kNone;

  detail::Description describe() const { return {Op::kFlip, element, shape, flip_axes}; }
};
using FlipBackwardDescriptor = FlipDescriptor;
using FlipPlan = detail::Plan<FlipDescriptor, FlipArgs>;
using FlipBackwardPlan = detail::Plan<FlipDescriptor, FlipBackwardArgs, true>;

/// `value` is for the constant mode, and is converted as in FillDescriptor.
struct PadDescriptor {
  PadMode mode = PadMode::kConstant;
  Dims input_shape, pad_low, pad_high;
  Scalar value;
  Element element = Element::kNone;

  Dims output_shape() const { return describe().select(); }
  detail::Description describe() const {
    detail::Description description(Op::kPad, element, input_shape, pad_low, pad_high);
    description.fields.mode = mode;
    description.fields.value = value;
    return description;
  }
};
using PadPlan = detail::Plan<PadDescriptor, PadArgs>;

/// Each element of `dx` is the sum of `dy` over the places that it was copied to.
struct PadBackwardDescriptor {
  PadMode mode = PadMode::kConstant;
  Dims input_shape, pad_low, pad_high;
  Element element = Element::kNone;

  detail::Description describe() const {
    return PadDescriptor{mode, input_shape, pad_low, pad_high, {}, element}.describe();
  }
};
using PadBackwardPlan = detail::Plan<PadBackwardDescriptor, PadBackwardArgs, true>;

/// Axis d of the output is axis `dims[d]` of the input.
struct PermuteDescriptor {
  Dims input_shape, dims;
  Element element = Element::kNone;

  Dims output_shape() const { return describe().select(); }
  detail::Description describe() const { return {Op::kPermute, element, input_shape, dims}; }
};
using PermuteBackwardDescriptor = PermuteDescriptor;
using PermutePlan = detail::Plan<PermuteDescriptor, PermuteArgs>;
using PermuteBackwardPlan = detail::Plan<PermuteDescriptor, PermuteBackwardArgs, true>;

/// y[i] = x[i mod input_shape], which is NumPy's `tile`. Backward, the tiles are summed.
struct RepeatDescriptor {
  Dims input_shape, repeats;
  Element element = Element::kNone;

  Dims output_shape() const { return describe().select(); }
  detail::Description describe() const { return {Op::kRepeat, element, input_shape, repeats}; }
};
using RepeatBackwardDescriptor = RepeatDescriptor;
using RepeatPlan = detail::Plan<RepeatDescriptor, RepeatArgs>;
using RepeatBackwardPlan = detail::Plan<RepeatDescriptor, RepeatBackwardArgs, true>;

/// y[i] = x[(i - shifts) mod shape]
struct RollDescriptor {
  Dims shape, shifts;
  Element element = Element::kNone;

  detail::Description describe() const { return {Op::kRoll, element, shape, shifts}; }
};
using RollBackwardDescriptor = RollDescriptor;
using RollPlan = detail::Plan<RollDescriptor, RollArgs>;
using RollBackwardPlan = detail::Plan<RollDescriptor, RollBackwardArgs, true>;

/// On the last two axes, keeps j <= i + diagonal and zeroes the rest.
struct TrilDescriptor {
  Dims shape;
  int64_t diagonal = 0;
  Element element = Element::kNone;

  detail::Description describe() const { return {Op::kTril, element, shape, {}, {}, diagonal}; }
};
using TrilBackwardDescriptor = TrilDescriptor;
using TrilPlan = detail::Plan<TrilDescriptor, TrilArgs>;
using TrilBackwardPlan = detail::Plan<TrilDescriptor, TrilBackwardArgs, true>;

/// The same for j >= i + diagonal.
struct TriuDescriptor {
  Dims shape;
  int64_t diagonal = 0;
  Element element = Element::kNone;

  detail::Description describe() const { return {Op::kTriu, element, shape, {}, {}, diagonal}; }
};
using TriuBackwardDescriptor = TriuDescriptor;
using TriuPlan = detail::Plan<TriuDescriptor, TriuArgs>;
using TriuBackwardPlan = detail::Plan<TriuDescriptor, TriuBackwardArgs, true>;

struct Range {
  int64_t start = 0, end = 0;
};

/// Overwrites a box of the destination in place. Each range is as long as the source's axis.
struct WriteSliceDescriptor {
  Dims dest_shape, source_shape;
  std::vector<Range> ranges;
  Element element = Element::kNone;

  detail::Description describe() const {
    std::vector<int64_t> starts, ends;
    for (const Range& range : ranges) {
      starts.push_back(range.start);
      ends.push_back(range.end);
    }
    detail::Description description(Op::kWriteSlice, element, dest_shape,
                                    Dims(starts.data(), starts.size()),
                                    Dims(ends.data(), ends.size()));
    description.parts.push_back(source_shape);
    return description;
  }
};
using WriteSliceBackwardDescriptor = WriteSliceDescriptor;
using WriteSlicePlan = detail::Plan<WriteSliceDescriptor, WriteSliceArgs>;
using WriteSliceBackwardPlan = detail::Plan<WriteSliceDescriptor, WriteSliceBackwardArgs, true>;

}  // namespace ranvier::layout

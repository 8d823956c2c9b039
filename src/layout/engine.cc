#include "layout/engine.h"

#include <cstdio>

#include "layout/operands.h"
#include "layout/steps.h"
#include "layout/validate.h"

namespace ranvier::layout::detail {
namespace {

/// Converts the value to the element type, and repeats it to fill its 16 bytes.
void settle_value(Problem& problem) {
  const std::optional<Scalar> value = converted(problem.value, problem.element);
  if (!value) {
    refuse(problem, {"the value, of type ", problem.value.element, ", does not fit ",
                     problem.element, ". Give one of that type, by Scalar::from_bits if need be."});
  }
  problem.value = *value;
  problem.value.element = problem.element;
  uint64_t* words = problem.value.bits;
  const int bits = bits_of(problem.element);
  if (bits < 64) words[0] &= (uint64_t{1} << bits) - 1;
  for (int filled = bits; filled < 64; filled *= 2) words[0] |= words[0] << filled;
  if (bits < 128) words[1] = words[0];
}

template <class Body>
bool guarded(Failure& failure, const Body& body) noexcept {
  const auto keep = [&](Failure::Kind kind, const std::exception& error) {
    failure.kind = kind;
    std::snprintf(failure.message, sizeof(failure.message), "%s", error.what());
    return false;
  };
  try {
    body();
    return true;
  } catch (const Overlap& error) {
    return keep(Failure::kOverlap, error);
  } catch (const InvalidProblem& error) {
    return keep(Failure::kInvalidProblem, error);
  } catch (const Unsupported& error) {
    return keep(Failure::kUnsupported, error);
  } catch (const BufferTooSmall& error) {
    failure.needed = error.needed;
    failure.got = error.got;
    return keep(Failure::kBufferTooSmall, error);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    failure.other_kind = ours != nullptr ? ours->kind() : "Internal";
    return keep(Failure::kOther, error);
  }
}

bool select_guarded(Problem* problem, const Stream* stream, Failure* failure) {
  return guarded(*failure, [&] {
    validate(*problem);
    if (stream->backend == Backend::kCuda) load_cuda_kernels(*problem, stream->handle);
  });
}

bool run_guarded(const Problem* problem, const Operands* operands, const Stream* stream,
                 const RanvierCall* call, bool launches, Failure* failure) {
  return guarded(*failure, [&] {
    if (problem->is_valid) return run(*problem, *operands, *stream, call, launches);
    Problem valid = *problem;
    validate(valid);
    run(valid, *operands, *stream, call, launches);
  });
}

}  // namespace

const Engine kEngine{select_guarded, run_guarded};

void validate(Problem& problem, int max_rank) {
  if (problem.element > DType::kUInt4) {
    refuse<Unsupported>(problem, {"the descriptor's element type is not set."});
  }
  check_shape(problem, problem.shape, max_rank);
  problem.result = problem.shape;
  const Op op = problem.op;
  if (op == Op::kConcat) check_concat(problem, max_rank);
  if (op == Op::kContiguize) check_list(problem, problem.first, "source_strides");
  if (op == Op::kFlip) check_list(problem, problem.first, "flip_axes");
  if (op == Op::kPad) check_pad(problem);
  if (op == Op::kPermute) check_permute(problem);
  if (op == Op::kRoll) check_list(problem, problem.first, "shifts");
  if (op == Op::kWriteSlice) check_write_slice(problem);
  if (op == Op::kRepeat) {
    check_list(problem, problem.first, "repeats", 1);
    for (int a = 0; a < problem.shape.rank(); ++a) {
      problem.result[a] = grown(problem.shape[a], problem.first[a], 0);
    }
  }
  for (int a = 0; op == Op::kFlip && a < problem.shape.rank(); ++a) {
    if (problem.first[a] == 0 || problem.first[a] == 1) continue;
    refuse(problem, {"flip_axes is ", problem.first, "; expected true or false for each axis."});
  }
  if ((op == Op::kTril || op == Op::kTriu) && problem.shape.rank() < 2) {
    refuse(problem, {"the shape is ", problem.shape, "; expected at least two axes."});
  }
  check_shape(problem, problem.result, max_rank);
  settle_value(problem);
  problem.accumulator = accumulator_of(problem);
  problem.is_valid = true;
}

DType summed_type(const Problem& problem) {
  const DType element = problem.element;
  if (problem.accumulator == DType::kNone) return DType::kNone;
  if (element == DType::kComplex64) return DType::kFloat32;
  if (element == DType::kComplex128) return DType::kFloat64;
  const bool is_signed = element >= DType::kInt8 && element <= DType::kInt64;
  return static_cast<DType>(static_cast<int>(element) + (is_signed ? 4 : 0));
}

void run(const Problem& problem, const Operands& operands, const Stream& stream,
         const RanvierCall* call, bool launches) {
  Operands given = operands;
  TensorRef source;
  if (problem.op == Op::kContiguize && operands.input_count == 1) {
    source = operands.inputs[0];
    source.shape = problem.shape;
    source.stride = problem.first;
    if (__builtin_add_overflow(source.offset, problem.number, &source.offset)) {
      refuse(problem, {"source_offset and the view's offset lie outside any buffer."});
    }
    given.inputs = &source;
  }
  check_operands(problem, given, stream.backend);
  if (launches) Steps(problem, stream, call).run(given);
}

}  // namespace ranvier::layout::detail

// The class behind every layout plan. It holds no kernel: it calls those of the engine.
#pragma once

#include "ranvier/layout/problem.h"

#ifdef RANVIER_LOADED_KERNEL
#include "ranvier/kernel/parallel.h"

/// A kernel is not linked to the engine, so whoever loads it sets this.
extern "C" {
// NOLINTNEXTLINE(misc-definitions-in-headers): weak.
__attribute__((weak, visibility("default")))
const ranvier::layout::detail::Engine* ranvier_layout_engine_1 = nullptr;
}
#endif

namespace ranvier::layout {

/// Which kernel a plan runs.
struct Sku {
  Op op;
  bool backward;
  Element element;
  Backend backend;
};

struct PrecisionGuarantee {
  /// Whether the plan only moves bits. Otherwise it adds in `accumulator`, and rounds once.
  bool bit_exact;
  Element accumulator;
  /// The same views give the same bits at each run on one backend, whatever the thread count.
  bool deterministic;
};

/// Scratch memory, which no plan needs at present.
struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

namespace detail {

#ifdef RANVIER_LOADED_KERNEL
inline const Engine* engine() { return ranvier_layout_engine_1; }
inline const RanvierCall* current_call() { return kernel::detail::current_call; }
#else
inline const Engine* engine() { return &kEngine; }
inline const RanvierCall* current_call() { return nullptr; }
#endif

inline const Engine& loaded_engine() {
  if (engine() != nullptr) return *engine();
  throw Unsupported("layout: the engine is not there yet. Call this from within the kernel.");
}

[[noreturn]] inline void rethrow(const Failure& failure) {
  if (failure.kind == Failure::kInvalidProblem) throw InvalidProblem(failure.message);
  if (failure.kind == Failure::kOverlap) throw Overlap(failure.message);
  if (failure.kind == Failure::kUnsupported) throw Unsupported(failure.message);
  if (failure.kind == Failure::kOther) throw Error(failure.other_kind, failure.message);
  throw BufferTooSmall(failure.message, failure.needed, failure.got);
}

/// A problem, and the owner of its parts.
struct Description {
  Problem fields;
  std::vector<Dims> parts;

  Description(Op op, Element element, const Dims& shape, const Dims& first = {},
              const Dims& second = {}, int64_t number = 0) {
    fields.op = op;
    fields.element = element;
    fields.shape = shape;
    fields.first = first;
    fields.second = second;
    fields.number = number;
  }

  Problem problem() const {
    Problem whole = fields;
    whole.parts = parts.data();
    whole.part_count = static_cast<int64_t>(parts.size());
    return whole;
  }

  /// Validates it, and returns the shape of the forward result.
  Dims select(const Stream& stream = {}) {
    Failure failure;
    fields = problem();
    if (!loaded_engine().select(&fields, &stream, &failure)) rethrow(failure);
    return fields.result;
  }
};

/// An operation that has been validated. It is immutable, so threads may share it.
///
/// A Descriptor has `describe()`. Args have `visit(f)`, which calls f with the Operands.
template <class DescriptorType, class ArgsType, bool kBackward = false>
class Plan {
 public:
  using Descriptor = DescriptorType;
  using Args = ArgsType;

  /// Throws InvalidProblem or Unsupported. For a CUDA stream, it also compiles the kernels or finds
  /// them in the disk cache, and loads them on that stream's device.
  static Plan select(const Stream& stream, const Descriptor& descriptor,
                     const Preference& preference = {}) {
    Plan plan(descriptor.describe(), stream.backend);
    plan.description_.fields.backward = kBackward;
    plan.description_.fields.stores = preference.stores;
    // A kernel's global variables are made before it has the engine; their runs validate them.
    if (engine() != nullptr) plan.description_.select(stream);
    return plan;
  }

  /// Throws what `run` would, and touches no element.
  void can_implement(const Args& args) const { call({backend_, nullptr}, args, false); }

  /// Throws InvalidProblem, Overlap, Unsupported or BufferTooSmall before anything is written. On
  /// the CPU it returns when the work is done; on a CUDA stream it only enqueues.
  void run(const Stream& stream, const Args& args) const {
    if (stream.backend != backend_) {
      throw InvalidProblem(
          "layout: the plan was selected for another backend than this stream's. Select one plan "
          "for the CPU and one for CUDA.");
    }
    call(stream, args, true);
  }
  void run(const Stream& stream, const Workspace& /*workspace*/, const Args& args) const {
    run(stream, args);
  }

  size_t workspace_size() const { return 0; }

  Sku sku() const {
    return {description_.fields.op, kBackward, description_.fields.element, backend_};
  }

  PrecisionGuarantee precision_guarantee() const {
    Description valid = description_;
    valid.select();
    return {valid.fields.accumulator == Element::kNone, valid.fields.accumulator, true};
  }

 private:
  Plan(Description description, Backend backend)
      : description_(std::move(description)), backend_(backend) {}

  void call(const Stream& stream, const Args& args, bool launches) const {
    const Problem problem = description_.problem();
    args.visit([&](const Operands& operands) {
      Failure failure;
      if (!loaded_engine().run(&problem, &operands, &stream, current_call(), launches, &failure)) {
        rethrow(failure);
      }
    });
  }

  Description description_;
  Backend backend_;
};

}  // namespace detail
}  // namespace ranvier::layout

// Fused loops from C++: write one step with array values, compile it, and run it many times.
//
//   std::vector<float> voltages(1000);
//   loop::Step step;
//   const loop::Array v = step.state(voltages);
//   step.set(v, 0.9F * v + 1);
//   loop::Loop(step).run(100);
#pragma once

#include <ranges>
#include <span>

#include "ranvier/include_directory.h"
#include "ranvier/loop/array.h"

namespace ranvier::loop {

/// The caller's elements. They must stay where they are for as long as a loop uses them.
struct Memory {
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range>
  Memory(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload)
      : data(std::ranges::data(range)),
        size(std::ranges::ssize(range)),
        dtype(dtype_of<std::ranges::range_value_t<Range>>()),
        is_const(std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>) {}

  const void* data;
  int64_t size;
  DType dtype;
  bool is_const;
};

/// Bytes as bools, which `std::vector<bool>` does not store one by one.
template <std::ranges::borrowed_range Bytes>
Memory flags(Bytes&& bytes) {
  static_assert(sizeof(std::ranges::range_value_t<Bytes>) == 1, "flags are bytes");
  Memory memory(std::forward<Bytes>(bytes));
  memory.dtype = DType::kBool;
  return memory;
}

/// One step of a loop, in the making. Without a shape, an array is a vector of all its memory.
class Step {
 public:
  Step();

  /// What no step changes. The caller may change it between runs.
  Array constant(Memory memory, const std::optional<Shape>& shape = {});
  /// What each step replaces. A run starts from this memory, and leaves the last values in it.
  Array state(Memory memory, const std::optional<Shape>& shape = {});
  /// Step t of a run reads the t-th array of this shape.
  Array input(Memory memory, const Shape& shape);
  /// The int32 numbers from 0 up to `count`.
  Array arange(int64_t count);

  template <class Index>
  Synapses synapses(const FixedRows<Index>& rows) {
    return {rows.rows, rows.cols, constant(elements(rows.indices, rows.entries()))};
  }
  template <class Index, class Offset>
  Synapses synapses(const CompressedRows<Index, Offset>& rows) {
    return {rows.rows, rows.cols, constant(elements(rows.indices, rows.count)),
            constant(elements(rows.indptr, rows.rows + 1))};
  }

  /// Gives a state its value for the next step. `state` itself keeps standing for the old one. A
  /// state that is never set stays as it is.
  void set(const Array& state, const Array& next);
  /// Step t of a run writes `value` as the t-th array of its shape.
  void record(const Array& value, Memory memory);

 private:
  friend class Loop;
  struct Parts;

  template <class T>
  static Memory elements(const T* first, int64_t count) {
    return std::span(first, static_cast<size_t>(count));
  }

  std::shared_ptr<Parts> parts_;
};

/// A compiled step. It serves one caller at a time.
class Loop {
 public:
  /// Builds native code with the host's compiler, unless the cache has it. Throws InvalidArgument
  /// if memory that the step writes overlaps any other, and an Error of the kind
  /// "HostCompilerNotFoundError" if there is no compiler.
  explicit Loop(const Step& step,
                const std::string& include_directory = default_include_directory());

  /// `threads` may be null, and never changes a result. Subnormal numbers count as zero. Throws
  /// InvalidArgument at once if an input or a recording is too short; and for a bad index of a
  /// matrix, after which the state is that of no whole step.
  void run(int64_t steps, cpu::Executor* threads = nullptr);

  /// The passes, barriers and memory, as text to print.
  std::string explain() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace ranvier::loop

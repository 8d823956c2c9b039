// Runs a visit on the CPU.
//
// The synapses of active rows are taken in order, a block of `lanes` at a time. Their elements are
// gathered into small arrays, the rule's own stages run on those as vectors, and the results go
// back. So the rule may hold whatever a step may, and the walk through a matrix is compiled only
// once.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fuse/cpu/code.h"

namespace ranvier::fuse {

class Visitor {
 public:
  /// `rule` is the code of the value's region.
  Visitor(const Plan& plan, const Value& value, const Code& rule);
  Visitor(const Visitor&) = delete;
  Visitor& operator=(const Visitor&) = delete;
  ~Visitor();

  /// The operands' addresses, to be set before each run.
  std::span<uint8_t*> operands() { return operands_; }

  /// Throws InvalidArgument for a bad index, offset or delay that it reads. `executor` may be null,
  /// and never changes the result.
  void run(cpu::Executor* executor);
  /// Of the last group that it ran: its synapses, and whether they were work for only one thread.
  int64_t synapses() const { return synapses_; }
  bool is_serial() const { return is_serial_; }

 private:
  class Worker;

  /// One group's array, of `count` elements.
  ArrayRef array(int position, int64_t count, int64_t group) const;
  void run_group(int64_t group, cpu::Executor* executor);

  const Plan& plan_;
  const Value& value_;
  const Code& rule_;
  std::vector<uint8_t*> operands_;
  std::vector<int32_t> rows_;
  int64_t synapses_ = 0;
  bool is_serial_ = true;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace ranvier::fuse

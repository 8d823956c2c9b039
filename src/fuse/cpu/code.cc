#include "fuse/cpu/code.h"

#include "fuse/cpu/emit.h"
#include "fuse/cpu/groups.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"
#include "toolchain/compile.h"

namespace ranvier::fuse {
namespace {

using cpu::detail::kCacheLine;

/// Hands out the stages of `source` from `next` on, in the order in which they were written.
void attach(Code& code, const StageFunction* functions, const CpuSource::Use*& next) {
  for (size_t k = 0; k < code.stages.size(); ++k) {
    Code::OfStage& stage = code.stages[k];
    if (code.plan->stages[k].is_generated()) {
      stage.function = functions[next->function];
      stage.numbers = next++->numbers;
    }
    for (Code& region : stage.regions) attach(region, functions, next);
  }
}

std::vector<std::string> compiler_flags() {
  // Without contraction, an element's value does not depend on the vector width or on its place in
  // a thread's share.
  std::vector<std::string> flags{"-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"};
  if (cpu::current_isa() == cpu::Isa::kAvx2) flags.emplace_back("-march=x86-64-v3");
  if (cpu::current_isa() == cpu::Isa::kAvx512) {
    flags.insert(flags.end(), {"-march=x86-64-v4", "-mprefer-vector-width=512"});
  }
  return flags;
}

}  // namespace

Code lay_out(const Plan& plan) {
  Code code{&plan, {}, static_cast<size_t>(plan.scratch_bytes)};
  for (const Stage& stage : plan.stages) {
    const Value& value = plan.values[stage.purpose()];
    Code::OfStage& own = code.stages.emplace_back();
    if (value.op == Op::kProduct && !value.is_counted) {
      own.bytes = ceil_div(cpu::scratch_bytes(product_of(value)), kCacheLine) * kCacheLine;
    }
    for (const Plan& region : value.plans) {
      const size_t bytes = own.regions.emplace_back(lay_out(region)).total_bytes;
      if (value.op != Op::kVisit) own.bytes += bytes;  // Each thread of a visit has its own.
    }
    own.offset = code.scratch_bytes;
    code.scratch_bytes += own.bytes;
  }
  const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  code.total_bytes = plan.trials ? std::min(plan.trials->groups, cores) * bytes_per_worker(code)
                                 : code.scratch_bytes;
  return code;
}

Code build_code(const Plan& plan, const std::string& include_directory) {
  const CpuSource source = emit_cpu(plan);
  const toolchain::HostProgram program{"fused_scan",      source.table,    compiler_flags(),
                                       include_directory, source.preamble, source.functions};
  const auto* functions =
      static_cast<const StageFunction*>(toolchain::compile_and_find(program, "ranvier_stages"));
  Code code = lay_out(plan);
  const CpuSource::Use* next = source.uses.data();
  attach(code, functions, next);
  return code;
}

}  // namespace ranvier::fuse

#include "fuse/cpu/code.h"

#include "fuse/cpu/emit.h"
#include "fuse/cpu/groups.h"
#include "ranvier/cpu/isa.h"
#include "ranvier/cpu/scratch.h"
#include "toolchain/compile.h"

namespace ranvier::fuse {
namespace {

using cpu::detail::kCacheLine;

Code lay_out(const Plan& plan) {
  Code code{&plan, {}, static_cast<size_t>(plan.scratch_bytes)};
  for (const Stage& stage : plan.stages) {
    const Value& value = plan.values[stage.purpose()];
    Code::OfStage& own = code.stages.emplace_back();
    if (value.op == Op::kProduct && !value.is_counted) {
      own.bytes = ceil_div(cpu::scratch_bytes(product_of(value)), kCacheLine) * kCacheLine;
    }
    for (const Plan& region : value.plans) {
      own.bytes += own.regions.emplace_back(lay_out(region)).total_bytes;
    }
    own.offset = code.scratch_bytes;
    code.scratch_bytes += own.bytes;
  }
  const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  code.total_bytes = plan.trials ? std::min(plan.trials->groups, cores) * bytes_per_worker(code)
                                 : code.scratch_bytes;
  return code;
}

void list_with_regions(Code& code, std::vector<Code*>& list) {
  list.push_back(&code);
  for (Code::OfStage& stage : code.stages) {
    for (Code& region : stage.regions) list_with_regions(region, list);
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

Code build_code(const Plan& plan, const std::string& include_directory) {
  Code code = lay_out(plan);
  std::vector<Code*> all;
  list_with_regions(code, all);
  std::vector<const Plan*> plans;
  std::vector<StageFunction> functions;
  for (const Code* part : all) {
    plans.push_back(part->plan);
    functions.resize(functions.size() + part->stages.size());
  }
  void* list_stages = toolchain::compile_and_find(
      {"fused_scan", emit_cpu(plans), compiler_flags(), include_directory}, "ranvier_stages");
  reinterpret_cast<void (*)(StageFunction*)>(list_stages)(functions.data());
  auto next = functions.begin();
  for (Code* part : all) {
    for (Code::OfStage& stage : part->stages) stage.function = *next++;
  }
  return code;
}

}  // namespace ranvier::fuse

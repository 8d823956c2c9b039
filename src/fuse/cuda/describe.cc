// A fitted plan in words.
#include <sstream>

#include "fuse/cuda/plan.h"

namespace ranvier::fuse {
namespace {

using Kind = Phase::Kind;

constexpr const char* kGuarded = "  (a barrier, if traced windows may overlap in part)\n";

void describe_phase(std::ostream& out, const CudaPlan& gpu, const Phase& phase) {
  const Value& value = gpu.value_of(phase);
  const int64_t size = gpu.stage_of(phase).size;
  const int64_t rows = value.product.matrix.rows;
  const char* verb = value.product.primitive == Primitive::kPush ? "push" : "update";
  switch (phase.kind) {
    case Kind::kPass:
      out << "elements: " << size << ", operations " << gpu.stage_of(phase).values.size();
      break;
    case Kind::kFoldParts:
      out << "fold " << phase.parts << " partial results into each of " << value.size;
      break;
    case Kind::kLinkUpdates:
      out << "link " << size << " updates by target";
      break;
    case Kind::kMergeUpdates:
      out << "merge each target's updates in order";
      break;
    case Kind::kVisit:
      out << "rule on the synapses of active " << (value.visit.is_by_col ? "columns" : "rows")
          << ", a thread for each";
      break;
    case Kind::kVoidVisit:
      out << "fill the rule's results with NaN, if it met a bad index";
      break;
    case Kind::kKernel:
      out << "kernel " << product_plan(gpu, value).launches[phase.launch].kernel;
      break;
    case Kind::kWalkOwnEvents:
      out << verb << " from " << rows << " rows, each by the warp that has its event";
      break;
    case Kind::kListEvents:
      out << "list the events of " << rows << " rows";
      break;
    case Kind::kWalkListedEvents:
      out << verb << " from the listed rows, by all warps";
      break;
    default:
      out << "fold " << size << " elements";
  }
  if (phase.checks_bounds) out << "; all weights are clipped only when the bounds change";
  if (phase.is_everywhere) out << ", in every thread";
  if (phase.is_late) out << ", for the step before";
}

}  // namespace

StateBytes CudaPlan::state_bytes() const {
  StateBytes state;
  for (const int carry : plan.carries) {
    const Home home = arrays[carry].home;
    const bool is_shared = home == Home::kEachBlock || home == Home::kOwnBlock;
    (home == Home::kDevice ? state.in_device
     : is_shared           ? state.in_shared
                           : state.in_registers) += arrays[carry].bytes();
  }
  return state;
}

std::string describe(const CudaPlan& gpu) {
  std::ostringstream out;
  if (gpu.plan.trials) {
    out << "The trials go in " << gpu.groups()
        << " groups, each through all the steps in a block of " << gpu.threads
        << " threads. Each step of one group:\n";
  } else {
    out << gpu.blocks << (gpu.blocks > 1 ? " blocks" : " block") << " of " << gpu.threads
        << " threads. Each step:\n";
  }
  int epoch = 0;
  for (const Phase& phase : gpu.each_step) {
    if (phase.epoch > epoch) out << "  -- barrier --\n";
    if (!phase.guards.empty()) out << kGuarded;
    epoch = phase.epoch;
    describe_phase(out << "  ", gpu, phase);
    out << '\n';
  }
  if (gpu.ends_with_barrier) out << "  -- barrier --\n";
  if (!gpu.last_guards.empty()) out << kGuarded;
  const auto is_partial = [](const CudaArray& array) { return array.form == Form::kPartial; };
  if (const auto sums = std::ranges::count_if(gpu.arrays, is_partial); sums > 0) {
    out << "Sums over trials that are added up afterwards, in the groups' order: " << sums << ".\n";
  }
  const StateBytes state = gpu.state_bytes();
  out << (gpu.blocks > 1 ? "Grid" : "Block") << " barriers a step: " << gpu.barriers()
      << ".\nBytes of state: " << state.in_registers << " in registers, " << state.in_shared
      << " in shared memory, " << state.in_device
      << " in device memory.\nBytes of shared memory in a block: " << gpu.shared_bytes
      << ". Of scratch memory: " << gpu.scratch_bytes << ".";
  return out.str();
}

}  // namespace ranvier::fuse

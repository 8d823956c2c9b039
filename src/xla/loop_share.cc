// One device's share of a fused loop's trials, for python/ranvier/_fuse/shares.py.
#include <string>
#include <utility>

#include "capi/status.h"
#include "fuse/ir/rewrite.h"
#include "fuse/ir/trials.h"
#include "fuse/ir/words.h"

namespace ranvier::xla {
namespace {

using namespace fuse;

/// A device that raised an error by itself would leave the others waiting. A visit is never
/// split, so all devices meet its errors together.
void never_raise(Program& program) {
  for (Node& node : program.nodes) {
    if (node.op == Op::kCheck) node = {};
    node.fails_as_nan = node.op == Op::kProduct;
    for (Program& region : node.regions) never_raise(region);
  }
}

std::optional<Split> share(Program program, int64_t count, int64_t devices) {
  never_raise(program);
  program = rewrite(std::move(program));
  const bool may_regroup_sums = std::exchange(program.may_regroup_sums, true);
  std::optional<Split> split = split_trials(program, count, devices);
  if (!split) return {};
  split->program.may_regroup_sums = may_regroup_sums;
  // The device's threads divide its trials again.
  for (size_t k = 0; k < split->trials.arguments.size(); ++k) {
    const auto [source, form] = split->trials.arguments[k];
    if (form == Form::kOwn && source != Trials::kGroupNumber &&
        program.nodes[source].leading == count) {
      split->program.nodes[k].leading = count / devices;
    }
  }
  return split;
}

/// Lists of numbers: the program's words, its work, its arguments' sources and forms, and its
/// results' forms.
std::vector<std::string> describe(const Split& split) {
  std::vector<std::string> lists(5);
  const auto append = [&](size_t list, auto number) {
    lists[list] += std::to_string(static_cast<int64_t>(number)) + ' ';
  };
  for (const int64_t word : words_of(split.program)) append(0, word);
  for (const Node& node : split.program.nodes) append(1, work_of(node));
  for (const auto [source, form] : split.trials.arguments) {
    append(2, source);
    append(3, form);
  }
  for (const Form form : split.trials.results) append(4, form);
  return lists;
}

}  // namespace
}  // namespace ranvier::xla

using namespace ranvier;

/// Lends nothing if the step does not have that many independent trials.
RANVIER_EXPORT int ranvier_fuse_share(const int64_t* words, size_t count, int64_t trials,
                                      int64_t devices, const char* const** result) {
  return capi::guarded([&] {
    const auto split = xla::share(fuse::read_program({words, count}), trials, devices);
    *result = capi::lend(split ? xla::describe(*split) : std::vector<std::string>());
  });
}

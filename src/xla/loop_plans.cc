// What `ranvier.explain` and the tests learn of a fused loop without running it.
#include <utility>

#include "capi/status.h"
#include "fuse/cpu/emit.h"
#include "fuse/cpu/loop.h"
#include "fuse/cuda/loop.h"
#include "fuse/ir/words.h"
#include "toolchain/text.h"

using namespace ranvier;

namespace {

/// As `Plan` of python/ranvier/_fuse/program.py takes it.
const char* const* lend_plan(std::string description, std::string source,
                             std::initializer_list<std::pair<const char*, int64_t>> counts) {
  std::vector<std::string> fields{std::move(description), std::move(source)};
  for (const auto& [name, count] : counts)
    fields.insert(fields.end(), {name, std::to_string(count)});
  return capi::lend(std::move(fields));
}

}  // namespace

RANVIER_EXPORT int ranvier_fuse_describe(const int64_t* words, size_t count,
                                         const char* const** result) {
  return capi::guarded([&] {
    const fuse::Plan plan = fuse::make_plan(fuse::read_program({words, count}));
    const fuse::Summary summary = summarize(plan);
    const fuse::CpuSource source = fuse::emit_cpu(plan);
    *result = lend_plan(describe(plan), toolchain::join(source.functions, ""),
                        {{"functions", std::ssize(source.functions)},
                         {"scratch_bytes", fuse::scratch_bytes_of(plan)},
                         {"stages", summary.stages},
                         {"operations", summary.operations},
                         {"additions", summary.additions},
                         {"sparse_terms", summary.sparse_terms},
                         {"other_work", summary.other_work},
                         {"groups", summary.groups},
                         {"passes", summary.passes},
                         {"accumulating_products", summary.accumulating_products},
                         {"skipping_products", summary.skipping_products},
                         {"barriers", summary.barriers},
                         {"copies", summary.copies},
                         {"counted_pushes", summary.counted_pushes},
                         {"state_bytes", summary.state_bytes},
                         {"spare_bytes", summary.spare_bytes},
                         {"output_bytes", summary.output_bytes}});
  });
}

/// `fields` are those of a CudaTarget, or negative for its default.
RANVIER_EXPORT int ranvier_fuse_cuda_fit(const int64_t* words, size_t count, const int64_t* fields,
                                         const char* const** result) {
  return capi::guarded([&] {
    fuse::CudaTarget t;
    for (int64_t* field : {&t.multiprocessors, &t.most_blocks, &t.most_threads, &t.shared_bytes,
                           &t.registers, &t.one_block_work}) {
      if (const int64_t given = *fields++; given >= 0) *field = given;
    }
    const fuse::CudaPlan gpu = fit(list_phases(fuse::read_program({words, count})), t);
    const fuse::StateBytes state = gpu.state_bytes();
    *result = lend_plan(describe(gpu), emit_cuda(gpu),
                        {{"blocks", gpu.blocks},
                         {"groups", gpu.groups()},
                         {"threads", gpu.threads},
                         {"shared_bytes", gpu.shared_bytes},
                         {"scratch_bytes", gpu.scratch_bytes},
                         {"barriers", gpu.barriers()},
                         {"state_in_registers", state.in_registers},
                         {"state_in_device_memory", state.in_device}});
  });
}

/// Lends the assembler's report on the default target's kernel.
RANVIER_EXPORT int ranvier_fuse_cuda_compile(const int64_t* words, size_t count, int architecture,
                                             const char* const** result) {
  return capi::guarded([&] {
    toolchain::NvrtcProgram program =
        program_of(fit(list_phases(fuse::read_program({words, count})), {}));
    program.options.emplace_back("--ptxas-options=-v");
    *result = capi::lend({toolchain::compile_with_nvrtc(program, architecture).log});
  });
}

// Fused loops for python/ranvier/_fuse, and their handlers.
//
// A program travels as int64 words, to `ranvier_fuse_build` when the call is lowered and as the
// attribute "program" when it runs. The attribute "loop" holds the number of steps, whether they
// run in reverse, and the words' format. The call's results are the program's, then its scratch
// memory. A call thus holds all that decides its code, and an exported one is built when first run.
#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "capi/status.h"
#include "fuse/cpu/loop.h"
#include "fuse/cuda/loop.h"
#include "ranvier/error.h"
#include "toolchain/files.h"
#include "toolchain/hash.h"
#include "xla/dtype.h"
#include "xla/product_call.h"

namespace ranvier::xla {
namespace {

using detail::concat;
using Words = std::span<const int64_t>;

/// Raise it when a word changes its meaning, unless only the list of functions has changed.
constexpr std::string_view kRevision = "1";

/// Tells apart the releases that would read the same words as different programs.
int64_t words_format() {
  static const int64_t format = [] {
    toolchain::Hasher hasher;
    hasher.add(kRevision);
    for (const fuse::Function& function : fuse::functions()) hasher.add(function.name);
    return std::stoll(hasher.hex().substr(0, 15), nullptr, 16);
  }();
  return format;
}

Words program_words(const Call& call) {
  const Words settings = call.int64_array("loop");
  if (settings.size() != 3 || settings[2] != words_format()) {
    throw InvalidArgument(
        "fused_scan: this program was exported by another release of Ranvier, whose loops this one "
        "cannot read. Export the function again.");
  }
  return call.int64_array("program");
}

/// Reads what `Graph.words` of python/ranvier/_fuse/graph.py wrote. A list starts with its length.
class Reader {
 public:
  explicit Reader(Words words) : rest_(words) {}

  fuse::Program program() {
    fuse::Program program;
    for (int64_t count = word(); count > 0; --count) program.nodes.push_back(node());
    program.results = ids();
    return program;
  }

 private:
  Words take(size_t count) {
    if (count > rest_.size()) throw InvalidArgument("fused_scan: the program is cut short.");
    const Words taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  int64_t word() { return take(1)[0]; }
  Words list() { return take(word()); }

  std::vector<int> ids() {
    const Words words = list();
    return {words.begin(), words.end()};
  }

  std::string text() {
    const Words bytes = list();
    return {bytes.begin(), bytes.end()};
  }

  fuse::Node node() {
    fuse::Node node{.op = static_cast<fuse::Op>(word()),
                    .dtype = static_cast<DType>(word()),
                    .size = word(),
                    .operands = ids(),
                    .function = static_cast<int>(word()),
                    .places = {word(), {}},
                    .length = word(),
                    .inner = word()};
    for (int64_t rank = word(); rank > 0; --rank) node.places.axes.push_back({word(), word()});
    if (node.op == fuse::Op::kProduct) {
      node.product = describe_product(list());
      node.fails_as_nan = word() != 0;
      Reader group_strides(list());
      for (ArrayRef* array : fuse::arrays_of(node.product))
        array->group_stride = group_strides.word();
    }
    if (node.op == fuse::Op::kCheck) node.requirement = {text(), text(), word()};
    return node;
  }

  Words rest_;
};

/// The loops of this process, by their words. Compiled programs may run them until it ends.
template <class Loop>
class Loops {
 public:
  static Loops& instance() {
    static auto& loops = *new Loops;
    return loops;
  }

  /// `make(program)` gives a new loop, if there is none yet.
  template <class Make>
  Loop& get(Words words, const Make& make) {
    if (Loop* known = find(words)) return *known;
    std::unique_ptr<Loop> loop = make(Reader(words).program());
    const std::scoped_lock lock(mutex_);
    return *loops_.try_emplace(std::string(key_of(words)), std::move(loop)).first->second;
  }

 private:
  Loop* find(Words words) {
    const std::scoped_lock lock(mutex_);
    const auto found = loops_.find(key_of(words));
    return found == loops_.end() ? nullptr : found->second.get();
  }

  static std::string_view key_of(Words words) {
    return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
  }

  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Loop>, std::less<>> loops_;
};

/// The package has its headers in include/, beside the lib/ of this library.
std::string include_directory() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&include_directory), &library);
  return toolchain::parent_of(toolchain::parent_of(library.dli_fname)) + "/include";
}

const fuse::CpuLoop& cpu_loop(Words words) {
  return Loops<fuse::CpuLoop>::instance().get(words, [](const fuse::Program& program) {
    return std::make_unique<fuse::CpuLoop>(fuse::make_plan(program), include_directory());
  });
}

fuse::CudaLoop& cuda_loop(Words words) {
  return Loops<fuse::CudaLoop>::instance().get(words, [](const fuse::Program& program) {
    return std::make_unique<fuse::CudaLoop>(program);
  });
}

/// A call's arrays and steps, which are checked against the plan.
struct Run {
  std::vector<void*> arguments, results;
  std::span<std::byte> scratch;
  int64_t steps;
  bool reverse;

  Run(const Call& call, const fuse::Plan& plan, size_t scratch_bytes) {
    const Words settings = call.int64_array("loop");
    if (settings[0] < 0) refuse("its attribute 'loop' is malformed");
    steps = settings[0];
    reverse = settings[1] != 0;
    for (const fuse::Value& value : plan.values) {
      if (!value.is_argument()) break;
      const int64_t k = std::ssize(arguments);
      arguments.push_back(take(call.arg(k), value, value.op == fuse::Op::kSliced, "argument", k));
    }
    for (int64_t k = 0; k < std::ssize(plan.results); ++k) {
      const bool is_stacked = k >= std::ssize(plan.carries);
      results.push_back(take(call.ret(k), plan.values[plan.results[k]], is_stacked, "result", k));
    }
    for (size_t k = 0; k < plan.carries.size(); ++k) {
      const int own = plan.carries[k];
      for (int other = 0; other < std::ssize(arguments) && plan.values[own].size > 0; ++other) {
        if (other == own || arguments[other] != results[k]) continue;
        if (element_count(call.arg(other)) == 0) continue;
        refuse(concat("result ", k, " has the memory of argument ", other));
      }
    }
    const XLA_FFI_Buffer& last = call.ret(std::ssize(results));
    scratch = {static_cast<std::byte*>(last.data), static_cast<size_t>(element_count(last))};
    if (scratch.size() < scratch_bytes) {
      refuse(concat("its scratch memory has ", scratch.size(), " bytes, not ", scratch_bytes));
    }
  }

 private:
  [[noreturn]] static void refuse(const std::string& cause) {
    throw InvalidArgument(concat("fused_scan: the call does not match its program: ", cause,
                                 ". Trace and lower the function again."));
  }

  void* take(const XLA_FFI_Buffer& buffer, const fuse::Value& value, bool is_stacked,
             const char* role, int64_t position) const {
    const int64_t slices = is_stacked ? steps : 1;
    int64_t expected = 0;
    if (__builtin_mul_overflow(slices, value.size, &expected) ||
        element_count(buffer) != expected || dtype_of(buffer) != value.dtype) {
      refuse(concat(role, " ", position, " has ", element_count(buffer), " elements of ",
                    name_of(dtype_of(buffer)), ", not ", slices, " x ", value.size, " of ",
                    name_of(value.dtype)));
    }
    return buffer.data;
  }
};

void run_on_cpu(Call& call) {
  const fuse::CpuLoop& loop = cpu_loop(program_words(call));
  const Run run(call, loop.plan(), loop.scratch_bytes());
  loop.run({run.arguments, run.results, run.scratch}, run.steps, run.reverse, &call);
}

void run_on_cuda(Call& call) {
  fuse::CudaLoop& loop = cuda_loop(program_words(call));
  Run run(call, loop.plan(), loop.scratch_bytes());
  run.results.insert(run.results.end(), run.arguments.begin(), run.arguments.end());
  loop.run(run.results, run.scratch.data(), run.steps, run.reverse, call.stream());
}

}  // namespace
}  // namespace ranvier::xla

using namespace ranvier;

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_fused_loop(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::run_on_cpu);
}

/// Kept out of CUDA graphs: it is one launch already, and not every graph takes a cooperative one.
RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_fused_loop(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::run_on_cuda);
}

/// Each elementwise function's name, then the kinds of type that it takes.
RANVIER_EXPORT int ranvier_fuse_functions(const char* const** result) {
  return capi::guarded([&] {
    std::vector<std::string> fields;
    for (const fuse::Function& function : fuse::functions()) {
      fields.emplace_back(function.name);
      fields.emplace_back(function.kinds);
    }
    *result = capi::lend(std::move(fields));
  });
}

RANVIER_EXPORT int ranvier_fuse_format(int64_t* format) {
  return capi::guarded([&] { *format = xla::words_format(); });
}

RANVIER_EXPORT int ranvier_fuse_build(const int64_t* words, size_t count, size_t* scratch_bytes) {
  return capi::guarded([&] { *scratch_bytes = xla::cpu_loop({words, count}).scratch_bytes(); });
}

RANVIER_EXPORT int ranvier_fuse_describe(const int64_t* words, size_t count,
                                         const char* const** result) {
  return capi::guarded([&] {
    *result = capi::lend({describe(fuse::make_plan(xla::Reader({words, count}).program()))});
  });
}

RANVIER_EXPORT int ranvier_fuse_cuda_prepare(const int64_t* words, size_t count,
                                             size_t* scratch_bytes) {
  return capi::guarded([&] {
    fuse::CudaLoop& loop = xla::cuda_loop({words, count});
    loop.prepare();
    *scratch_bytes = loop.scratch_bytes();
  });
}

/// As `fit` of python/ranvier/_fuse/gpu.py reads and writes them.
RANVIER_EXPORT int ranvier_fuse_cuda_fit(const int64_t* words, size_t count, const int64_t* fields,
                                         const char* const** result) {
  return capi::guarded([&] {
    fuse::CudaTarget t;
    for (int64_t* field : {&t.multiprocessors, &t.most_blocks, &t.most_threads, &t.shared_bytes,
                           &t.registers, &t.one_block_work}) {
      if (const int64_t given = *fields++; given >= 0) *field = given;
    }
    const fuse::CudaPlan gpu = fit(list_phases(xla::Reader({words, count}).program()), t);
    *result = capi::lend({emit_cuda(gpu), describe(gpu), std::to_string(gpu.blocks),
                          std::to_string(gpu.threads), std::to_string(gpu.shared_bytes),
                          std::to_string(gpu.scratch_bytes)});
  });
}

/// Lends the assembler's report on the default target's kernel.
RANVIER_EXPORT int ranvier_fuse_cuda_compile(const int64_t* words, size_t count, int architecture,
                                             const char* const** result) {
  return capi::guarded([&] {
    toolchain::NvrtcProgram program =
        program_of(fit(list_phases(xla::Reader({words, count}).program()), {}));
    program.options.emplace_back("--ptxas-options=-v");
    *result = capi::lend({toolchain::compile_with_nvrtc(program, architecture).log});
  });
}

// Fused loops for python/ranvier/_fuse, and their handlers.
//
// A program travels as words (fuse/ir/words.h), to `ranvier_fuse_build` when the call is lowered
// and as the attribute "program" when it runs. The attribute "loop" holds the number of steps,
// whether they run in reverse, and whether Ctrl-C may stop them. The call's results are the
// program's, then its scratch memory. A call thus holds all that decides its code, and an exported
// one is built when first run.
//
// XLA is slow to compile a call with thousands of operands. So the arguments that the attribute
// "packed" lists, which are numbers, lie in the last operand, with eight bytes for each. Those
// that "read_first" lists may have the memory of a result, since each element is read before it is
// written.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "capi/status.h"
#include "fuse/cpu/loop.h"
#include "fuse/cuda/loop.h"
#include "fuse/ir/words.h"
#include "ranvier/error.h"
#include "toolchain/files.h"
#include "xla/call.h"
#include "xla/dtype.h"
#include "xla/interrupt.h"

namespace ranvier::xla {
namespace {

using detail::concat;
using Words = std::span<const int64_t>;

std::string_view key_of(Words words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

/// A loop, and the arrays that a call of it must have.
template <class Loop>
struct Known {
  template <class... More>
  explicit Known(fuse::Program given, const More&... more)
      : program(std::move(given)), carries(program.carries()), loop(program, more...) {}

  fuse::Program program;
  std::vector<int> carries;
  Loop loop;
};

/// The loops of this process, by their words. Compiled programs may run them until it ends.
template <class Loop>
class Loops {
 public:
  static Loops& instance() {
    static auto& loops = *new Loops;
    return loops;
  }

  /// `more()` gives what a new loop takes after its program.
  template <class More>
  Known<Loop>& get(Words words, const More& more) {
    if (Known<Loop>* known = find(words)) return *known;
    auto loop = std::make_unique<Known<Loop>>(fuse::read_program(words), more());
    const std::scoped_lock lock(mutex_);
    return *loops_.try_emplace(std::string(key_of(words)), std::move(loop)).first->second;
  }

  Known<Loop>* find(Words words) {
    const std::scoped_lock lock(mutex_);
    const auto found = loops_.find(key_of(words));
    return found == loops_.end() ? nullptr : found->second.get();
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Known<Loop>>, std::less<>> loops_;
};

/// The package has its headers in include/, beside the lib/ of this library.
std::string include_directory() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&include_directory), &library);
  return toolchain::parent_of(toolchain::parent_of(library.dli_fname)) + "/include";
}

const Known<fuse::CpuLoop>& cpu_loop(Words words) {
  return Loops<fuse::CpuLoop>::instance().get(words, include_directory);
}

Known<fuse::CudaLoop>& cuda_loop(Words words) {
  return Loops<fuse::CudaLoop>::instance().get(words, [] { return nullptr; });
}

/// A call's arrays and steps, which are checked against the program.
struct Run {
  std::vector<void*> arguments, results;
  std::span<std::byte> scratch;
  int64_t steps;
  bool reverse, may_stop;

  Run(const Call& call, const fuse::Program& program, const std::vector<int>& carries,
      size_t scratch_bytes) {
    const Words settings = call.int64_array("loop");
    if (settings.size() != 3 || settings[0] < 0) refuse("its attribute 'loop' is malformed");
    steps = settings[0];
    reverse = settings[1] != 0;
    may_stop = settings[2] != 0;
    take_arguments(call, program);
    for (int64_t k = 0; k < std::ssize(program.results); ++k) {
      const bool is_stacked = k >= std::ssize(carries);
      results.push_back(
          take(call.ret(k), program.nodes[program.results[k]], is_stacked, "result", k));
    }
    const Words read_first = call.int64_array("read_first");
    for (size_t k = 0; k < carries.size(); ++k) {
      const int own = carries[k];
      for (int other = 0; other < std::ssize(arguments) && program.nodes[own].size > 0; ++other) {
        if (other == own || arguments[other] != results[k]) continue;
        if (std::ranges::count(read_first, other) > 0) continue;
        const fuse::Node& value = program.nodes[other];
        if (value.size == 0 || (value.op == fuse::Op::kSliced && steps == 0)) continue;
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

  void take_arguments(const Call& call, const fuse::Program& program) {
    Words packed = call.int64_array("packed");
    const XLA_FFI_Buffer& numbers = call.arg(call.arg_count() - 1);
    if (element_count(numbers) != 8 * std::ssize(packed)) refuse("its numbers are malformed");
    auto* number = static_cast<std::byte*>(numbers.data);
    int64_t next = 0;
    for (int64_t k = 0; k < std::ssize(program.nodes) && program.nodes[k].is_argument(); ++k) {
      const fuse::Node& value = program.nodes[k];
      if (packed.empty() || packed[0] != k || value.op != fuse::Op::kConstant || value.size != 1) {
        const bool is_sliced = value.op == fuse::Op::kSliced;
        arguments.push_back(take(call.arg(next++), value, is_sliced, "argument", k));
        continue;
      }
      arguments.push_back(std::exchange(number, number + 8));
      packed = packed.subspan(1);
    }
  }

  void* take(const XLA_FFI_Buffer& buffer, const fuse::Node& value, bool is_stacked,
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
  const auto& [program, carries, loop] = cpu_loop(call.int64_array("program"));
  const Run run(call, program, carries, loop.least_scratch_bytes());
  loop.run({run.arguments, run.results}, run.scratch, run.steps, run.reverse, &call,
           run.may_stop ? stop_on_interrupt(call.run_id()) : fuse::Stop{});
}

/// Says whether a loop is built, and builds it once its calls have cost enough without. The
/// attribute "costs" holds what this call would cost, and what is enough. No clock is read, so a
/// script changes over at the same call whenever it is run. A build that fails is not tried again.
void build_when_repaid(Call& call) {
  static std::mutex mutex;
  static auto& spent = *new std::map<std::string, int64_t, std::less<>>;
  const Words words = call.int64_array("program");
  const Words costs = call.int64_array("costs");
  if (costs.size() != 2 || element_count(call.ret(0)) != 1) {
    refuse_other_version();
  }
  bool& is_built = *static_cast<bool*>(call.ret(0).data);
  const std::scoped_lock lock(mutex);
  is_built = Loops<fuse::CpuLoop>::instance().find(words) != nullptr;
  if (is_built) return;
  auto own = spent.find(key_of(words));
  if (own == spent.end()) own = spent.emplace(key_of(words), 0).first;
  if (own->second < 0) return;
  own->second += costs[0];
  if (own->second < costs[1]) return;
  try {
    cpu_loop(words);
    is_built = true;
  } catch (const Error& error) {
    own->second = -1;
    const std::string_view cause = error.what();
    std::fputs(
        concat("Ranvier left a loop unfused: ", cause.substr(0, cause.find('\n')), "\n").c_str(),
        stderr);
  }
}

void run_on_cuda(Call& call) {
  auto& [program, carries, loop] = cuda_loop(call.int64_array("program"));
  Run run(call, program, carries, loop.scratch_bytes());
  run.results.insert(run.results.end(), run.arguments.begin(), run.arguments.end());
  loop.run(run.results, run.scratch.data(), run.steps, run.reverse, call.stream());
}

}  // namespace
}  // namespace ranvier::xla

using namespace ranvier;

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_fused_loop(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::run_on_cpu);
}

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_build_when_repaid(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::build_when_repaid);
}

/// Lends a word if this process has built the loop for the CPU, and else nothing.
RANVIER_EXPORT int ranvier_fuse_is_built(const int64_t* words, size_t count,
                                         const char* const** result) {
  return capi::guarded([&] {
    const bool is_built = xla::Loops<fuse::CpuLoop>::instance().find({words, count}) != nullptr;
    *result = capi::lend(std::vector<std::string>(is_built ? 1 : 0, "built"));
  });
}

/// Kept out of CUDA graphs: it is one launch already, and not every graph takes a cooperative one.
RANVIER_EXPORT XLA_FFI_Error* ranvier_cuda_fused_loop(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::run_on_cuda);
}

/// Lends the bytes of scratch memory.
RANVIER_EXPORT int ranvier_fuse_build(const int64_t* words, size_t count,
                                      const char* const** result) {
  return capi::guarded([&] {
    *result = capi::lend({std::to_string(xla::cpu_loop({words, count}).loop.scratch_bytes())});
  });
}

/// The same.
RANVIER_EXPORT int ranvier_fuse_cuda_prepare(const int64_t* words, size_t count,
                                             const char* const** result) {
  return capi::guarded([&] {
    fuse::CudaLoop& loop = xla::cuda_loop({words, count}).loop;
    loop.prepare();
    *result = capi::lend({std::to_string(loop.scratch_bytes())});
  });
}

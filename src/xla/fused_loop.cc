// Fused loops for python/ranvier/_fuse, and their handler.
//
// A program travels as int64 words, to `ranvier_fuse_build` when the call is lowered and as the
// attribute "program" when it runs. The attribute "loop" holds the number of steps and whether they
// run in reverse. The call's results are the program's, then its scratch memory.
#include <algorithm>
#include <map>
#include <mutex>

#include "capi/status.h"
#include "fuse/cpu_loop.h"
#include "ranvier/error.h"
#include "xla/product_call.h"

namespace ranvier::xla {
namespace {

using Words = std::span<const int64_t>;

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

  fuse::Node node() {
    fuse::Node node{.op = static_cast<fuse::Op>(word()),
                    .dtype = static_cast<DType>(word()),
                    .size = word(),
                    .operands = ids(),
                    .function = static_cast<int>(word()),
                    .layout = {word(), {}},
                    .length = word(),
                    .inner = word()};
    for (int64_t rank = word(); rank > 0; --rank) node.layout.axes.push_back({word(), word()});
    if (node.op == fuse::Op::kProduct) {
      node.product = describe_product(list());
      node.fails_as_nan = word() != 0;
      Reader group_strides(list());
      for (ArrayRef* array : fuse::arrays_of(node.product))
        array->group_stride = group_strides.word();
    }
    return node;
  }

  Words rest_;
};

/// The loops of this process, by their words. Compiled programs may run them until it ends.
class Loops {
 public:
  static Loops& instance() {
    static auto& loops = *new Loops;
    return loops;
  }

  const fuse::CpuLoop* find(Words words) {
    const std::scoped_lock lock(mutex_);
    const auto found = loops_.find(key_of(words));
    return found == loops_.end() ? nullptr : &found->second;
  }

  const fuse::CpuLoop& build(Words words, const char* include_directory) {
    if (const fuse::CpuLoop* known = find(words)) return *known;
    fuse::CpuLoop loop(fuse::make_plan(Reader(words).program()), include_directory);
    const std::scoped_lock lock(mutex_);
    return loops_.try_emplace(std::string(key_of(words)), std::move(loop)).first->second;
  }

 private:
  static std::string_view key_of(Words words) {
    return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
  }

  std::mutex mutex_;
  std::map<std::string, fuse::CpuLoop, std::less<>> loops_;
};

void run_loop(Call& call) {
  const fuse::CpuLoop* loop = Loops::instance().find(call.int64_array("program"));
  if (loop == nullptr) {
    throw InvalidArgument(
        "fused_scan: this program was lowered in another process, so its native code is not "
        "loaded. Trace and lower the function again in this one.");
  }
  std::vector<const void*> arguments;
  for (const fuse::Value& value : loop->plan().values) {
    if (value.is_argument()) arguments.push_back(call.arg(std::ssize(arguments)).data);
  }
  std::vector<void*> results(loop->plan().results.size());
  for (int64_t k = 0; k < std::ssize(results); ++k) results[k] = call.ret(k).data;
  const XLA_FFI_Buffer& scratch = call.ret(std::ssize(results));
  const std::span memory(static_cast<std::byte*>(scratch.data), element_count(scratch));
  const Words settings = call.int64_array("loop");
  loop->run({arguments, results, memory}, settings[0], settings[1] != 0, &call);
}

}  // namespace
}  // namespace ranvier::xla

using namespace ranvier;

RANVIER_EXPORT XLA_FFI_Error* ranvier_cpu_fused_loop(XLA_FFI_CallFrame* frame) {
  return xla::handle(frame, xla::run_loop);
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

RANVIER_EXPORT int ranvier_fuse_build(const int64_t* words, size_t count, const char* includes,
                                      size_t* scratch_bytes) {
  return capi::guarded([&] {
    *scratch_bytes = xla::Loops::instance().build({words, count}, includes).scratch_bytes();
  });
}

RANVIER_EXPORT int ranvier_fuse_describe(const int64_t* words, size_t count,
                                         const char* const** result) {
  return capi::guarded([&] {
    *result = capi::lend({describe(fuse::make_plan(xla::Reader({words, count}).program()))});
  });
}

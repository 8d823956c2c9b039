// The parser, the cache and the C++ interface. tests/python/cpp_kernels covers the rest.
#include "ranvier/compiler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <thread>

#include "fuzz/parser.h"
#include "ranvier/cpu/executor.h"
#include "ranvier/kernel.h"
#include "toolchain/cache.h"
#include "toolchain/files.h"

namespace ranvier::jit {
namespace {

using namespace toolchain;

/// "name: tokens" for each annotated function, or for `f` if there is none; or the refusal.
std::string read(const std::string& text, bool preprocessed = true) {
  const std::string source = normalize_source(text);
  const Lexed lexed = lex(source);
  try {
    std::vector<Function> functions = annotated_functions(lexed);
    if (functions.empty()) functions.push_back({"f"});
    Strings results;
    for (const Function& function : functions) {
      const auto signature = resolve(function, lexed, preprocessed);
      if (!signature) return "undecided";
      const auto& found = signature->declaration;
      results.push_back(cat({found ? found->qualified_name : "?", ": ", signature->tokens()}));
    }
    return join(results, "; ");
  } catch (const Error& error) {
    return error.what();
  }
}

struct Case {
  const char* source;
  const char* expected;
};

TEST(Parser, IsNotMisledByWhatSurroundsAFunction) {
  const char* const surroundings[] = {
      "// void f(int x);",
      "// continued \\\nvoid f(Tensor decoy) {}",
      "/* // @BE g\nvoid f(Tensor decoy) {} */",
      R"(auto s = "\" // @BE g void f(Tensor decoy) {";)",
      "auto s = R\"x()\"\n// @BE g\nvoid f(Tensor decoy) {)x\";",
      R"(char a = '"', b = '{', c = '\''; int n = 1'000;)",
      "#if 0\nit's\n// @BE g\nvoid f(Tensor decoy) {}\n#if 1\n{\n#endif\n#endif",
      "#if 1\n#else\nvoid f(Tensor decoy) {}\n#endif",
      "#define D \\\n void f(Tensor decoy) {",
      "#include <a//b'.h>",
      "struct S { void f(Tensor decoy) {} };",
      "void f(const Tensor, Tensor);",
      "void g() { f(a, b); } int n = f(1);",
      "float f(float x) { return x; }",
      "__global__ void f(Tensor decoy) {}",
      "namespace n { namespace { int a[] = {1}; } } using namespace n; namespace m = n;",
      "// @BEGIN\n// see @BE g",
      "\xef\xbb\xbf// old line ends\rint a;\r\n",
  };
  for (const char* before : surroundings) {
    EXPECT_EQ(read(cat({before, "\nvoid f(const BE::Tensor x, BE::Tensor y) {}"}), false),
              "f: arg ret")
        << before;
  }
}

TEST(Parser, ReadsSignatures) {
  const Case cases[] = {
      {"void\nf\n(Tensor const& a, // b, c\n ::BE::Tensor /* ) */ b, std::int64_t stream);",
       "f: arg ret stream"},
      {"static inline auto f(Tensor y, cudaStream_t s) noexcept -> void {}", "f: ret stream"},
      {"namespace a::b { inline namespace c { extern \"C\" { void f(Tensor y); }}}",
       "a::b::c::f: ret"},
      {"void a::f([[maybe_unused]] const Tensor, Tensor y __attribute__((unused))) {}",
       "a::f: arg ret"},
      {"void f(Tensor y, int a = g(1, 2), int b = m<1, 2>(3), bool c = 1 < 2, bool d = 3 > 2);",
       "f: ret attr.a:int32 attr.b:int32 attr.c:bool attr.d:bool"},
      {"void f(Tensor y, char a = ',', double b = {1}, int stream = v<1, 2 == 2>);",
       "f: ret attr.a:int8 attr.b:float64 attr.stream:int32"},
      {"void f(Tensor y, unsigned a, short int b, long long unsigned c, uint16_t d);",
       "f: ret attr.a:uint32 attr.b:int16 attr.c:uint64 attr.d:uint16"},
      {"//@BE f rets attrs.a attr.n:uint64 // why\nvoid f(Tensor y, float a, size_t n, int k = 0);",
       "f: ret attr.a:float32 attr.n:uint64"},
      {"// @BE f ret attr.a:int64 attr.b:float32 attr.c:uint32 attr.d:float64\n"
       "void f(Tensor y, int a, int64_t b, int c, float d);",
       "f: ret attr.a:int32 attr.b:int64 attr.c:uint32 attr.d:float64"},
      {"// @BE f arg ret\n// @BE g arg ret\nvoid f(Tensor x, Tensor y); void g(const Tensor, const "
       "Tensor);",
       "f: arg ret; g: arg ret"},
      {"// @BE f ret\nauto f = [](Tensor y) {};", "?: ret"},
      {"// @BE g\n// @BE f\nvoid f(Tensor y); void g(Tensor y, Tensor z);", "g: ret ret; f: ret"},
  };
  for (const auto& [source, expected] : cases) EXPECT_EQ(read(source), expected);
}

TEST(Parser, LeavesMacrosAndConditionsToThePreprocessor) {
  for (const char* source :
       {"#ifdef A\nvoid f(Tensor y) {}\n#endif", "#if A\n#else\nvoid f(Tensor y) {}\n#endif",
        "void f(Tensor y\n#if A\n, int n\n#endif\n) {}",
        "#if A\nnamespace n {\n#endif\nvoid f(Tensor y) {}", "void f(Tensor y, REAL x) {}",
        "// @BE f\nDEFINE(f)"}) {
    EXPECT_EQ(read(source, false), "undecided") << source;
  }
}

TEST(Parser, RefusesWhatWouldGoWrong) {
  const Case cases[] = {
      {"# 41 \"a b.h\" 2\n\nvoid f(Tensor y, int& n);", "(a b.h:42): parameter 'n'"},
      {"void f(Tensor y, std::pair<int, int> p);", "parameter 'p'"},
      {"void f(Tensor y, long double x);", "unsupported type 'long double'"},
      {"void f(Tensor y, float x[2]);", "unsupported type"},
      {"void f(Tensor* y);", "unsupported type"},
      {"void f(Tensor y, int);", "has no name"},
      {"int f(Tensor y);", "must return void"},
      {"void f(void);", "no output"},
      {"__global__ void f(Tensor y) {}", "Export the host function"},
      {"void f(Tensor y) {} void f(Tensor y, int n) {}", "overloaded"},
      {"// @BE\n", "Invalid function name"},
      {"// @BE f ret attr.z:complex64\n", "two attributes"},
      {"// @BE f ret attr.1\n", "invalid token"},
      {"// @BE f ret stream ctx.stream\n", "duplicate 'stream'"},
      {"// @BE f ret attr.a attr.a\n", "duplicate attribute"},
      {"// @BE f ret\nvoid f(Tensor y, int n);", "2 parameters but 1 tokens"},
      {"// @BE f ret attr.m\nvoid f(Tensor y, int n);", "no parameter 'm'"},
      {"// @BE f ret attr.a:int32 attr.b:int32\nvoid f(Tensor y, int b, int a);", "token 2"},
      {"// @BE f ret arg\nvoid f(const Tensor x, Tensor y);", "the const 'x' an output"},
      {"// @BE f ret stream\nvoid f(Tensor y, int s);", "token 2"},
      {"// @BE f ret attr.h:float16\nvoid f(Tensor y, float h);", "raw bits"},
  };
  for (const auto& [source, expected] : cases) EXPECT_PRED2(contains, read(source), expected);
}

TEST(Parser, SurvivesEveryPrefixOfTheFuzzersCorpus) {
  const std::string corpus = RANVIER_SOURCE_DIR "/tests/fuzz/corpus/";
  int signatures = 0;
  for (const std::string& name : list_directory(corpus)) {
    const std::string bytes = read_file(corpus + name).value_or("");
    for (size_t size = 0; size <= bytes.size(); ++size) {
      signatures += fuzz::parse_everything(std::string_view(bytes).substr(0, size));
    }
  }
  EXPECT_GT(signatures, 0);
}

TEST(Hash, DependsOnEveryBitAndOnBoundaries) {
  std::set<std::string> seen;
  size_t count = 0;
  for (size_t size = 0; size < 40; ++size) {
    for (size_t bit = 0; bit <= 8 * size; ++bit, ++count) {
      std::string bytes(size, '\0');
      if (bit < 8 * size) bytes[bit / 8] = static_cast<char>(1U << (bit % 8));
      seen.insert(hash_of(bytes).substr(0, kHashDigits / 2));
    }
  }
  EXPECT_EQ(seen.size(), count);
  EXPECT_NE(Hasher().add("ab").add("c").hex(), Hasher().add("a").add("bc").hex());
}

class Cache : public testing::Test {
 protected:
  bool builds(const std::string& directory) {
    const CachedFile file =
        get_or_build({"name", "key", ".bin", directory},
                     [&](const std::string&) { return Built{"contents", {header}}; });
    EXPECT_EQ(file.contents, "contents");
    path = file.path;
    return file.was_built;
  }

  const ScratchDirectory root{temporary_root() + "/ranvier-test-"};
  const std::string header = root.path() + "/a header";
  std::string path;
};

TEST_F(Cache, RebuildsWhenADependencyAppearsChangesOrVanishes) {
  for (const char* text : {"", "one", "two", ""}) {
    if (*text != '\0') write_file(header, text);
    if (*text == '\0') remove_tree(header);
    EXPECT_TRUE(builds(root.path()) && !builds(root.path())) << text;
  }
}

TEST_F(Cache, RebuildsAfterAnyDamageToTheManifest) {
  builds(root.path());
  const std::string manifest = parent_of(path) + "/ranvier-manifest";
  const std::string whole = read_file(manifest).value_or("");
  ASSERT_FALSE(whole.empty());
  for (size_t at = 0; at < whole.size(); at += 8) {
    write_file(manifest, whole.substr(0, at));
    EXPECT_TRUE(builds(root.path())) << at;
    write_file(manifest, std::string(whole).replace(at, 1, "!"));
    EXPECT_TRUE(builds(root.path())) << at;
  }
}

TEST_F(Cache, WorksWhereItCannotWrite) {
  write_file(header, "a file, where a directory would have to be");
  EXPECT_TRUE(builds(header + "/cache") && !builds(header + "/cache") && is_file(path));
}

TEST_F(Cache, ClearingLeavesABuildInProgress) {
  set_cache_directory(root.path());
  const CachedFile file = get_or_build({"name", "key", ".bin"}, [](const std::string& scratch) {
    EXPECT_TRUE(clear_cache() == 0 && is_directory(scratch));
    return Built{"contents"};
  });
  EXPECT_TRUE(is_file(file.path) && clear_cache() == 1 && list_directory(root.path()).empty());
  set_cache_directory("");
}

struct ThreadPerTask final : cpu::Executor {
  int threads() const override { return 2; }
  void schedule(void (*task)(void*), void* data) noexcept override {
    started.emplace_back(task, data);
  }
  std::vector<std::jthread> started;
};

TEST_F(Cache, ServesACppProgram) {
  const Module module =
      build({.name = "lif",
             .sources = {{.path = RANVIER_SOURCE_DIR "/examples/kernels/lif_step.cc"}},
             .cache_directory = root.path()},
            RANVIER_SOURCE_DIR "/include");
  const int64_t n = 40000;
  std::vector<float> v(n, 0.25F);
  std::vector<float> next(n);
  std::vector<char> spikes(n);
  v.back() = 1;
  const Tensor before(v.data(), &n, 1, kernel::DType::Float32);
  const Tensor after(next.data(), &n, 1, kernel::DType::Float32);
  const Tensor fired(spikes.data(), &n, 1, kernel::DType::Bool);
  const std::map<std::string, Scalar> attributes{{"decay", 0.5}, {"threshold", int64_t{1}}};
  ThreadPerTask pool;
  module.call("lif_step", {before, before}, {after, fired}, attributes, &pool);
  EXPECT_EQ(pool.started.size(), 1U);
  EXPECT_EQ(std::count(next.begin(), next.end(), 0.375F), n - 1);
  EXPECT_TRUE(next.back() == 0 && spikes.back() == 1 && spikes.front() == 0);
  EXPECT_THROW(module.call("lif_step", {before, fired}, {after, fired}, attributes), Error);
  EXPECT_THROW(module.call("lif_step", {before}, {after, fired}, attributes), InvalidArgument);
}

}  // namespace
}  // namespace ranvier::jit

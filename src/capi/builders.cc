#include "ranvier/builders.h"

#include "capi/status.h"
#include "ranvier/cpu/generated.h"
#include "ranvier/cpu/thread_pool.h"

namespace ranvier::capi {

/// Field for field, `_Rows` of python/ranvier/_matrices/generated/engine.py.
struct Rows {
  BuiltRows* owner;  ///< For `ranvier_free_rows`.
  const int64_t* indptr;
  const int32_t* indices;
  const float* draws;
  int64_t rows;
  int64_t entries;
};

namespace {

template <class Build>
int hand_over(int threads, Rows* out, const Build& build) {
  return guarded([&] {
    cpu::ThreadPool pool(threads);
    auto* built = new BuiltRows(build(&pool));
    *out = {built,       built->indptr.data(), built->indices.data(), built->draws.data(),
            built->rows, built->indptr.back()};
  });
}

}  // namespace

RANVIER_EXPORT int ranvier_build_rows(int rule, int64_t num_pre, int64_t num_post,
                                      float probability, int64_t count, uint64_t seed,
                                      bool self_connections, bool repeats, int threads, Rows* out) {
  return hand_over(threads, out, [&](cpu::Executor* pool) {
    return build_rows({static_cast<Rule>(rule), num_pre, num_post, probability, count, seed,
                       self_connections, repeats},
                      pool);
  });
}

RANVIER_EXPORT int ranvier_build_shard(int rule, int64_t num_pre, int64_t num_post,
                                       float probability, int64_t count, uint64_t seed,
                                       bool self_connections, bool repeats, int64_t begin,
                                       int64_t end, int threads, Rows* out) {
  const BuildRequest request{static_cast<Rule>(rule), num_pre, num_post, probability, count, seed,
                             self_connections,        repeats};
  return hand_over(threads, out,
                   [&](cpu::Executor* pool) { return build_shard(request, {begin, end}, pool); });
}

RANVIER_EXPORT int ranvier_export_rows(int64_t rows, int64_t cols, const uint32_t* generator,
                                       int kind, int threads, Rows* out) {
  return hand_over(threads, out, [&](cpu::Executor* pool) {
    return export_rows(cpu::generated_rows(rows, cols, generator), static_cast<WeightKind>(kind),
                       pool);
  });
}

RANVIER_EXPORT int ranvier_free_rows(BuiltRows* owner) {
  delete owner;
  return 0;
}

}  // namespace ranvier::capi

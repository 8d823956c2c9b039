#include "ranvier/builders.h"

#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>

#include "builders/sampling.h"
#include "cpu/row_blocks.h"
#include "ranvier/cpu/generated.h"
#include "ranvier/error.h"

namespace ranvier {
namespace {

using detail::concat;

/// The last word of the builders' Philox counters, apart from those of GeneratedStream.
constexpr uint32_t kRowCountStream = 16;
uint32_t stream_of(Rule rule) { return kRowCountStream + static_cast<uint32_t>(rule); }

const char* name_of(Rule rule) {
  constexpr const char* kNames[] = {"by_probability", "fixed_fan_out", "fixed_fan_in",
                                    "fixed_total"};
  return kNames[static_cast<int>(rule)];
}

/// Bytes of physical memory, or the container's limit if that is less.
double memory_limit() {
  static const double limit = [] {
    const double physical =
        static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
    double container = 0;
    std::ifstream("/sys/fs/cgroup/memory.max") >> container;
    return container > 0 ? std::min(physical, container) : physical;
  }();
  return limit;
}

/// Rows with zeroed offsets, once it is clear that their entries will fit too.
BuiltRows start_rows(const char* name, int64_t rows, int64_t cols, double entries,
                     int entry_bytes) {
  const double bytes = entries * entry_bytes + 8 * static_cast<double>(rows);
  if (bytes > memory_limit()) {
    throw Error("OutOfMemory",
                concat(name, ": ", entries, " entries in ", rows, " rows need ", bytes / 1e9,
                       " GB, and this machine has ", memory_limit() / 1e9,
                       " GB. Ask for fewer, or use a generated matrix, which stores nothing."));
  }
  return {rows, cols, std::vector<int64_t>(rows + 1)};
}

/// Turns the count at indptr[row + 1] into offsets, and makes room for the entries.
void finish_counts(BuiltRows& built) {
  std::partial_sum(built.indptr.begin(), built.indptr.end(), built.indptr.begin());
  built.indices.resize(built.indptr.back());
}

BuiltRows store_generated(const char* name, const GeneratedRows& matrix, WeightKind kind,
                          bool self_connections, cpu::Executor* executor) {
  const bool has_draws = kind != WeightKind::kShared;
  const double fan_out = matrix.expected_fan_out();
  BuiltRows built = start_rows(name, matrix.rows, matrix.cols,
                               fan_out * static_cast<double>(matrix.rows), has_draws ? 8 : 4);
  // Drawing twice, to count and then to write, costs less than growing and joining buffers.
  const auto walk = [&](bool write) {
    cpu::for_row_blocks(executor, matrix.rows, fan_out, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const auto skipped = static_cast<int32_t>(self_connections ? -1 : row);
        int64_t at = write ? built.indptr[row] : 0;
        const auto take = [&](const int32_t* targets, const float* draws, int count) {
          const int32_t* last = targets + count;
          const bool skips = !self_connections && std::binary_search(targets, last, skipped);
          if (write) std::remove_copy(targets, last, built.indices.data() + at, skipped);
          if (write && has_draws) std::copy_n(draws, count, built.draws.data() + at);
          at += skips ? count - 1 : count;
        };
        cpu::for_each_run(matrix, write ? kind : WeightKind::kShared, row, take);
        if (!write) built.indptr[row + 1] = at;
      }
    });
  };
  walk(false);
  finish_counts(built);
  if (has_draws) built.draws.resize(built.indices.size());
  walk(true);
  return built;
}

/// The pairs that a request may draw, by row.
struct Pairs {
  int64_t rows;
  int64_t cols;
  int64_t diagonal;  ///< Rows below this may not reach themselves.

  int64_t in_row(int64_t row) const { return row < diagonal ? cols - 1 : cols; }
  int64_t total() const { return rows * cols - diagonal; }
};

void check_count(const BuildRequest& request, const Pairs& pairs) {
  const char* name = name_of(request.rule);
  if (request.count < 0) {
    throw InvalidArgument(concat(name, ": the count is ", request.count, "; expected 0 or more."));
  }
  const bool is_total = request.rule == Rule::kFixedTotal;
  if (!is_total && pairs.rows == 0) return;
  const int64_t choices = is_total ? pairs.total() : pairs.in_row(0);
  if (request.count <= choices || (request.repeats && choices > 0)) return;
  throw InvalidArgument(concat(name, ": cannot draw ", request.count, " of ", choices,
                               is_total ? " pairs" : " partners", " in the shape (",
                               request.num_pre, ", ", request.num_post, ")",
                               request.self_connections ? "" : " without self-connections",
                               ". Ask for fewer", choices > 0 ? ", or allow repeats." : "."));
}

/// Shares a total among the rows, by drawing pairs one by one. Which of its pairs a row has lost
/// does not matter to the counts, so they are taken to be its first ones.
void count_total(const BuildRequest& request, const Pairs& pairs, Seed seed, int64_t* counts) {
  const bool complement = !request.repeats && request.count > pairs.total() / 2;
  WordStream words(seed, 0, kRowCountStream);
  for (int64_t missing = complement ? pairs.total() - request.count : request.count; missing > 0;) {
    const uint32_t row = words.below(static_cast<uint32_t>(pairs.rows));
    const uint32_t slot = words.below(static_cast<uint32_t>(pairs.cols));
    if (slot + (request.repeats ? 0 : counts[row]) < pairs.in_row(row)) {
      ++counts[row];
      --missing;
    }
  }
  if (!complement) return;
  for (int64_t row = 0; row < pairs.rows; ++row) counts[row] = pairs.in_row(row) - counts[row];
}

Pairs pairs_of(const BuildRequest& request) {
  Pairs pairs{request.num_pre, request.num_post, 0};
  if (request.rule == Rule::kFixedFanIn) std::swap(pairs.rows, pairs.cols);
  if (!request.self_connections) pairs.diagonal = std::min(pairs.rows, pairs.cols);
  check_count(request, pairs);
  return pairs;
}

Seed seed_of(const BuildRequest& request) {
  return {static_cast<uint32_t>(request.seed), static_cast<uint32_t>(request.seed >> 32)};
}

void draw_row(const BuildRequest& request, const Pairs& pairs, int64_t row, Sampler& sampler,
              std::span<int32_t> targets) {
  WordStream words(seed_of(request), static_cast<uint32_t>(row), stream_of(request.rule));
  const auto choices = static_cast<uint32_t>(pairs.in_row(row));
  if (request.repeats) {
    sampler.with_repeats(words, choices, targets);
  } else {
    sampler.distinct(words, choices, targets);
  }
  if (row >= pairs.diagonal) return;
  for (int32_t& target : targets) target += target >= row ? 1 : 0;
}

/// Some of the rows; of a fixed total, all.
BuiltRows build_counted(const BuildRequest& request, Span chosen, cpu::Executor* executor) {
  const Pairs pairs = pairs_of(request);
  const bool is_total = request.rule == Rule::kFixedTotal;
  const auto rows = static_cast<double>(chosen.size());
  const double entries = static_cast<double>(request.count) * (is_total ? 1 : rows);
  BuiltRows built = start_rows(name_of(request.rule), chosen.size(), pairs.cols, entries, 4);
  if (is_total) {
    count_total(request, pairs, seed_of(request), built.indptr.data() + 1);
  } else {
    std::fill(built.indptr.begin() + 1, built.indptr.end(), request.count);
  }
  finish_counts(built);

  cpu::for_row_blocks(executor, built.rows, entries / (rows + 1), [&](int64_t begin, int64_t end) {
    Sampler sampler;
    for (int64_t row = begin; row < end; ++row) {
      const std::span<int32_t> targets(built.indices.data() + built.indptr[row],
                                       built.indices.data() + built.indptr[row + 1]);
      draw_row(request, pairs, chosen.begin + row, sampler, targets);
    }
  });
  return built;
}

/// Fills `built` with the targets in `post` of each row, which `draw(row, sampler, targets)` puts
/// in an empty vector, ascending. It may read the row's own element of `built.indptr + 1`.
template <class Draw>
void keep_targets(BuiltRows& built, Span post, double row_size, cpu::Executor* executor,
                  const Draw& draw) {
  std::map<int64_t, std::vector<int32_t>> blocks;
  std::mutex mutex;
  cpu::for_row_blocks(executor, built.rows, row_size, [&](int64_t begin, int64_t end) {
    Sampler sampler;
    std::vector<int32_t> targets;
    std::vector<int32_t> kept;
    for (int64_t row = begin; row < end; ++row) {
      targets.clear();
      draw(row, sampler, targets);
      const auto first = std::ranges::lower_bound(targets, post.begin);
      const auto last = std::ranges::lower_bound(targets, post.end);
      for (auto at = first; at < last; ++at) kept.push_back(static_cast<int32_t>(*at - post.begin));
      built.indptr[row + 1] = last - first;
    }
    kept.shrink_to_fit();
    const std::scoped_lock lock(mutex);
    blocks[begin] = std::move(kept);
  });
  finish_counts(built);
  for (const auto& [row, kept] : blocks) {
    std::ranges::copy(kept, built.indices.begin() + built.indptr[row]);
  }
}

void check_request(const BuildRequest& request) {
  if (request.rule > Rule::kFixedTotal) throw InvalidArgument("build_rows: the rule is unknown.");
  const char* name = name_of(request.rule);
  if (!is_target(request.num_pre, kMaxNeurons + 1) ||
      !is_target(request.num_post, kMaxNeurons + 1)) {
    throw InvalidArgument(concat(name, ": the shape is (", request.num_pre, ", ", request.num_post,
                                 "); expected sizes from 0 to ", kMaxNeurons, "."));
  }
  if (request.rule == Rule::kProbability && request.repeats) {
    throw InvalidArgument(concat(name, ": each pair is tried once; for repeats, fix the total."));
  }
}

/// The first `cols` columns of a request by probability.
GeneratedRows generated_of(const BuildRequest& request, int64_t cols) {
  const Seed seed = seed_of(request);
  const uint32_t generator[] = {seed.low, seed.high, bit_cast<uint32_t>(request.probability)};
  return cpu::generated_rows(request.num_pre, cols, generator);
}

BuiltRows shard_by_probability(const BuildRequest& request, Span post, cpu::Executor* executor) {
  const GeneratedRows matrix = generated_of(request, post.end);
  const uint32_t chunk = GeneratedOrigin{0, static_cast<uint32_t>(post.begin)}.chunk(matrix);
  const double fan_out = static_cast<double>(post.size()) * matrix.probability;
  BuiltRows built = start_rows(name_of(request.rule), matrix.rows, post.size(),
                               fan_out * static_cast<double>(matrix.rows), 8);
  const auto draw = [&](int64_t row, Sampler& /*unused*/, std::vector<int32_t>& targets) {
    alignas(64) int32_t run[cpu::kRunBuffer];
    for (cpu::GeneratedCursor cursor{row, chunk}; !cursor.done;) {
      const int count = cpu::draw_run(matrix, WeightKind::kShared, cursor, run, nullptr);
      targets.insert(targets.end(), run, run + count);
    }
    if (!request.self_connections) std::erase(targets, row);
  };
  keep_targets(built, post, fan_out, executor, draw);
  return built;
}

BuiltRows shard_by_count(const BuildRequest& request, Span post, cpu::Executor* executor) {
  const Pairs pairs = pairs_of(request);
  const bool is_total = request.rule == Rule::kFixedTotal;
  const auto rows = static_cast<double>(pairs.rows);
  const double entries = static_cast<double>(request.count) * (is_total ? 1 : rows);
  const double share = static_cast<double>(post.size()) / static_cast<double>(pairs.cols + 1);
  BuiltRows built = start_rows(name_of(request.rule), pairs.rows, post.size(), entries * share, 8);
  int64_t* counts = built.indptr.data() + 1;
  if (is_total) count_total(request, pairs, seed_of(request), counts);
  const auto draw = [&](int64_t row, Sampler& sampler, std::vector<int32_t>& targets) {
    targets.resize(is_total ? counts[row] : request.count);
    draw_row(request, pairs, row, sampler, targets);
  };
  keep_targets(built, post, entries / (rows + 1), executor, draw);
  return built;
}

}  // namespace

BuiltRows build_rows(const BuildRequest& request, cpu::Executor* executor) {
  check_request(request);
  if (request.rule == Rule::kProbability) {
    return store_generated(name_of(request.rule), generated_of(request, request.num_post),
                           WeightKind::kShared, request.self_connections, executor);
  }
  const int64_t rows = request.rule == Rule::kFixedFanIn ? request.num_post : request.num_pre;
  return build_counted(request, {0, rows}, executor);
}

BuiltRows build_shard(const BuildRequest& request, Span post, cpu::Executor* executor) {
  check_request(request);
  if (!post.lies_within(request.num_post)) {
    throw InvalidArgument(concat(name_of(request.rule), ": the shard has the neurons from ",
                                 post.begin, " up to ", post.end, "; expected a range within the ",
                                 request.num_post, " postsynaptic ones."));
  }
  if (request.rule == Rule::kProbability) return shard_by_probability(request, post, executor);
  if (request.rule == Rule::kFixedFanIn) return build_counted(request, post, executor);
  return shard_by_count(request, post, executor);
}

BuiltRows export_rows(const GeneratedRows& matrix, WeightKind kind, cpu::Executor* executor) {
  return store_generated("export", matrix, kind, true, executor);
}

}  // namespace ranvier

// Seeded random connectivity for stored matrices.
//
//   const BuiltRows built = build_rows(
//       {.rule = Rule::kFixedFanOut, .num_pre = 4000, .num_post = 4000, .count = 80, .seed = 1});
//
// A request gives one result, on any machine and with any number of threads. Users store seeds, so
// no result may ever change; docs/generated.md is the specification.
#pragma once

#include <vector>

#include "ranvier/core/generated.h"
#include "ranvier/product.h"

namespace ranvier {

enum class Rule : uint8_t {
  kProbability,  ///< Each pair, independently: the generated matrix of this seed and probability.
  kFixedFanOut,  ///< Each presynaptic neuron has `count` targets.
  kFixedFanIn,   ///< Each postsynaptic neuron has `count` sources. The rows are postsynaptic.
  kFixedTotal,   ///< There are `count` synapses in all.
};

struct BuildRequest {
  Rule rule = Rule::kProbability;
  int64_t num_pre = 0;
  int64_t num_post = 0;
  float probability = 0;  ///< For kProbability.
  int64_t count = 0;      ///< For the other rules.
  uint64_t seed = 0;
  bool self_connections = true;  ///< Whether neuron i may reach neuron i.
  bool repeats = false;          ///< Whether a pair may be drawn again. Not for kProbability.
};

/// Compressed rows that own their arrays. The indices of a row ascend.
struct BuiltRows {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<int64_t> indptr;
  std::vector<int32_t> indices;
  std::vector<float> draws;  ///< Each entry's u, from `export_rows` only.

  CompressedRows<int32_t, int64_t> view() const {
    return {rows, cols, static_cast<int64_t>(indices.size()), indices.data(), indptr.data()};
  }
};

/// Before any work, throws InvalidArgument for an impossible request, and an Error of the kind
/// "OutOfMemory" for a result larger than the machine's memory. `executor` may be null.
BuiltRows build_rows(const BuildRequest& request, cpu::Executor* executor = nullptr);

/// The synapses of `build_rows(request)` onto the neurons `post`, in memory for those alone. Rows
/// are all the presynaptic neurons, and indices count from `post.begin`; under kFixedFanIn, rows
/// are the neurons of `post`. A fixed fan-out or total still draws every synapse. Throws as above.
BuiltRows build_shard(const BuildRequest& request, Span post, cpu::Executor* executor = nullptr);

/// Stores a generated matrix, with its draws unless `kind` is kShared. Throws as above.
BuiltRows export_rows(const GeneratedRows& matrix, WeightKind kind,
                      cpu::Executor* executor = nullptr);

}  // namespace ranvier

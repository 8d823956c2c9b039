// Generated matrices. A warp draws one chunk of a row, 128 entries at a time: each lane makes four
// steps, and a running sum across the warp turns steps into columns.
#pragma once

#include "ranvier/cuda/pull.h"
#include "ranvier/cuda/push.h"

namespace ranvier::cuda::detail {

static_assert(kUnroll == 4, "a lane's entries are those of one random block");

/// Calls `visit(synapses)` on the whole warp until the chunk ends. Their weights are the u, and
/// their targets count from `first_col`.
template <class Sum, class Visit>
RANVIER_DEVICE void draw_chunk(const GeneratedRows& matrix, Draw draw, int64_t row, uint32_t chunk,
                               const Visit& visit, int64_t first_col = 0) {
  const Span columns = matrix.columns(chunk);
  int64_t last = columns.begin - 1;
  for (auto block = static_cast<uint32_t>(lane_index()); last + 1 < columns.end; block += kWarp) {
    const RandomBlock steps = matrix.steps(row, chunk, block);
    const RandomBlock words =
        draw == Draw::kNone ? RandomBlock{} : matrix.draw_words(row, chunk, block);
    const Prefix<int64_t> advance =
        warp_prefix(int64_t{steps.word[0]} + steps.word[1] + steps.word[2] + steps.word[3]);
    int64_t column = last + advance.before;
    Synapses<Sum> synapses;
    RANVIER_UNROLL
    for (int u = 0; u < kUnroll; ++u) {
      column += steps.word[u];
      const bool is_own = column >= first_col && column < columns.end;
      synapses.target[u] = is_own ? static_cast<int32_t>(column - first_col) : kNoTarget;
      synapses.weight[u] = draw_from(draw, words.word[u]);
    }
    visit(synapses);
    last += advance.total;
  }
}

/// Feeds a Sink, as in `walk_all_rows`, with each chunk of each item for which `wants(item)` holds.
/// `parts` blocks are dealt the same items, and their warps take the chunks in turn.
template <class K, class Sink, class Wants>
RANVIER_DEVICE void walk_generated(Job<K>& job, const Wants& wants) {
  using Sum = typename K::Sum;
  const Variant v = K::variant();
  const Arguments& args = job.args;
  const auto* generator = job.template array<const uint32_t>(args.generator);
  job.require(is_probability(generator[2]));
  const auto parameter = [&](int i) { return job.number(args.weights, v.weights, i); };
  const Sum base = v.counts() ? 1 : parameter(0);
  const Sum scale = v.shared_weight ? 0 : parameter(1);

  const Items<K> items(job);
  const auto parts = static_cast<uint32_t>(args.parts);
  const uint32_t first_unit = position().block % parts * kWarps + warp_index();
  const auto take_items = [&](int64_t number) {
    const Item own = items[number];
    const Kept<Item> active = keep_if(own.row != kNoTarget && wants(own), own);
    if (active.count == 0) return;
    const GeneratedOrigin origin = GeneratedOrigin::of(generator, args.is_shard != 0);
    const GeneratedRows matrix = GeneratedRows::of(args.rows, origin.end(args.cols), generator);
    const uint32_t first_chunk = origin.chunk(matrix);
    const uint32_t chunks = matrix.chunks - first_chunk;
    const uint32_t units = active.count * chunks;  // At most 2^8 x 2^23.
    for (uint32_t unit = first_unit; unit < units; unit += parts * kWarps) {
      const Item item = active[unit / chunks];
      Sink sink(job, item.row, vector_of<K>(item.visit));
      const auto feed = [&](Synapses<Sum>& drawn) {
        RANVIER_UNROLL
        for (Sum& weight : drawn.weight) weight = v.shared_weight ? base : base + scale * weight;
        share_synapses<K>(drawn, sink, origin.col > 0);
      };
      draw_chunk<Sum>(matrix, v.draw, int64_t{item.row} + origin.row, first_chunk + unit % chunks,
                      feed, origin.col);
      sink.finish();
    }
  };
  deal(items.count(), items.is_listed() ? 0 : args.run_bits, position().block / parts,
       position().blocks / parts, take_items);
}

template <class K>
RANVIER_DEVICE void push_generated(Job<K>& job) {
  const auto operand = job.by_row();
  walk_generated<K, Scatter<K>>(job, [&](Item item) {
    return !is_sparse(operand.reading) || operand.at(item.visit, item.row) != 0;
  });
}

template <class K>
RANVIER_DEVICE void pull_generated(Job<K>& job) {
  walk_generated<K, Gather<K>>(job, [](Item) { return true; });
}

/// Sets the entries' places in a zeroed bool pattern, and their u in the second result. `parts`
/// warps share a row.
template <class K>
RANVIER_DEVICE void write_generated(Job<K>& job) {
  const Arguments& args = job.args;
  const Draw draw = K::variant().draw;
  const GeneratedRows matrix =
      GeneratedRows::of(args.rows, args.cols, job.template array<const uint32_t>(args.generator));
  for (int64_t work = grid_thread() / kWarp; work < args.rows * args.parts;
       work += grid_threads() / kWarp) {
    const auto row = static_cast<int32_t>(work / args.parts);
    const auto write = [&](const Synapses<float>& drawn) {
      RANVIER_UNROLL
      for (int u = 0; u < kUnroll; ++u) {
        if (drawn.target[u] == kNoTarget) continue;
        const int64_t place = row * args.cols + drawn.target[u];
        job.template array<uint8_t>(args.result)[place] = 1;
        if (draw != Draw::kNone)
          job.template array<float>(args.second_result)[place] = drawn.weight[u];
      }
    };
    for (int64_t chunk = work % args.parts; chunk < matrix.chunks; chunk += args.parts) {
      draw_chunk<float>(matrix, draw, row, static_cast<uint32_t>(chunk), write);
    }
  }
}

}  // namespace ranvier::cuda::detail

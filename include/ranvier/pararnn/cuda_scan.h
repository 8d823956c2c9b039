// Linear recurrences. A long one is cut into chunks: one launch composes each chunk's map, a scan
// of those maps gives the value that each chunk starts from, and a last launch runs the chunks.
#pragma once

#include "ranvier/cuda/collectives.h"
#include "ranvier/pararnn/cuda_window.h"

namespace ranvier::rnn::detail {

/// The largest maps that a thread composes in registers, and that a block does in shared memory.
inline constexpr int kMostNarrow = 4;
inline constexpr int kMostComposed = 32;

struct ScanLaunch {
  Scan scan;
  Window window;
  int64_t chunk;  ///< Positions in each.
  /// The scan over the chunks' maps. Its arrays are null if there is one chunk.
  Scan summary;
  bool summarises;  ///< Write the summary's maps, instead of reading its results.

  RANVIER_HOST_DEVICE int64_t tasks() const {
    return scan.batch * summary.steps * window.tiles(scan.blocks);
  }
};

/// A tile of recurrences, over one chunk.
struct ScanTask {
  int64_t sequence, chunk, block, begin, end;

  RANVIER_DEVICE ScanTask(const ScanLaunch& launch, int64_t index) {
    const int64_t tiles = launch.window.tiles(launch.scan.blocks);
    sequence = index / tiles / launch.summary.steps;
    chunk = index / tiles % launch.summary.steps;
    block = index % tiles * launch.window.lanes + launch.window.lane();
    begin = chunk * launch.chunk;
    end = smaller(begin + launch.chunk, launch.scan.steps);
  }

  /// The value before a chunk other than the first.
  template <class T>
  RANVIER_DEVICE const T* start(const Scan& summary) const {
    return static_cast<const T*>(summary.results) + summary.vector_at(sequence, chunk - 1, block);
  }

  template <class T>
  RANVIER_DEVICE void summarise(const Scan& summary, int64_t row, int64_t column, T value) const {
    const int64_t at = summary.vector_at(sequence, chunk, block) + row;
    const bool is_offset = column == summary.size;
    // The launch that writes a summary owns its arrays.
    auto* array =
        static_cast<T*>(const_cast<void*>(is_offset ? summary.offsets : summary.matrices));
    array[is_offset ? at : at * summary.size + column] = value;
  }
};

template <class T, int kSize>
RANVIER_DEVICE void scan_narrow(const ScanLaunch& launch) {
  using Map = Affine<T, kSize>;
  const Scan& scan = launch.scan;
  for (int64_t index = position().block; index < launch.tasks(); index += position().blocks) {
    const ScanTask task(launch, index);
    const bool is_real = task.block < scan.blocks;
    Map so_far = Map::identity();
    if (!launch.summarises && task.chunk > 0 && is_real) {
      for (int k = 0; k < kSize; ++k) so_far.offset.of[k] = task.start<T>(launch.summary)[k];
    }
    for (int64_t begin = task.begin; begin < task.end; begin += launch.window.steps()) {
      const int64_t first = begin + int64_t{launch.window.slot()} * kRun;
      Map run[kRun];
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int64_t at = scan.vector_at(task.sequence, first + i, task.block);
        const bool exists = is_real && first + i < task.end;
        run[i] = exists ? scan.map_at<T, kSize>(at, first + i > 0) : Map::identity();
      }
      const Scanned<Map> maps = launch.window.compose(run);
      Vector<T, kSize> y = maps.before(so_far.offset);
      so_far = maps.total.after(so_far);
      RANVIER_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (launch.summarises || !is_real || first + i >= task.end) continue;
        y = run[i](y);
        const int64_t at = scan.vector_at(task.sequence, first + i, task.block);
        for (int k = 0; k < kSize; ++k) static_cast<T*>(scan.results)[at + k] = y.of[k];
      }
    }
    if (!launch.summarises || !is_real || launch.window.slot() > 0) continue;
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSize; ++j) task.summarise(launch.summary, i, j, so_far.matrix[i][j]);
      task.summarise(launch.summary, i, kSize, so_far.offset.of[i]);
    }
  }
}

/// A thread for each entry of the chunk's map, whose last column is the offset.
template <class T>
RANVIER_DEVICE void compose_wide(const ScanLaunch& launch, const ScanTask& task) {
  struct Maps {
    T of[2][kMostComposed][kMostComposed + 1];  // Each step reads one and writes the other.
  };
  auto& maps = shared<Maps>().of;
  const Scan& scan = launch.scan;
  const auto size = static_cast<int>(scan.size);
  for (int64_t p = task.begin; p < task.end; ++p) {
    const int64_t at = scan.vector_at(task.sequence, p, task.block);
    barrier();
    for (int entry = thread_index(); entry < size * (size + 1); entry += kBlock) {
      const int i = entry / (size + 1);
      const int k = entry % (size + 1);
      T sum = k == size ? static_cast<const T*>(scan.offsets)[at + i] : 0;
      for (int j = 0; j < size && p > 0; ++j) {
        const int stored = scan.is_adjoint ? j * size + i : i * size + j;
        const T before = p > task.begin ? maps[(p - 1) & 1][j][k] : static_cast<T>(j == k);
        sum += scaled(static_cast<const T*>(scan.matrices)[scan.matrix_at(at) + stored], before);
      }
      maps[p & 1][i][k] = sum;
      if (p + 1 == task.end) task.summarise(launch.summary, i, k, sum);
    }
  }
}

/// One step after another. A row takes a warp, or a thread if the matrix is read transposed.
template <class T>
RANVIER_DEVICE void sweep_wide(const ScanLaunch& launch, const ScanTask& task) {
  const Scan& scan = launch.scan;
  const int team = scan.is_adjoint ? 1 : kWarp;
  const int member = thread_index() % team;
  const T* before = task.chunk > 0 ? task.start<T>(launch.summary) : nullptr;
  for (int64_t p = task.begin; p < task.end; ++p) {
    const int64_t at = scan.vector_at(task.sequence, p, task.block);
    T* y = static_cast<T*>(scan.results) + at;
    for (int64_t i = thread_index() / team; i < scan.size; i += kBlock / team) {
      T sum = 0;
      for (int64_t j = member; j < scan.size && before != nullptr; j += team) {
        const int64_t stored = scan.is_adjoint ? j * scan.size + i : i * scan.size + j;
        sum += scaled(static_cast<const T*>(scan.matrices)[scan.matrix_at(at) + stored], before[j]);
      }
      sum = cuda::detail::team_sum(sum, team, 1);
      if (member == 0) y[i] = sum + static_cast<const T*>(scan.offsets)[at + i];
    }
    before = y;
    barrier();  // The next step reads what the whole block wrote.
  }
}

/// A block for each recurrence and chunk; the window has one lane.
template <class T>
RANVIER_DEVICE void scan_wide(const ScanLaunch& launch) {
  for (int64_t index = position().block; index < launch.tasks(); index += position().blocks) {
    const ScanTask task(launch, index);
    launch.summarises ? compose_wide<T>(launch, task) : sweep_wide<T>(launch, task);
  }
}

}  // namespace ranvier::rnn::detail

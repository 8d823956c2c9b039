// Reading a generated matrix on the CPU, a run of entries at a time:
//
//   for (GeneratedCursor cursor{row}; !cursor.done;) {
//     const int count = draw_run(matrix, kind, cursor, targets, draws);
//     ...
//   }
#pragma once

#include "ranvier/core/generated.h"
#include "ranvier/product.h"

namespace ranvier::cpu {

/// The most entries in a run, and the length of the buffers that receive one.
inline constexpr int kMaxRun = 512;
inline constexpr int kRunBuffer = kMaxRun + 32;

/// `generator` holds the seed's low and high word and the float32 probability. Throws
/// InvalidArgument for a size beyond kMaxNeurons, or a probability outside [0, 1] or NaN.
GeneratedRows generated_rows(int64_t rows, int64_t cols, const uint32_t* generator);

/// A place in a row; `GeneratedCursor{row}` is its start.
struct GeneratedCursor {
  int64_t row = 0;
  uint32_t chunk = 0;
  uint32_t block = 0;   ///< The chunk's next block of four entries.
  uint32_t column = 0;  ///< Of the entry before that block, if there is one.
  bool done = false;
};

/// Writes the columns of the row's next entries to `targets`, ascending and all below `cols`, and
/// their u to `draws`, which kShared leaves untouched. Returns how many, perhaps 0, and sets `done`
/// at the row's end. Both buffers hold kRunBuffer elements; those past the count are unspecified.
int draw_run(const GeneratedRows& matrix, WeightKind kind, GeneratedCursor& cursor,
             int32_t* targets, float* draws);

/// Calls `visit(targets, draws, count)` for each run of a row.
template <class Visit>
void for_each_run(const GeneratedRows& matrix, WeightKind kind, int64_t row, const Visit& visit) {
  alignas(64) int32_t targets[kRunBuffer];
  alignas(64) float draws[kRunBuffer];
  for (GeneratedCursor cursor{row}; !cursor.done;) {
    const int count = draw_run(matrix, kind, cursor, targets, draws);
    visit(targets, draws, count);
  }
}

/// Writes the whole matrix, row-major: 1 or 0 to `pattern`, and u or 0 to `draws`, which kShared
/// leaves untouched.
void write_dense(const GeneratedRows& matrix, WeightKind kind, uint8_t* pattern, float* draws,
                 Executor* executor = nullptr);

}  // namespace ranvier::cpu

// Runs the generated kernel of a fused loop under the emulator. It is linked with that kernel.
//
// Standard input has int64 words: groups, blocks, threads, shared bytes, scratch bytes, steps,
// reverse, the first seed and how many, the numbers of results, all buffers, constants before the
// carries and carries, and each buffer's bytes. The arguments' contents follow. Standard output
// gets the results' contents, for each seed.
#include <cstdio>
#include <vector>

#include "cuda/emulator.h"
#include "ranvier/fuse/cuda_launch.h"

using ranvier::fuse::CudaLaunch;

extern "C" void ranvier_loop(CudaLaunch launch);
extern "C" [[gnu::weak]] void ranvier_gather(CudaLaunch launch);
extern "C" [[gnu::weak]] void ranvier_table(CudaLaunch batch);

int main() {
  const auto read = [](auto* target, size_t count) {
    return count == 0 || std::fread(target, sizeof(*target), count, stdin) == count;
  };
  struct {
    int64_t groups, blocks, threads, shared_bytes, scratch_bytes, steps, reverse, seed, seeds;
    int64_t results, all, constants, carries;
  } head{};
  if (!read(&head, 1)) return 1;
  std::vector<int64_t> sizes(head.all);
  if (!read(sizes.data(), sizes.size())) return 1;
  std::vector<std::vector<char>> buffers;
  std::vector<void*> addresses;
  for (int64_t k = 0; k < head.all; ++k) {
    addresses.push_back(buffers.emplace_back(sizes[k]).data());
    if (k >= head.results && !read(buffers[k].data(), sizes[k])) return 1;
  }
  for (int64_t seed = head.seed; seed < head.seed + head.seeds; ++seed) {
    for (int64_t k = 0; k < head.results; ++k) buffers[k].assign(sizes[k], 0x5a);
    // Under every other seed the carries start in their results, as when XLA aliases them.
    for (int64_t k = 0; k < head.carries; ++k) {
      const int64_t first = head.results + head.constants + k;
      if (seed % 2 == 0) buffers[k] = buffers[first];
      addresses[first] = buffers[seed % 2 == 0 ? k : first].data();
    }
    std::vector<char> scratch(head.scratch_bytes);
    const auto launch = [&](bool is_loop, const CudaLaunch& parameter) {
      if (!is_loop) return ranvier_table(parameter);
      ranvier::testing::emulate_together(
          head.blocks, head.threads, head.shared_bytes, seed, [&] { ranvier_loop(parameter); },
          head.groups);
      if (ranvier_gather == nullptr) return;
      ranvier::testing::emulate(2, 1, seed, [&] { ranvier_gather(parameter); });
    };
    ranvier::fuse::for_each_launch(head.steps, head.reverse != 0, scratch.data(), addresses.data(),
                                   head.all, launch);
    for (int64_t k = 0; k < head.results; ++k) {
      if (sizes[k] > 0) std::fwrite(buffers[k].data(), 1, sizes[k], stdout);
    }
  }
}

# The sources that are not optimised like the rest.
if(RANVIER_SANITIZE)
  # Only this build precompiles headers: clang-tidy reads the other, and cannot load GCC's.
  target_precompile_headers(ranvier PRIVATE
    <algorithm> <cmath> <functional> <map> <memory> <mutex> <sstream> <string> <vector>)
  # Inlining under sanitizers triples this file's build.
  set_source_files_properties(src/pararnn/cpu.cc PROPERTIES
    COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
  return()
endif()

# Code that plans, generates source or waits for a compiler is built for size, which also builds
# fastest. The second filter leaves out what runs in every call or step.
set(cold_sources ${engine_sources})
list(FILTER cold_sources INCLUDE REGEX "^src/(toolchain|kernel|fuse|layout)/|/pararnn/cuda\\.cc$")
list(FILTER cold_sources EXCLUDE REGEX
  "/(toolchain/(hash|cuda_driver)|kernel/kernel|fuse/cpu/(event_lists|groups|loop|routines|run|sparse_sums|sweep|tally|team|visit)|layout/cpu)\\.cc$")
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS -Os)

# These kernels are vectorised and unrolled by hand; -O3 would only multiply their code.
set_source_files_properties(src/cpu/dense/products.cc PROPERTIES COMPILE_OPTIONS -O2)

# GCC vectorises the nonlinearities' choices only if it may ignore traps.
set_source_files_properties(src/pararnn/cpu.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

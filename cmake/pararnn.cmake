# Recurrences over time. GCC vectorises the nonlinearities' choices only if it may ignore traps.
target_sources(ranvier PRIVATE src/pararnn/cpu.cc src/pararnn/cuda.cc)
if(NOT RANVIER_SANITIZE)
  set_source_files_properties(src/pararnn/cpu.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
  set_source_files_properties(src/pararnn/cuda.cc PROPERTIES COMPILE_OPTIONS -Os)
endif()

ranvier_add_test(jit)
target_include_directories(test_jit PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(test_jit PRIVATE RANVIER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Never built: it gives clang-tidy the compile commands of these files.
add_library(jit_linted OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/fuzz/parser_fuzzer.cc
  ${PROJECT_SOURCE_DIR}/examples/kernels/lif_step.cc ${PROJECT_SOURCE_DIR}/benchmarks/floor.cc)
target_include_directories(jit_linted PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(jit_linted PRIVATE ranvier)

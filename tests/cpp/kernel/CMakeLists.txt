ranvier_add_test(kernel)
target_include_directories(test_kernel PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(test_kernel PRIVATE RANVIER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Never built: it gives clang-tidy the compile commands of these files.
add_library(kernel_linted OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/fuzz/parser_fuzzer.cc
  ${PROJECT_SOURCE_DIR}/examples/kernels/lif_step.cc ${PROJECT_SOURCE_DIR}/benchmarks/floor.cc)
target_include_directories(kernel_linted PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kernel_linted PRIVATE ranvier)

ranvier_add_test(fuse)
target_compile_definitions(test_fuse PRIVATE RANVIER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

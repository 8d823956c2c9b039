ranvier_add_test(toolchain)

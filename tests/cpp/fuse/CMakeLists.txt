ranvier_add_test(fuse)

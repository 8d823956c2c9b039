ranvier_add_test(custom)

ranvier_add_test(cpu)

ranvier_add_test(generated)

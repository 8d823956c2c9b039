ranvier_add_test(layout)
target_sources(test_layout PRIVATE ../cuda/emulator.cc)
# Lets the tests count calls of operator new.
target_link_options(test_layout PRIVATE -Wl,--wrap=_Znwm)

ranvier_add_test(cuda)

# Where the Python on the path keeps NVRTC's wheel, for machines without a CUDA toolkit.
execute_process(COMMAND python -c "import sysconfig; print(sysconfig.get_path('purelib'))"
  OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
target_compile_definitions(test_cuda PRIVATE
  RANVIER_WHEEL_NVRTC="${site_packages}/nvidia/cu13/lib/libnvrtc.so.13")

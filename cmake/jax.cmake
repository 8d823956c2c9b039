# The shared library that the Python package loads: the engine, its C interface and XLA handlers.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE jaxlib_dir OUTPUT_STRIP_TRAILING_WHITESPACE
  RESULT_VARIABLE jaxlib_missing ERROR_QUIET)
if(jaxlib_missing)
  message(FATAL_ERROR "RANVIER_JAX needs XLA's headers: "
    "run `${Python_EXECUTABLE} -m pip install jaxlib==0.10.2`.")
endif()

add_library(ranvier_jax MODULE ${adapter_sources})
target_compile_definitions(ranvier_jax PRIVATE RANVIER_VERSION="${PROJECT_VERSION}")
target_include_directories(ranvier_jax PRIVATE src)
target_include_directories(ranvier_jax SYSTEM PRIVATE ${jaxlib_dir}/include)
target_link_libraries(ranvier_jax PRIVATE ranvier)
target_link_options(ranvier_jax PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")

install(TARGETS ranvier_jax DESTINATION lib COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY include DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

# The compiler of users' kernels. It spends its time waiting for other programs, so all but the
# hash and the call path is built for size, which also builds fastest.
file(GLOB jit_cold_sources CONFIGURE_DEPENDS src/jit/*.cc)
list(FILTER jit_cold_sources EXCLUDE REGEX "/(hash|kernel)\\.cc$")
if(NOT RANVIER_SANITIZE)
  set_source_files_properties(${jit_cold_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()

# Where `ranvier::jit::build` finds the kernels' headers in an installed package.
include(GNUInstallDirs)
target_compile_definitions(ranvier INTERFACE
  $<INSTALL_INTERFACE:RANVIER_INCLUDE_DIR="$<INSTALL_PREFIX>/${CMAKE_INSTALL_INCLUDEDIR}">)

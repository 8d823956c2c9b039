# The CMake package: find_package(ranvier) gives the target ranvier::ranvier.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Where the compilers that run later find the headers: see ranvier/include_directory.h.
target_compile_definitions(ranvier INTERFACE
  $<BUILD_INTERFACE:RANVIER_INCLUDE_DIR="${PROJECT_SOURCE_DIR}/include">
  $<INSTALL_INTERFACE:RANVIER_INCLUDE_DIR="$<INSTALL_PREFIX>/${CMAKE_INSTALL_INCLUDEDIR}">)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ranvier)
install(TARGETS ranvier EXPORT ranvier-targets COMPONENT cpp)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT cpp)
install(EXPORT ranvier-targets NAMESPACE ranvier:: DESTINATION ${package_dir} COMPONENT cpp)
write_basic_package_version_file(ranvier-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ranvier-config.cmake ${PROJECT_BINARY_DIR}/ranvier-config-version.cmake
  DESTINATION ${package_dir} COMPONENT cpp)

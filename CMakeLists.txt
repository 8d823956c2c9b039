cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(ranvier VERSION ${version} LANGUAGES CXX)

option(RANVIER_JAX "Build the library that the Python package loads (needs jaxlib)" OFF)
option(RANVIER_TESTS "Build the C++ tests" OFF)
option(RANVIER_SANITIZE "Build under AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT RANVIER_SANITIZE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(RANVIER_SANITIZE)
  add_compile_options(-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/engine/*.cc src/cuda/*.cc src/jit/*.cc)
add_library(ranvier STATIC ${engine_sources})
add_library(ranvier::ranvier ALIAS ranvier)
target_compile_features(ranvier PUBLIC cxx_std_20)
target_compile_definitions(ranvier PRIVATE RANVIER_VERSION="${PROJECT_VERSION}")
target_include_directories(ranvier
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(ranvier PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(RANVIER_SANITIZE)
  # Only this build precompiles headers: clang-tidy reads the other, and cannot load GCC's.
  target_precompile_headers(ranvier PRIVATE
    <algorithm> <cmath> <functional> <map> <memory> <mutex> <sstream> <string> <vector>)
  # Inlining under sanitizers triples this file's build.
  set_source_files_properties(src/pararnn/cpu.cc PROPERTIES
    COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
endif()

include(cmake/cuda.cmake)
include(cmake/fuse.cmake)
include(cmake/jit.cmake)
include(cmake/layout.cmake)
include(cmake/package.cmake)
include(cmake/pararnn.cmake)
if(RANVIER_JAX)
  include(cmake/jax.cmake)
endif()
if(RANVIER_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

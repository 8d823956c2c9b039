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

# The adapters are src/capi/ and every folder named xla. All else is the engine.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cc)
set(adapter_sources ${engine_sources})
list(FILTER adapter_sources INCLUDE REGEX "/(capi|xla)/")
list(REMOVE_ITEM engine_sources ${adapter_sources})

add_library(ranvier STATIC ${engine_sources})
add_library(ranvier::ranvier ALIAS ranvier)
target_compile_features(ranvier PUBLIC cxx_std_20)
target_compile_definitions(ranvier PRIVATE RANVIER_VERSION="${PROJECT_VERSION}")
target_include_directories(ranvier
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(ranvier PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/optimization.cmake)
include(cmake/device_headers.cmake)
include(cmake/package.cmake)
if(RANVIER_JAX)
  include(cmake/jax.cmake)
endif()
if(RANVIER_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

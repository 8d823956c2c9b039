find_package(GTest QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest SYSTEM
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz)
  FetchContent_MakeAvailable(googletest)
endif()

if(RANVIER_SANITIZE)
  # A program with no tests, whose precompiled header the others share.
  file(CONFIGURE OUTPUT empty.cc CONTENT "")
  add_executable(test_headers ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
  target_compile_features(test_headers PRIVATE cxx_std_20)
  target_link_libraries(test_headers PRIVATE GTest::gmock GTest::gtest_main)
  target_precompile_headers(test_headers PRIVATE <gmock/gmock.h> <cmath> <random>)
endif()

# Builds the folder's sources into the program test_<name>. Assertions are slow to optimise, so
# test sources take -O1; the engine they link is built as it ships.
function(ranvier_add_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(test_${name} ${sources})
  if(RANVIER_SANITIZE)
    target_precompile_headers(test_${name} REUSE_FROM test_headers)
  else()
    target_compile_options(test_${name} PRIVATE -O1)
  endif()
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src
    ${PROJECT_SOURCE_DIR}/tests/cpp)
  target_link_libraries(test_${name} PRIVATE ranvier GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

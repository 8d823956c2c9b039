# cmake -B build -DCMAKE_PREFIX_PATH=<where Ranvier is installed> && cmake --build build
cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
project(coba LANGUAGES CXX)

find_package(ranvier REQUIRED)
add_executable(coba coba.cc)
target_link_libraries(coba PRIVATE ranvier::ranvier)

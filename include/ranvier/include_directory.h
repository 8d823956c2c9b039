// Where the compiler that Ranvier starts at run time finds Ranvier's headers.
#pragma once

#include <string>

// The CMake target ranvier::ranvier defines this.
#ifndef RANVIER_INCLUDE_DIR
#define RANVIER_INCLUDE_DIR ""
#endif

namespace ranvier {

/// The environment variable RANVIER_INCLUDE_DIR if it is set, or else `installed`. As a default
/// argument, it gives the place of the package that the calling program was built with.
std::string default_include_directory(const char* installed = RANVIER_INCLUDE_DIR);

}  // namespace ranvier

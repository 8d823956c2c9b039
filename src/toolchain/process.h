// Runs another program: from an argument list, with no shell, under a time limit.
#pragma once

#include <string>
#include <vector>

namespace ranvier::toolchain {

struct ProcessResult {
  bool succeeded = false;
  bool timed_out = false;
  /// The start of standard output and standard error, and how the program ended if it was killed
  /// or could not start.
  std::string output;
};

/// `arguments[0]` is a path. At the limit, the program and all that it started are killed.
/// `temporary_directory`, unless empty, becomes its TMPDIR.
ProcessResult run_process(const std::vector<std::string>& arguments, double limit_seconds,
                          const std::string& temporary_directory = "");

/// The arguments as a person would type them into a shell.
std::string display_command(const std::vector<std::string>& arguments);

}  // namespace ranvier::toolchain

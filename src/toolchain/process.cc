#include "toolchain/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>

#include "toolchain/files.h"
#include "toolchain/text.h"

namespace ranvier::toolchain {
namespace {

constexpr size_t kMostOutput = 1 << 20;

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// Starts the program as the leader of a new process group. Returns 0 or an errno.
int spawn(const Strings& arguments, const std::string& temporary_directory, int output, pid_t& id) {
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  std::string temporary = "TMPDIR=" + temporary_directory;
  std::vector<char*> variables;
  if (!temporary_directory.empty()) variables.push_back(temporary.data());
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (temporary_directory.empty() || !std::string_view(*variable).starts_with("TMPDIR=")) {
      variables.push_back(*variable);
    }
  }
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error =
      posix_spawn(&id, words[0], &actions, &attributes, words.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Waits briefly for output and keeps it. Returns the bytes read: 0 at the end, -1 if none came.
ssize_t collect(int pipe, int wait_ms, std::string& output) {
  pollfd request{pipe, POLLIN, 0};
  if (poll(&request, 1, wait_ms) <= 0) return -1;
  char buffer[16384];
  const ssize_t count = read(pipe, buffer, sizeof(buffer));
  if (count > 0 && output.size() < kMostOutput) output.append(buffer, static_cast<size_t>(count));
  return count;
}

}  // namespace

ProcessResult run_process(const Strings& arguments, double limit_seconds,
                          const std::string& temporary_directory) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw_file_error("make a pipe for", arguments[0]);
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  pid_t id = 0;
  if (const int error = spawn(arguments, temporary_directory, writer.get(), id)) {
    return {.output = cat({"Cannot run ", arguments[0], ": ", std::strerror(error), "."})};
  }
  writer.reset();

  // The pipe's end and the program's are separate events: a compiler cache's daemon may keep the
  // pipe open, and a program may close it and carry on.
  ProcessResult result;
  const double deadline = now() + limit_seconds;
  int status = 0;
  for (pid_t ended = 0; ended == 0 || (ended < 0 && errno == EINTR);) {
    if (collect(reader.get(), 50, result.output) == 0) usleep(200);
    if (!result.timed_out && now() > deadline) {
      result.timed_out = true;
      kill(-id, SIGKILL);
    }
    ended = waitpid(id, &status, WNOHANG);
  }
  while (result.output.size() < kMostOutput && collect(reader.get(), 0, result.output) > 0) {
  }
  if (WIFSIGNALED(status) && !result.timed_out) {
    result.output +=
        cat({"\n", arguments[0], " was ended by a signal: ", strsignal(WTERMSIG(status))});
  }
  result.succeeded = status == 0 && !result.timed_out;
  return result;
}

std::string display_command(const Strings& arguments) {
  Strings words;
  for (const std::string& argument : arguments) {
    if (!argument.empty() &&
        argument.find_first_of(" \t\n\"'\\$`&|;<>()[]*?#~!") == std::string::npos) {
      words.push_back(argument);
      continue;
    }
    std::string quoted = "'";
    for (const char c : argument) quoted += c == '\'' ? "'\\''" : std::string(1, c);
    words.push_back(quoted + "'");
  }
  return join(words, " ");
}

}  // namespace ranvier::toolchain

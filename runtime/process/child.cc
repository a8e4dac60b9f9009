#include "runtime/process/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/store/descriptor.h"

namespace troupe {
namespace {

absl::StatusOr<Descriptor> OpenLog(const std::string& path) {
  Descriptor log(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.valid()) return absl::ErrnoToStatus(errno, "cannot write " + path);
  return log;
}

// Like fork, but the child reads nothing and writes to these descriptors.
absl::StatusOr<pid_t> ForkTo(int out, int err) {
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  if (pid == 0) {
    dup2(nothing.get(), STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
  }
  return pid;
}

absl::StatusOr<std::string> FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (access(name.c_str(), X_OK) == 0) return name;
    return absl::ErrnoToStatus(errno, "cannot run " + name);
  }
  const char* path = std::getenv("PATH");
  for (const std::string_view folder :
       absl::StrSplit(path != nullptr ? path : "/usr/bin:/bin", ':', absl::SkipEmpty())) {
    std::error_code ignored;
    std::string program = std::filesystem::absolute(folder, ignored) / name;
    if (std::filesystem::is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0) {
      return program;
    }
  }
  return absl::NotFoundError(name + " is not on PATH");
}

std::vector<char*> PointersTo(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

absl::StatusOr<pid_t> Start(const Command& command, int out, int err,
                            const std::vector<int>& shared = {}) {
  TROUPE_ASSIGN_OR_RETURN(const std::string program, FindProgram(command.argv[0]));
  const std::string folder = command.folder.empty() ? "." : command.folder;
  if (!command.folder.empty() && access(folder.c_str(), X_OK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot enter " + folder);
  }
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!command.variables.contains(name)) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.variables) variables.push_back(name + "=" + value);
  const std::vector<char*> argv = PointersTo(command.argv);
  const std::vector<char*> envp = PointersTo(variables);
  const pid_t parent = getpid();

  // Until exec, a signal would run the parent's handlers in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  auto pid = ForkTo(out, err);
  if (!pid.ok() || *pid > 0) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return pid;
  }
  for (const int handled : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) std::signal(handled, SIG_DFL);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  setpgid(0, 0);
  if (shared.empty()) prctl(PR_SET_PDEATHSIG, SIGTERM);
  for (const int descriptor : shared) fcntl(descriptor, F_SETFD, 0);
  if (getppid() == parent && (command.folder.empty() || chdir(folder.c_str()) == 0)) {
    execve(program.c_str(), argv.data(), envp.data());
  }
  _exit(127);
}

// sigabbrev_np needs a newer glibc than many clusters have.
std::string SignalName(int number) {
  constexpr auto kNames = std::to_array<std::pair<int, const char*>>({{SIGHUP, "SIGHUP"},
                                                                      {SIGINT, "SIGINT"},
                                                                      {SIGQUIT, "SIGQUIT"},
                                                                      {SIGILL, "SIGILL"},
                                                                      {SIGTRAP, "SIGTRAP"},
                                                                      {SIGABRT, "SIGABRT"},
                                                                      {SIGBUS, "SIGBUS"},
                                                                      {SIGFPE, "SIGFPE"},
                                                                      {SIGKILL, "SIGKILL"},
                                                                      {SIGUSR1, "SIGUSR1"},
                                                                      {SIGSEGV, "SIGSEGV"},
                                                                      {SIGUSR2, "SIGUSR2"},
                                                                      {SIGPIPE, "SIGPIPE"},
                                                                      {SIGALRM, "SIGALRM"},
                                                                      {SIGTERM, "SIGTERM"},
                                                                      {SIGXCPU, "SIGXCPU"},
                                                                      {SIGXFSZ, "SIGXFSZ"},
                                                                      {SIGSYS, "SIGSYS"}});
  for (const auto& [known, name] : kNames) {
    if (known == number) return name;
  }
  return absl::StrCat("signal ", number);
}

absl::StatusOr<Death> RunWithin(const Command& command, int out, int err, absl::Duration timeout) {
  TROUPE_ASSIGN_OR_RETURN(const pid_t pid, Start(command, out, err));
  for (absl::Duration waited; waited < timeout;) {
    if (std::optional<Death> death = ReapChild(pid)) return *std::move(death);
    const absl::Duration pause =
        std::clamp(waited / 10, absl::Milliseconds(1), absl::Milliseconds(50));
    absl::SleepFor(pause);
    waited += pause;
  }
  kill(-pid, SIGKILL);
  KillAndReap(pid);
  return absl::DeadlineExceededError(
      absl::StrCat(command.argv[0], " did not end within ", absl::FormatDuration(timeout)));
}

std::string ContentsOf(const Descriptor& file) {
  std::string text(std::max<off_t>(0, lseek(file.get(), 0, SEEK_END)), '\0');
  text.resize(std::max<ssize_t>(0, pread(file.get(), text.data(), text.size(), 0)));
  return text;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const Command& command, const std::string& log_path) {
  TROUPE_ASSIGN_OR_RETURN(const Descriptor log, OpenLog(log_path));
  return Start(command, log.get(), log.get());
}

absl::StatusOr<pid_t> SpawnSharing(const Command& command, const std::vector<int>& shared) {
  return Start(command, STDERR_FILENO, STDERR_FILENO, shared);
}

std::optional<Death> ReapChild(pid_t child) {
  int status = 0;
  const pid_t pid = waitpid(child, &status, WNOHANG);
  if (pid <= 0) return std::nullopt;
  if (WIFSIGNALED(status))
    return Death{pid, false, "was killed by " + SignalName(WTERMSIG(status))};
  return Death{pid, WEXITSTATUS(status) == 0,
               absl::StrCat("exited with status ", WEXITSTATUS(status)), WEXITSTATUS(status)};
}

std::optional<Death> Reap() { return ReapChild(-1); }

absl::StatusOr<Death> RunToEnd(const Command& command, absl::Duration timeout) {
  return RunWithin(command, STDOUT_FILENO, STDERR_FILENO, timeout);
}

absl::StatusOr<Captured> Capture(const std::vector<std::string>& argv, absl::Duration timeout) {
  // Unlike pipes, these need no reading while the child runs.
  const Descriptor out(memfd_create("out", MFD_CLOEXEC));
  const Descriptor err(memfd_create("err", MFD_CLOEXEC));
  if (!out.valid() || !err.valid()) return absl::ErrnoToStatus(errno, "cannot run " + argv[0]);
  TROUPE_ASSIGN_OR_RETURN(Death death, RunWithin({.argv = argv}, out.get(), err.get(), timeout));
  return Captured{std::move(death), ContentsOf(out), ContentsOf(err)};
}

void KillAndReap(pid_t pid) {
  kill(pid, SIGKILL);
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

absl::StatusOr<bool> Detach(const std::string& log_path) {
  TROUPE_ASSIGN_OR_RETURN(const Descriptor log, OpenLog(log_path));
  TROUPE_ASSIGN_OR_RETURN(const pid_t pid, ForkTo(log.get(), log.get()));
  if (pid == 0) setsid();
  return pid == 0;
}

std::string SiblingProgram(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(name);
}

}  // namespace troupe

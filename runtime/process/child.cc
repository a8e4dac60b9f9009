#include "runtime/process/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/store/descriptor.h"

namespace troupe {
namespace {

// Like fork, but the child reads nothing and writes to the log.
absl::StatusOr<pid_t> ForkToLog(const std::string& log_path) {
  const Descriptor log(open(log_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.valid()) return absl::ErrnoToStatus(errno, "cannot write " + log_path);
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  if (pid == 0) {
    dup2(nothing.get(), STDIN_FILENO);
    dup2(log.get(), STDOUT_FILENO);
    dup2(log.get(), STDERR_FILENO);
  }
  return pid;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& argv, const std::string& log_path) {
  if (access(argv[0].c_str(), X_OK) != 0)
    return absl::ErrnoToStatus(errno, "cannot run " + argv[0]);
  std::vector<char*> pointers(argv.size() + 1);
  for (size_t i = 0; i < argv.size(); ++i) pointers[i] = const_cast<char*>(argv[i].c_str());
  const pid_t parent = getpid();

  // Until exec, a signal would run the parent's handlers in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  auto pid = ForkToLog(log_path);
  if (!pid.ok() || *pid > 0) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return pid;
  }
  for (const int handled : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) std::signal(handled, SIG_DFL);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() == parent) execv(pointers[0], pointers.data());
  _exit(127);
}

std::optional<Death> Reap() {
  int status = 0;
  const pid_t pid = waitpid(-1, &status, WNOHANG);
  if (pid <= 0) return std::nullopt;
  if (WIFSIGNALED(status)) {
    const char* name = sigabbrev_np(WTERMSIG(status));
    return Death{pid, false,
                 name != nullptr ? absl::StrCat("was killed by SIG", name)
                                 : absl::StrCat("was killed by signal ", WTERMSIG(status))};
  }
  return Death{pid, WEXITSTATUS(status) == 0,
               absl::StrCat("exited with status ", WEXITSTATUS(status))};
}

void KillAndReap(pid_t pid) {
  kill(pid, SIGKILL);
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

absl::StatusOr<bool> Detach(const std::string& log_path) {
  TROUPE_ASSIGN_OR_RETURN(const pid_t pid, ForkToLog(log_path));
  if (pid == 0) setsid();
  return pid == 0;
}

std::string SiblingProgram(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(name);
}

}  // namespace troupe

#include "tools/job/launcher.h"

#include <algorithm>
#include <iostream>

#include "runtime/base/status.h"
#include "runtime/config/text.h"
#include "runtime/process/child.h"
#include "runtime/python/guest.h"
#include "tools/job/paths.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// It may have to make its Python first.
constexpr absl::Duration kHelpTimeout = absl::Minutes(30);

}  // namespace

absl::StatusOr<fs::path> FindRepoRoot(const std::string& named) {
  std::error_code error;
  fs::path root = fs::canonical(named, error);
  if (!error && fs::is_directory(root, error)) return root;
  return absl::InvalidArgumentError(absl::StrCat(
      "--repo-root-path ", Printable(named, 1024), ": ", error ? error.message() : "not a folder",
      "; name the folder of your Python code, or drop the flag"));
}

absl::StatusOr<Launcher> FindLauncher(std::span<const std::string> words,
                                      const std::optional<fs::path>& repo_root) {
  const std::string named = Printable(words[0], 1024);
  if (!words[0].ends_with(".py")) {
    return absl::InvalidArgumentError(absl::StrCat(
        named, " is neither a flag nor a launcher, which is a .py file; ",
        words[0].ends_with(".toml") ? "name a config with --config-path" : "see --help"));
  }
  std::error_code error;
  fs::path script = words[0];
  if (!fs::exists(script, error) && repo_root) script = *repo_root / script;
  if (!fs::exists(script, error)) script = Locate(words[0]);
  if (!fs::is_regular_file(script, error)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no launcher ", named, "; give its path from here or from --repo-root-path"));
  }
  Launcher launcher = {
      .script = fs::canonical(fs::absolute(script).parent_path(), error) / script.filename(),
      .arguments = {words.begin() + 1, words.end()},
      .folder = repo_root.value_or(fs::current_path(error)),
      .repo_root = repo_root.value_or("")};
  if (!IsStorable(launcher)) {
    return absl::InvalidArgumentError(
        "the launcher's path or arguments are not UTF-8, so they cannot be stored as typed; "
        "rename the file, or encode the argument");
  }
  return launcher;
}

bool AsksForHelp(const Launcher& launcher) {
  const std::vector<std::string>& words = launcher.arguments;
  const auto flags_end = std::ranges::find(words, "--");
  return std::find(words.begin(), flags_end, "--help") != flags_end ||
         (words.size() == 1 && words[0] == "-h");
}

absl::Status ShowHelp(const Launcher& launcher, const std::string& python,
                      const std::string& service) {
  std::vector<std::string> argv = launcher.arguments;
  argv.insert(argv.begin(), launcher.script);
  Guest guest({.service = service, .executable = python, .launcher = launcher});
  TROUPE_ASSIGN_OR_RETURN(const Json help,
                          guest.Call("launcher_help", {{"argv", argv}}, {.total = kHelpTimeout}));
  if (help.is_string()) std::cout << help.get<std::string>();
  return absl::OkStatus();
}

absl::Status RunLauncher(const Launcher& launcher, absl::Duration timeout) {
  Command command = SurroundingsOf(launcher);
  command.argv = {"python3", "-u", launcher.script};
  command.argv.insert(command.argv.end(), launcher.arguments.begin(), launcher.arguments.end());
  const std::string name = "the launcher " + launcher.script;
  const absl::StatusOr<Death> death = RunToEnd(command, timeout);
  if (absl::IsDeadlineExceeded(death.status())) {
    return absl::DeadlineExceededError(absl::StrCat(name, " did not end within ",
                                                    absl::FormatDuration(timeout),
                                                    " (faults.startup_timeout_seconds)"));
  }
  TROUPE_RETURN_IF_ERROR(Annotate(death.status(), name));
  return death->clean ? absl::OkStatus() : absl::AbortedError(absl::StrCat(name, " ", death->how));
}

}  // namespace troupe

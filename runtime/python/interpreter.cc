#include "runtime/python/interpreter.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "runtime/base/variable.h"
#include "runtime/config/carried.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string Interpreter(const std::string& executable) {
  std::error_code ignored;
  // A Python does not travel with a job, so a node that lacks the config's takes its own.
  const bool left_behind = !Variable(kCarriedVariable).empty() && executable.starts_with('/') &&
                           !fs::exists(executable, ignored);
  std::string name = executable.empty() || left_behind ? Variable("TROUPE_PYTHON") : executable;
  if (name.empty()) return "python3";
  // It may run in a launcher's folder.
  return name.find('/') == std::string::npos ? name : fs::absolute(name, ignored).string();
}

// The folder that holds the package, in an installation or a checkout; or nothing.
std::string PackageFolder() {
  for (const char* relative : {"../share/troupe/python", "../../../tools/python"}) {
    std::error_code error;
    const fs::path folder = fs::canonical(SiblingProgram(relative), error);
    if (!error && fs::exists(folder / "troupe/__main__.py", error)) return folder;
  }
  return "";
}

}  // namespace

Command InPython(const std::string& executable, std::string_view service, Command command) {
  if (const std::string package = PackageFolder(); !package.empty()) {
    std::string& path =
        command.variables.try_emplace("PYTHONPATH", Variable("PYTHONPATH")).first->second;
    // First, so that a copy of another version from pip is not the one that answers.
    path = absl::StrCat(package, path.empty() ? "" : ":", path);
  }
  // Every guest must find the same data, even if a launcher takes it from a set.
  if (Variable("PYTHONHASHSEED").empty()) command.variables["PYTHONHASHSEED"] = "0";
  command.argv = {Interpreter(executable), "-P", "-u", "-m", "troupe", std::string(service)};
  return command;
}

}  // namespace troupe

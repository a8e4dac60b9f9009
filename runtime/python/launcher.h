#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/process/child.h"
#include "runtime/store/store.h"

namespace troupe {

// The user's Python script. All paths are absolute.
struct Launcher {
  std::string script;  // Empty if this only says where a Python environment's code is.
  std::vector<std::string> arguments;
  std::string folder;     // Where it runs.
  std::string repo_root;  // Goes first on PYTHONPATH; may be empty.
};

// Whether WriteLauncher can keep it as it is, which needs UTF-8.
bool IsStorable(const Launcher& launcher);
absl::Status WriteLauncher(Store& store, const Launcher& launcher);
absl::StatusOr<std::optional<Launcher>> ReadLauncher(const Store& store);

// A command with no argv yet, in the launcher's folder and with its code on PYTHONPATH.
Command SurroundingsOf(const Launcher& launcher);

}  // namespace troupe

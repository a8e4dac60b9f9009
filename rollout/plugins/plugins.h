#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/config/config.h"
#include "troupe/plugin.h"

namespace troupe::plugins {

// What the libraries of env.plugins have registered. They stay loaded until the process ends.
struct Plugins {
  std::map<std::string, plugin::Environment* (*)(plugin::EnvironmentSetup&)> environments;
  std::map<std::string, plugin::Term* (*)(plugin::TermSetup&)> terms;
};

absl::StatusOr<Plugins> Load(const LoadedConfig& loaded);

}  // namespace troupe::plugins

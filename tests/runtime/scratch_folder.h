#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/log/check.h"

namespace troupe {

// A new, empty folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder() { PCHECK(mkdtemp(path_.data()) != nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
};

}  // namespace troupe

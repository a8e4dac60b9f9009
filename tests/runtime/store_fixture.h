#pragma once

#include <sys/resource.h>

#include <csignal>
#include <memory>
#include <string_view>

#include "runtime/store/store.h"
#include "tests/runtime/scratch_folder.h"
#include "tests/support/status.h"

namespace troupe {

// An empty store.
class StoreFixture : public testing::Test {
 protected:
  absl::Status Write(std::string_view path, std::string_view bytes) {
    return store_->Write(path, bytes, Store::Durability::kSurvivesKill);
  }

  // Calls `write` while files cannot outgrow `bytes`, so that it fails partway as on a full disk.
  template <typename Function>
  static absl::Status WithRoomFor(rlim_t bytes, Function write) {
    rlimit before{};
    PCHECK(getrlimit(RLIMIT_FSIZE, &before) == 0);
    const rlimit limit = {bytes, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    PCHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    absl::Status status = write();
    PCHECK(setrlimit(RLIMIT_FSIZE, &before) == 0);
    std::signal(SIGXFSZ, handler);
    return status;
  }

  const ScratchFolder scratch_;
  const std::unique_ptr<Store> store_ = OpenFolderStore(scratch_.path());
};

}  // namespace troupe

#pragma once

#include <string>

#include "proto/config.pb.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/store.h"

namespace troupe::controller {

// Is the controller of the job that `store` is set up for, listening on `host`, until the job ends,
// and then ends the process. `lock` is the run's controller lock.
[[noreturn]] void RunServer(const Config& config, Store& store, const FileLock& lock,
                            const std::string& host);

}  // namespace troupe::controller

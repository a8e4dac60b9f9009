#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/config/config.h"
#include "runtime/config/cosmos.h"
#include "runtime/config/cosmos_file.h"

namespace troupe::config_internal {

struct Translation {
  std::vector<Override> settings;  // Of Troupe's keys, each with the origin of the file's.
  std::vector<std::string> notices;
};

struct Learners {
  int64_t replicas = 1;
  int64_t data_ranks = 1;  // In each replica.
};

// Reads all that bears on what is learned, and leaves its errors in `file`.
Translation Translate(CosmosFile& file, const Learners& learners, const CosmosLaunch& launch);

}  // namespace troupe::config_internal

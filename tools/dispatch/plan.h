#pragma once

#include <string>
#include <vector>

#include "proto/config.pb.h"
#include "runtime/protocol/messages.h"

namespace troupe {

// The replicas that a job starts with, and where they go. It says nothing of any one target.
struct Plan {
  struct Replica {
    Slot slot;
    std::vector<int> nodes;
    std::vector<int> gpus;
  };

  int nodes = 1;
  std::vector<Replica> replicas;
};

Plan MakePlan(const Config& config);

std::string PlanAsJson(const Plan& plan);
std::string PlanAsTable(const Plan& plan);

}  // namespace troupe

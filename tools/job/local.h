#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/config/config.h"
#include "tools/job/plan.h"
#include "tools/job/site.h"

// A job on this host, and its GPUs.
namespace troupe {

struct LocalPlan {
  Plan plan;
  int gpus = 0;         // That the host shows.
  std::string devices;  // Such as "on 2 GPUs", and why "auto" came to the CPU if it did.
};

// Each learner's rank gets a GPU of its own. Rollouts take the free ones, and then share all in
// turn. `gpus` is how many the host shows, or why it has none. What cannot run is InvalidArgument.
absl::StatusOr<LocalPlan> PlaceLocally(const LoadedConfig& loaded, const absl::StatusOr<int>& gpus);

// Shows each process the GPUs that the plan says, its own first.
class LocalSite final : public Site {
 public:
  // `visible` is the CUDA_VISIBLE_DEVICES that the GPUs were counted under, or null.
  LocalSite(LocalPlan placed, const char* visible);

  std::map<std::string, std::string> Variables(const Slot& slot) const override;

 private:
  const LocalPlan placed_;
  std::vector<std::string> names_;  // CUDA's, for each position.
};

}  // namespace troupe

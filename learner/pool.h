#pragma once

#include <string>

#include "runtime/base/status.h"
#include "runtime/collective/collective.h"
#include "runtime/metrics/tallies.h"

namespace troupe::learner {

// Makes `tallies` the whole job's, and `warning` the first of any rank.
inline absl::Status Pool(Collective& collective, Tallies& tallies, std::string& warning) {
  wire::Fragment part;
  tallies.AppendTo(*part.mutable_tallies());
  part.set_warning(warning);
  TROUPE_ASSIGN_OR_RETURN(const auto parts, GatherBytes(collective, part.SerializeAsString()));
  tallies = {};
  warning.clear();
  for (const std::string& bytes : parts) {
    if (!part.ParseFromString(bytes)) return absl::UnavailableError("a tally came damaged");
    tallies.Add(part.tallies());
    if (warning.empty()) warning = part.warning();
  }
  return absl::OkStatus();
}

}  // namespace troupe::learner

#include "tools/dispatch/plan.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/data/json.h"

namespace troupe {

Plan MakePlan(const Config& config) {
  Plan plan;
  for (const auto& [role, settings] :
       {std::pair(wire::POLICY, &config.policy()), std::pair(wire::ROLLOUT, &config.rollout())}) {
    for (int replica = 0; replica < settings->parallelism().n_init_replicas(); ++replica) {
      plan.replicas.push_back({.slot = {role, replica}, .nodes = {0}, .gpus = {}});
    }
  }
  return plan;
}

std::string PlanAsJson(const Plan& plan) {
  Json replicas = Json::array();
  for (const Plan::Replica& replica : plan.replicas) {
    replicas.push_back({{"role", RoleName(replica.slot.role)},
                        {"index", replica.slot.replica},
                        {"nodes", replica.nodes},
                        {"gpus", replica.gpus}});
  }
  return DumpJson({{"nodes", plan.nodes}, {"replicas", replicas}}) + "\n";
}

std::string PlanAsTable(const Plan& plan) {
  std::string table = absl::StrFormat("%-14s%-8s%s\n", "REPLICA", "NODES", "GPUS");
  for (const Plan::Replica& replica : plan.replicas) {
    absl::StrAppendFormat(&table, "%-14s%-8s%s\n", replica.slot.Name(),
                          absl::StrJoin(replica.nodes, ","),
                          replica.gpus.empty() ? "-" : absl::StrJoin(replica.gpus, ","));
  }
  return table;
}

}  // namespace troupe

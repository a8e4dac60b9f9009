#include "controller/layout.h"

#include <algorithm>

namespace troupe::controller {
namespace {

// The environments over which two replicas are linked. A rollout that has none is linked, over an
// empty range, only to fetch the weights that it evaluates.
std::optional<Range> Overlap(const Layout& layout, int64_t learner, int64_t rollout) {
  const Range stepped = Share(layout.num_envs, std::ssize(layout.rollouts), rollout);
  if (stepped.empty()) {
    const bool linked =
        layout.phase == wire::EVALUATING && rollout % std::ssize(layout.learners) == learner;
    return linked ? std::optional(stepped) : std::nullopt;
  }
  const Range both =
      Intersect(stepped, Share(layout.num_envs, std::ssize(layout.learners), learner));
  return both.empty() ? std::nullopt : std::optional(both);
}

}  // namespace

bool Layout::Contains(const ProcessId& id) const {
  return std::ranges::binary_search(id.slot.role == wire::POLICY ? learners : rollouts, id, {},
                                    &Seat::id);
}

wire::Plan Layout::PlanFor(const ProcessId& id) const {
  const bool learns = id.slot.role == wire::POLICY;
  const std::vector<Seat>& own = learns ? learners : rollouts;
  const std::vector<Seat>& others = learns ? rollouts : learners;
  const int64_t index = std::ranges::lower_bound(own, id, {}, &Seat::id) - own.begin();

  wire::Plan plan;
  plan.set_phase(phase);
  ToWire(Share(num_envs, std::ssize(own), index), plan.mutable_envs());
  plan.set_host_peers(static_cast<int>(std::ranges::count(own, own[index].host, &Seat::host)));
  for (int64_t other = 0; phase != wire::STOPPING && other < std::ssize(others); ++other) {
    const auto shared = learns ? Overlap(*this, index, other) : Overlap(*this, other, index);
    if (!shared) continue;
    wire::Plan::Link& link = *plan.add_links();
    ToWire(others[other].id, link.mutable_process());
    link.set_address(others[other].feed_address);
    ToWire(*shared, link.mutable_envs());
  }
  if (learns) {
    plan.set_group(group);
    for (const Seat& seat : learners) plan.add_ring(seat.ring_address);
    plan.set_ring_rank(static_cast<int>(index));
    *plan.mutable_spaces() = spaces;
    if (checkpoint) ToWire(*checkpoint, plan.mutable_checkpoint());
  } else if (phase == wire::EVALUATING) {
    ToWire(Share(episodes, std::ssize(own), index), plan.mutable_episodes());
  }
  return plan;
}

}  // namespace troupe::controller

#include "rollout/managed/managers.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {
namespace {

enum Function : uint8_t { kAlive, kTerminated, kL1, kL2, kExp, kPlugin };

// The goal's columns by the names of the values, if it has them all, and otherwise in its own
// order.
Columns Paired(const Selection& values, const Selection& goal) {
  Columns columns;
  for (int i = 0; i < values.size(); ++i) {
    const auto same = std::ranges::find(goal.indices, values.signal->names[values.indices[i]],
                                        [&](int index) { return goal.signal->names[index]; });
    if (same == goal.indices.end()) return goal.columns;
    columns.at[i] = goal.signal->block[*same];
  }
  return columns;
}

Distance DistanceOf(const Table& term, Function function, World& world) {
  Distance distance{
      {}, 1, function >= kL2, false, Same(world.signals.at("terminated").block[0]), {}, world.work};
  std::vector<double> targets = {function == kAlive ? 1.0 : 0.0};
  if (function >= kL1) {
    const Selection values = world.Select(term);
    distance.columns = values.size();
    distance.values = values.columns;
    distance.wrap = term.Flag("wrap", false);
    if (term.HasText("target")) {
      const Selection goal = world.Select(term, "target");
      if (goal.size() == values.size()) {
        distance.targets = Paired(values, goal);
      } else {
        term.Fail("target", "it has " + std::to_string(goal.size()) + " values, and the signal " +
                                std::to_string(values.size()) + "; pick as many of each");
      }
      return distance;
    }
    targets = term.Has("target") ? term.Numbers("target", values.size(), {}) : values.defaults;
  }
  distance.targets = ColumnsOf(world.Allocate(targets, World::Life::kScratch), distance.columns);
  return distance;
}

}  // namespace

void AddRewards(const Table& terms, World& world) {
  float* reward = world.AddSignal("reward", {{}, "axes", {"reward"}, {}}, World::Life::kScratch)[0];
  world.Set(kRewards, nullptr, reward, 0);
  world.Set(kResetRewards, world.resetting, reward, 0);
  const auto episode_sum = [&] {
    float* sum = world.Allocate(1, World::Life::kSaved)[0];
    world.Set(kResetRewards, world.resetting, sum, 0);
    return sum;
  };
  for (const Table& term : terms.Children()) {
    const auto function =
        static_cast<Function>(world.Function(term, {"alive", "terminated", "l1", "l2", "exp"}));
    std::optional<plugins::Term> plugin;
    if (function == kPlugin) plugin.emplace(term, 1, world);
    const Distance distance = plugin ? Distance{} : DistanceOf(term, function, world);
    const double width = function == kExp ? term.Number("std", {}, 1e-9) : 1;
    const float* weight = world.Parameter(term, "weight", {});
    if (term.Number("weight", 1) == 0) continue;
    float* sum = episode_sum();
    plugin ? plugin->Add(kRewards, nullptr, Same(world.work)) : world.Add(kRewards, distance);
    world.Add(kRewards, Accumulate{{},
                                   function == kExp ? Curve::kBell : Curve::kLinear,
                                   static_cast<float>(1 / (width * width)),
                                   static_cast<float>(world.step_dt),
                                   world.work,
                                   weight,
                                   reward,
                                   sum});
    // Over the longest episode's seconds, so that a short episode shows as a poor one.
    world.metrics.push_back(
        {"reward/" + term.name(), sum, static_cast<float>(1 / (world.max_steps * world.step_dt))});
  }
  if (terms.Children().empty())
    terms.Fail("", "a task needs a reward; add a table such as [task.rewards.alive]");

  float* total = episode_sum();
  world.Add(kRewards, CloseStep{{},
                                reward,
                                world.signals.at("terminated").block[0],
                                world.signals.at("truncated").block[0],
                                total,
                                world.io,
                                world.resetting});
  world.Add(kReportEpisodes,
            ReportEpisode{world.resetting, total, world.one, 1, world.io.episode_returns, 1});
  world.Add(kReportEpisodes,
            ReportEpisode{world.resetting, world.age, world.one, 1, world.io.episode_lengths, 1});
}

}  // namespace troupe::managed

#include "rollout/managed/managers.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {

void AddTerminations(const Table& terms, World& world) {
  const auto flag = [&](const std::string& name) {
    float* column = world.AddSignal(name, {{}, "axes", {name}, {}}, World::Life::kScratch)[0];
    world.Set(kTerminations, nullptr, column, 0);
    // An observation of it must be the same for a new episode as in a new process.
    world.Set(kResetAge, world.resetting, column, 0);
    return column;
  };
  float* terminated = flag("terminated");
  float* truncated = flag("truncated");
  world.Add(kTerminations, nullptr, 1, Same(world.age), Same(world.age), Same(1.0), Same(1.0));
  world.Set(kResetAge, world.resetting, world.age, 0);

  if (const auto unstable = world.signals.find("unstable"); unstable != world.signals.end()) {
    world.Add(kTerminations, nullptr, 1, Same(unstable->second.block[0]), Same(terminated));
    world.metrics.push_back({"termination/unstable", unstable->second.block[0]});
    if (terms.Child("unstable").Has("func"))
      terms.Child("unstable").Fail("func", "the scene has a term of this name; rename yours");
  }

  enum Function : uint8_t { kOutside, kTimeOut, kPlugin };
  bool limited = false;
  for (const Table& term : terms.Children()) {
    const int function = world.Function(term, {"outside", "time_out"});
    const bool by_age = function == kTimeOut;
    float* own = world.Allocate(1, World::Life::kScratch)[0];
    FlagOutside check{{},
                      1,
                      {},
                      Same(world.max_steps - 0.5),
                      Same(world.age),
                      own,
                      term.Flag("time_out", by_age) ? truncated : terminated};
    if (function == kPlugin) {
      plugins::Term(term, 1, world).Add(kTerminations, nullptr, Same(world.work));
      check.values = Same(world.work);
      check.high = {};
    } else if (function == kOutside) {
      const Selection values = world.Select(term);
      const auto [low, high] = term.Bounds(values.size(), /*open=*/true);
      check.columns = values.size();
      check.values = values.columns;
      check.low = NumbersOf(low);
      check.high = NumbersOf(high);
    }
    world.Add(kTerminations, check);
    world.metrics.push_back({"termination/" + term.name(), own});
    limited = limited || by_age;
  }
  if (!limited) {
    terms.Fail(
        "",
        R"(without a time limit an evaluation might never end; add a term with func = "time_out")");
  }
}

}  // namespace troupe::managed

#include "rollout/managed/managers.h"
#include "rollout/managed/scene_kernels.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {
namespace {

enum Mode : uint8_t { kStartup, kReset, kInterval };

// Refuses an event that could never be felt.
void CheckTarget(const Table& term, const Selection& target, int mode, const World& world) {
  if (target.signal->kind == Signal::Kind::kDerived) {
    term.Fail("signal", "this signal follows from others; name a part of the scene's state");
  } else if (mode == kStartup && target.signal->kind == Signal::Kind::kState) {
    term.Fail("mode", R"(the first reset would undo it; use "reset")");
  } else if (mode == kStartup && world.tuned.contains(term.path() + ".spread")) {
    term.Fail("mode", R"(it is over before its curriculum begins; use "reset")");
  }
  for (const int part : target.indices) {
    if (!world.driven.contains(target.signal->block[part])) continue;
    term.Fail("signal", "an action overwrites the effort of " + target.signal->names[part] +
                            "; add to a velocity instead");
  }
}

// Refuses a draw that could take, say, a mass to 0. What is added again and again is held instead.
void CheckReach(const Table& term, const Randomise& event, const World& world) {
  const auto teacher = world.tuned.find(term.path() + ".spread");
  const double spread = teacher == world.tuned.end() ? term.Number("spread", 1)
                                                     : std::max(teacher->second.Number("from", {}),
                                                                teacher->second.Number("to", {}));
  for (int c = 0; c < event.columns && event.operation != Operation::kAdd; ++c) {
    double lowest = (event.low[c] + event.high[c] - spread * (event.high[c] - event.low[c])) / 2;
    if (event.operation == Operation::kOffset) lowest += event.defaults[c];
    if (event.operation == Operation::kScale) lowest *= event.defaults[c];
    if (lowest < event.least) {
      term.Fail("low", "it can take the signal to " + std::to_string(lowest) +
                           ", which is not physical; raise it, or change the operation");
    }
  }
}

Randomise DrawOf(const Table& term, const Selection& target, World& world) {
  const auto [low, high] = term.Bounds(target.size());
  const Randomise event{
      nullptr,
      target.size(),
      static_cast<Operation>(term.Choice("operation", {"set", "offset", "scale", "add"}, 1)),
      NumbersOf(low),
      NumbersOf(high),
      NumbersOf(target.defaults),
      world.Parameter(term, "spread", 1, 0),
      world.DrawsFor(term.path()),
      target.columns,
      0,
      static_cast<float>(target.signal->least)};
  CheckReach(term, event, world);
  return event;
}

// The mask of the environments in which the event happens.
const uint8_t* AddTiming(const Table& term, int mode, World& world) {
  if (mode == kInterval) {
    Draws timing = world.DrawsFor(term.path() + " timer");
    timing.shared = term.Flag("global", false);
    return world.AddTimer(kIntervalEvents, timing.shared ? kStartupEvents : kResetTimers,
                          term.Interval("interval_seconds", {}, 0), timing);
  }
  if (mode == kStartup || !term.Has("cooldown_seconds")) return world.resetting;
  float* timer = world.Allocate(std::array{0.0}, World::Life::kSaved)[0];
  uint8_t* due = world.AllocateMask();
  world.Add(kTerminations, nullptr, 1, Same(timer), Same(timer), Same(1.0), Same(-1.0), 0);
  world.Add(kResetEvents,
            CoolDown{world.resetting,
                     static_cast<float>(term.Number("cooldown_seconds", {}, 0) / world.step_dt),
                     timer, due});
  return due;
}

}  // namespace

void AddEvents(const Table& terms, World& world) {
  for (const Table& term : terms.Children()) {
    const Selection target = world.Select(term);
    const int mode = term.Choice("mode", {"startup", "reset", "interval"});
    const Phase phase = std::array{kStartupEvents, kResetEvents, kIntervalEvents}[mode];
    CheckTarget(term, target, mode, world);
    const uint8_t* mask = nullptr;
    if (term.Has("func")) {
      mask = AddTiming(term, mode, world);
      plugins::Term(term, target.size(), world).Add(phase, mask, target.columns, target.columns);
      world.Add(phase, mask, target.size(), target.columns, target.columns, Same(1.0), {},
                static_cast<float>(target.signal->least));
    } else {
      Randomise event = DrawOf(term, target, world);
      event.mask = mask = AddTiming(term, mode, world);
      world.Add(phase, event);
    }
    if (mode == kInterval && target.signal->names == std::vector<std::string>{"x", "y", "z", "w"})
      world.Add(kIntervalEvents, NormaliseQuaternion{mask, target.signal->block});
  }
}

}  // namespace troupe::managed

#include "rollout/managed/managers.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {
namespace {

enum Function : uint8_t { kEffort, kPosition, kActuator, kPlugin };

struct Pick {
  Table term;
  int function;
  Selection driven;
};

std::optional<Pick> PickOf(const Table& term, const World& world) {
  const int function =
      world.Function(term, {"joint_effort", "joint_position", "actuator"}, kEffort);
  const bool by_actuator = function == kActuator || (function == kPlugin && term.Has("actuators"));
  const auto driven = world.signals.find(by_actuator ? "actuator_control" : "joint_effort");
  if (driven == world.signals.end()) {
    term.Fail("func", by_actuator ? "this scene has no actuators; use joint_effort"
                                  : "this scene has no hinge or slide joints; use actuator");
    return std::nullopt;
  }
  if (function == kPosition && !world.signals.contains("joint_pos")) {
    term.Fail("func", "this scene's joints have no position; use joint_effort");
    return std::nullopt;
  }
  return Pick{term, function, world.SelectFrom(term, driven->second)};
}

Block AddActionSignals(const std::vector<std::string>& names, World& world) {
  const int width = static_cast<int>(names.size());
  const Block action = world.AddSignal("action", {{}, "joints", names, {}}, World::Life::kSaved);
  const Block previous =
      world.AddSignal("previous_action", {{}, "joints", names, {}}, World::Life::kSaved);
  for (int first = 0; first < width; first += kMaxWidth) {
    const int size = std::min(kMaxWidth, width - first);
    world.Add(kProcessActions, nullptr, size, ColumnsOf({action[first], action.stride}, size),
              ColumnsOf({previous[first], previous.stride}, size));
  }
  world.Add(kProcessActions, ReadRows{width, world.io.actions, width, action});
  for (const Block block : {action, previous})
    world.SetBlock(kResetActions, world.resetting, block, std::vector(width, 0.0));
  return action;
}

// `action` is the term's own part.
void AddTerm(const Pick& pick, Block action, World& world, wire::Spaces& spaces) {
  // The network's outputs need no bound, but the arithmetic does.
  constexpr double kUnclipped = 1e6;
  const auto& [term, function, driven] = pick;
  const int size = driven.size();
  const Selection aim =
      function == kPosition ? world.SelectFrom(term, world.signals.at("joint_pos")) : driven;
  const auto [low, high] =
      term.Has("clip") ? term.Ends("clip") : std::pair(-kUnclipped, kUnclipped);
  const Block targets = world.Allocate(size, World::Life::kScratch);
  world.Add(kProcessActions, nullptr, size, ColumnsOf(action, size), ColumnsOf(targets, size),
            NumbersOf(term.Numbers("scale", size, 1)),
            NumbersOf(term.Has("offset") ? term.Numbers("offset", size, {}) : aim.defaults), low,
            high);
  if (function == kPosition) {
    world.Add(kApplyActions,
              DriveJoints{{},
                          size,
                          NumbersOf(term.Numbers("stiffness", size, {}, 0)),
                          NumbersOf(term.Numbers("damping", size, 0, 0)),
                          targets,
                          aim.columns,
                          world.SelectFrom(term, world.signals.at("joint_vel")).columns,
                          driven.columns});
  } else if (function == kPlugin) {
    plugins::Term(term, size, world)
        .Add(kApplyActions, nullptr, driven.columns, ColumnsOf(targets, size));
  } else {
    world.Add(kApplyActions, nullptr, size, ColumnsOf(targets, size), driven.columns);
  }

  wire::Term& description = *spaces.add_action_terms();
  description.set_name(term.name());
  description.add_shape(size);
  for (const std::string& name : driven.names()) {
    description.add_element_names(name);
    spaces.add_action_low(static_cast<float>(low));
    spaces.add_action_high(static_cast<float>(high));
  }
  world.driven.insert(driven.columns.at, driven.columns.at + size);
}

}  // namespace

void AddActions(const Table& terms, World& world, wire::Spaces& spaces) {
  std::vector<Pick> picks;
  std::vector<std::string> names;
  for (const Table& term : terms.Children()) {
    const std::optional<Pick> pick = PickOf(term, world);
    if (!pick) continue;
    for (const std::string& name : picks.emplace_back(*pick).driven.names()) {
      if (std::ranges::count(names, name) > 0) {
        return term.Fail(pick->driven.signal->picker,
                         "another term drives " + name + "; give each joint one");
      }
      names.push_back(name);
    }
  }
  if (picks.empty())
    return terms.Fail("", "a task needs an action; add a table such as [task.actions.effort]");
  const Block action = AddActionSignals(names, world);
  for (const Pick& pick : picks)
    AddTerm(pick, {action[spaces.action_low_size()], action.stride}, world, spaces);
}

}  // namespace troupe::managed

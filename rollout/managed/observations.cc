#include "rollout/managed/managers.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {
namespace {

constexpr int kMaxHistory = 64;

// The signal, then modifiers, noise, clip, scale and history. Returns the result's columns.
std::pair<Block, int> AddTerm(const Table& term, bool noisy, int group_history, World& world,
                              wire::Term& description) {
  std::optional<plugins::Term> plugin;
  if (term.Has("func")) plugin.emplace(term, plugins::Term::kAnySize, world);
  const Selection source = plugin ? Selection() : world.Select(term);
  const int size = plugin ? plugin->size() : source.size();
  const int history = term.Count("history", group_history, 1, kMaxHistory);
  description.set_name(term.name());
  description.add_shape(size);
  description.set_history(history);
  for (const std::string& name : source.names()) description.add_element_names(name);
  // Saved, since a new process cannot draw the last step's noise again.
  const Block result = world.Allocate(size * history, World::Life::kSaved);
  const Block sample = history == 1 ? result : world.Allocate(size, World::Life::kScratch);
  const Columns columns = ColumnsOf(sample, size);
  Numbers negated_defaults = NumbersOf(source.defaults);
  for (float& value : negated_defaults.at) value = -value;

  for (const Phase phase : {kObservations, kResetObservations, kFinalObservations}) {
    const uint8_t* mask = phase == kObservations ? nullptr : world.resetting;
    plugin ? plugin->Add(phase, mask, columns)
           : world.Add(phase, mask, size, source.columns, columns);
    for (const std::string& name : term.Texts("modifiers")) {
      const int index =
          term.IndexOf("modifiers", name, {"wrap", "abs", "square", "sin", "cos", "relative"});
      if (name == "relative") {
        world.Add(phase, mask, size, columns, columns, Same(1.0), negated_defaults);
      } else {
        world.Add(phase, Modify{mask, size, static_cast<Modifier>(index), sample});
      }
    }
    for (const std::string key : {"uniform_noise", "gaussian_noise"}) {
      const Numbers amount = NumbersOf(term.Numbers(key, size, 0, 0));
      if (!noisy || !term.Has(key)) continue;
      const Draws draws =
          world.DrawsFor(term.path() + key + (phase == kFinalObservations ? " final" : ""));
      world.Add(phase, AddNoise{mask, size, key == "gaussian_noise", amount, draws, sample});
    }
    if (const bool clips = term.Has("clip"); term.Has("scale") || clips) {
      const auto [low, high] =
          clips ? term.Ends("clip") : std::pair<double, double>(-INFINITY, INFINITY);
      world.Add(phase, mask, size, columns, columns, NumbersOf(term.Numbers("scale", size, 1)), {},
                low, high);
    }
    if (history > 1)
      world.Add(phase, PushHistory{{}, mask, size * history, size, world.age, sample, result});
  }
  return {result, size * history};
}

// Returns its width.
int AddGroup(const Table& group, float* observations, bool for_critic, World& world,
             google::protobuf::RepeatedPtrField<wire::Term>& descriptions) {
  const bool noisy = group.Flag("noise", true);
  const int history = group.Count("history", 1, 1, kMaxHistory);
  std::vector<std::pair<Block, int>> terms;
  int width = 0;
  for (const Table& term : group.Children())
    width += terms.emplace_back(AddTerm(term, noisy, history, world, *descriptions.Add())).second;
  int offset = 0;
  for (const auto& [block, size] : terms) {
    world.Add(kPublish, WriteRows{nullptr, size, block, observations + offset, width});
    if (for_critic) {
      world.Add(kFinalObservations, WriteRows{world.resetting, size, block,
                                              world.io.final_observations + offset, width});
    }
    offset += size;
  }
  return width;
}

}  // namespace

void AddObservations(const Table& groups, World& world, wire::Spaces& spaces) {
  google::protobuf::RepeatedPtrField<wire::Term> undeployed;
  const int critic =
      AddGroup(groups.Child("critic"), world.io.critic_observations, true, world, undeployed);
  const int policy = AddGroup(groups.Child("policy"), world.io.observations, critic == 0, world,
                              *spaces.mutable_observation_terms());
  if (policy == 0)
    groups.Fail(
        "policy",
        "the policy observes nothing; add a table such as [task.observations.policy.joints]");
  spaces.set_observation_size(policy);
  spaces.set_critic_observation_size(critic);
}

}  // namespace troupe::managed

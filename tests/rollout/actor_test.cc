#include "rollout/actor.h"

#include <algorithm>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "tests/rollout/fixtures.h"
#include "tests/rollout/toy_tasks.h"

namespace troupe::rollout {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

constexpr Range kEnvs = {0, 7};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The job's first batches as a learner assembles them, from `rollouts` actors that each cut their
// work for two learners.
std::vector<Trajectories> CollectBatches(const Config& config, const EnvironmentKind& kind,
                                         int count, int rollouts = 1, Device device = {}) {
  const int64_t envs = config.env().num_envs();
  std::vector batches(count,
                      Trajectories(kind.spaces, config.algorithm().steps_per_env(), {0, envs}));
  const WeightsPtr weights = SomeWeights(config, kind);
  for (int rollout = 0; rollout < rollouts; ++rollout) {
    Rig rig(config, kind);
    for (int batch = 0; batch < count; ++batch) {
      Collect order = CollectOrder(batch, weights, Share(envs, rollouts, rollout));
      order.parts = {Intersect(order.envs, Share(envs, 2, 0)),
                     Intersect(order.envs, Share(envs, 2, 1))};
      std::erase_if(order.parts, [](Range part) { return part.empty(); });
      for (const wire::Fragment& fragment : Must(rig.actor.Run(device, order))) {
        EXPECT_OK(UnpackFragment(fragment, batches[batch]));
      }
    }
  }
  return batches;
}

// A ragged column's row for `sample`; empty if there is none.
std::span<const float> RowOf(const std::vector<float>& column, const std::vector<int64_t>& samples,
                             int64_t sample) {
  const auto found = std::ranges::find(samples, sample);
  if (found == samples.end()) return {};
  const size_t width = column.size() / samples.size();
  return std::span(column).subspan((found - samples.begin()) * width, width);
}

// Everything in the batches, with ragged rows in the order of their samples.
std::vector<float> Contents(const std::vector<Trajectories>& batches) {
  std::vector<float> all;
  const auto add = [&](const auto&... columns) {
    (all.insert(all.end(), columns.begin(), columns.end()), ...);
  };
  for (const Trajectories& t : batches) {
    add(t.observations, t.actions, t.log_probs, t.rewards, t.terminated, t.truncated);
    for (int64_t i = 0; i < t.samples(); ++i) {
      if ((t.terminated[i] | t.truncated[i]) == 0) continue;
      add(RowOf(t.final_observations, t.final_samples, i),
          RowOf(t.episode_returns, t.episode_samples, i),
          RowOf(t.episode_lengths, t.episode_samples, i));
    }
  }
  return all;
}

TEST(ActorTest, NoStoredTransitionSpansTwoEpisodes) {
  const std::vector<Trajectories> batches =
      CollectBatches(SmallConfig(), KindOf<Counter>("Counter"), 3, 3);
  std::set<std::pair<bool, bool>> endings;
  std::set<float> tags;
  std::vector<float> returns(kEnvs.size());
  for (const Trajectories& t : batches) {
    for (int64_t i = 0; i < t.samples(); ++i) {
      const float count = t.observations[3 * i] + 1;
      const float goal = t.observations[3 * i + 1];
      const float tag = t.observations[3 * i + 2];
      const auto next = std::span(t.observations).subspan(3 * (i + kEnvs.size()), 3);
      float& episode_return = returns[i % kEnvs.size()] += t.rewards[i];
      EXPECT_EQ(t.rewards[i], 10 * count + t.actions[i]);
      EXPECT_EQ(t.terminated[i], count == goal);
      EXPECT_EQ(t.truncated[i], count == 5);
      endings.emplace(t.terminated[i], t.truncated[i]);
      const std::vector<float> last =
          count == 5 ? std::vector{count, goal, tag} : std::vector<float>{};
      EXPECT_THAT(RowOf(t.final_observations, t.final_samples, i), ElementsAreArray(last));
      if (count != goal && count != 5) {
        EXPECT_THAT(next, ElementsAre(count, goal, tag));
        continue;
      }
      EXPECT_EQ(next[0], 0);
      EXPECT_TRUE(tags.insert(tag).second) << "two episodes drew from one stream";
      EXPECT_THAT(RowOf(t.episode_lengths, t.episode_samples, i), ElementsAre(count));
      EXPECT_THAT(RowOf(t.episode_returns, t.episode_samples, i),
                  ElementsAre(std::exchange(episode_return, 0)));
    }
  }
  EXPECT_EQ(endings.size(), 4);
  const int64_t row = 3 * kEnvs.size();
  EXPECT_THAT(std::span(batches[1].observations).first(row),
              ElementsAreArray(std::span(batches[0].observations).last(row)));
}

TEST(ActorTest, BatchesDependOnTheSeedAndNotOnTheSplit) {
  // Long enough for every environment's time limit.
  const Settings settings = {"algorithm.steps_per_env=510", "model.normalize_observations=true"};
  const Config config = SmallConfig(settings);
  for (const EnvironmentKind& kind : EnvironmentKinds()) {
    SCOPED_TRACE(kind.id);
    const std::vector<float> whole = Contents(CollectBatches(config, kind, 2));
    for (const int rollouts : {1, 2, 3, 7}) {
      EXPECT_EQ(Contents(CollectBatches(config, kind, 2, rollouts)), whole) << rollouts;
    }
    EXPECT_NE(Contents(CollectBatches(SmallConfig(settings, {"seed=12"}), kind, 2)), whole);
  }
}

TEST(ActorTest, TheThreadCountChangesNoBit) {
  const Config config = SmallConfig({"env.num_envs=50001", "algorithm.steps_per_env=2"});
  const EnvironmentKind& kind = *FindEnvironment("Pendulum-v1");
  ThreadPool pool(3);
  EXPECT_EQ(Contents(CollectBatches(config, kind, 1, 1, {&pool})),
            Contents(CollectBatches(config, kind, 1)));
}

TEST(ActorTest, EveryEnvironmentAndStepHasNoiseOfItsOwn) {
  // A Gaussian's log-probability depends on its noise alone.
  const std::vector<Trajectories> batches =
      CollectBatches(SmallConfig(), *FindEnvironment("Pendulum-v1"), 2, 2);
  std::set<float> log_probs;
  for (const Trajectories& t : batches) log_probs.insert(t.log_probs.begin(), t.log_probs.end());
  EXPECT_GE(log_probs.size(), 2 * batches[0].samples() - 2);
}

TEST(ActorTest, AnotherActorGoesOnFromAFragmentsEndState) {
  for (const EnvironmentKind& kind : {KindOf<Counter>("Counter"), *FindEnvironment("Acrobot-v1")}) {
    Rig first(SmallConfig(), kind);
    const WeightsPtr weights = SomeWeights(first.config, kind);
    const auto next = [&](Rig& rig, const Collect& order) {
      wire::Fragment fragment = Must(rig.actor.Run({}, order)).back();
      fragment.clear_collect_seconds();
      return fragment;
    };
    Collect order = CollectOrder(0, weights, kEnvs);
    order.parts = {{0, 4}, {4, 7}};
    Collect takeover = CollectOrder(1, weights, {4, 7});
    takeover.env_state = next(first, order).end_state();
    order.batch = 1;
    order.env_state.reset();
    Rig second(SmallConfig(), kind);
    EXPECT_EQ(next(second, takeover).SerializeAsString(), next(first, order).SerializeAsString());

    takeover.env_state->pop_back();
    EXPECT_TRUE(absl::IsDataLoss(second.actor.Run({}, takeover).status()));
  }
}

TEST(ActorTest, StoresActionsAsSampledAndClipsThemForTheEnvironment) {
  std::vector<float> taken;
  const EnvironmentKind kind =
      WithHook(*FindEnvironment("Pendulum-v1"), [&](Range envs, int64_t, const StepBuffers& io) {
        taken.insert(taken.end(), io.actions, io.actions + envs.size());
      });
  std::vector<float> stored =
      CollectBatches(SmallConfig({"model.initial_std=3"}), kind, 1)[0].actions;
  EXPECT_GT(std::ranges::max(stored), 2);
  EXPECT_LT(std::ranges::min(stored), -2);
  for (float& action : stored) action = std::clamp(action, -2.0F, 2.0F);
  EXPECT_EQ(taken, stored);
}

// Has `spoil` change environment 5's step 23, and returns how the batch that holds it ends.
template <typename Spoil>
absl::Status CollectSpoiled(const EnvironmentKind& kind, const Settings& settings, Spoil spoil) {
  Rig rig(SmallConfig(settings), WithHook(kind, [&](Range, int64_t step, const StepBuffers& io) {
            if (step == 23) spoil(io, 2);
          }));
  const WeightsPtr weights = SomeWeights(rig.config, kind);
  EXPECT_OK(rig.actor.Run({}, CollectOrder(0, weights, {3, 7})));
  return rig.actor.Run({}, CollectOrder(1, weights, {3, 7})).status();
}

TEST(ActorTest, NamesTheEnvironmentAndStepOfANanOrAnInfinity) {
  for (const EnvironmentKind& kind :
       {KindOf<Counter>("Counter"), *FindEnvironment("Pendulum-v1")}) {
    for (const Settings& settings : {Settings{}, Settings{"model.normalize_observations=true"}}) {
      for (const float bad : {kNan, kInfinity, -kInfinity}) {
        const auto names = [&](std::string_view what) {
          return FailsWith(absl::StrCat(kind.id, ": environment 5, step ", what, " is ", bad));
        };
        const auto reward = [&](const StepBuffers& io, int row) { io.rewards[row] = bad; };
        const auto observation = [&](const StepBuffers& io, int row) {
          io.observations[3 * row + 1] = bad;
        };
        const auto last = [&](const StepBuffers& io, int row) {
          io.truncated[row] = 1;
          io.final_observations[3 * row + 2] = bad;
        };
        EXPECT_THAT(CollectSpoiled(kind, settings, reward), names("23: reward"));
        EXPECT_THAT(CollectSpoiled(kind, settings, observation), names("24: observation[1]"));
        EXPECT_THAT(CollectSpoiled(kind, settings, last), names("23: final observation[2]"));
      }
    }
  }
}

TEST(ActorTest, DoesNotAdoptDamagedWeights) {
  Rig rig(SmallConfig(), *FindEnvironment("Pendulum-v1"));
  const WeightsPtr good = SomeWeights(rig.config, rig.kind);
  const auto collect = [&] {
    return TableOf(Must(rig.actor.Run({}, CollectOrder(0, good, kEnvs)))[0].columns());
  };
  const Table before = collect();
  auto damaged = std::make_shared<wire::Weights>(*SomeWeights(rig.config, rig.kind, 2));
  damaged->mutable_tensors()->rbegin()->mutable_data()->front() ^= 1;
  // The second attempt must not take them for already adopted.
  EXPECT_TRUE(absl::IsDataLoss(rig.actor.Run({}, CollectOrder(1, damaged, kEnvs)).status()));
  EXPECT_TRUE(absl::IsDataLoss(rig.actor.Run({}, Evaluate{damaged, kEnvs, 1}).status()));
  EXPECT_EQ(collect(), before);
}

TEST(ActorTest, StopsAtTheStepAfterItIsCancelled) {
  std::optional<Rig> rig;
  rig.emplace(SmallConfig(),
              WithHook(KindOf<Counter>("Counter"), [&](Range, int64_t step, const StepBuffers&) {
                rig->cancelled = step == 3;
              }));
  const Collect order = CollectOrder(0, SomeWeights(rig->config, rig->kind), kEnvs);
  Pulse pulse;
  EXPECT_TRUE(absl::IsCancelled(rig->actor.Run({.pulse = &pulse}, order).status()));
  EXPECT_EQ(pulse.progress, 4);
}

TEST(ActorTest, EvaluationScoresEachEpisodeAlikeWhateverTheSplit) {
  for (const std::string deterministic : {"true", "false"}) {
    Rig rig(SmallConfig({"eval.deterministic=" + deterministic}), KindOf<Counter>("Counter"));
    const WeightsPtr weights = SomeWeights(rig.config, rig.kind);
    const wire::Scores whole = Must(rig.actor.Run({}, Evaluate{weights, {0, 2100}, 1}));
    wire::Scores parts = Must(rig.actor.Run({}, Evaluate{weights, {0, 333}, 1}));
    parts.MergeFrom(Must(rig.actor.Run({}, Evaluate{weights, {333, 2100}, 1})));
    EXPECT_THAT(parts.returns(), ElementsAreArray(whole.returns()));
    EXPECT_THAT(parts.lengths(), ElementsAreArray(whole.lengths()));
    // Three goals in seven are at or past the limit. Favouring short episodes would lower that.
    EXPECT_NEAR(std::ranges::count(whole.lengths(), 5), 900, 80);
    EXPECT_THAT(whole.returns(), Each(testing::Ge(10)));
  }
}

TEST(ActorTest, EvaluationLeavesTrainingUntouched) {
  const auto second_batch = [](bool evaluate) {
    Rig rig(SmallConfig(), *FindEnvironment("CartPole-v1"));
    const WeightsPtr weights = SomeWeights(rig.config, rig.kind);
    EXPECT_OK(rig.actor.Run({}, CollectOrder(0, weights, kEnvs)));
    if (evaluate)
      Must(rig.actor.Run({}, Evaluate{SomeWeights(rig.config, rig.kind, 2), {0, 3}, 1}));
    return TableOf(Must(rig.actor.Run({}, CollectOrder(1, weights, kEnvs)))[0].columns());
  };
  EXPECT_EQ(second_batch(true), second_batch(false));
}

}  // namespace
}  // namespace troupe::rollout

// What each manager computes, against arithmetic done here.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "rollout/envs/simulation.h"
#include "runtime/device/math.h"
#include "tests/support/status.h"

namespace troupe {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using Floats = std::vector<float>;

// Steps of 0.1 s, and episodes of 5.
constexpr std::string_view kBase = R"(env.id = "managed"
[task]
physics_dt = 0.05
decimation = 2
episode_seconds = 0.5
scene = { model = "cartpole", gravity = 0 }
actions.push = { joints = "slider_to_cart" }
terminations.time_out = { func = "time_out" }
rewards.alive = { func = "alive", weight = 1 }
observations.policy.pos = { signal = "joint_pos" }
)";

absl::StatusOr<LoadedConfig> Load(std::string_view more,
                                  const std::vector<std::string>& settings = {}) {
  std::vector<Override> overrides;
  if (std::ranges::count(settings, "task.scene.model=quadrotor") == 0) {
    overrides.push_back({"task.scene.joint_damping", "0", "the test"});
  }
  for (const std::string& setting : settings) overrides.push_back(Must(ParseSetFlag(setting)));
  return LoadConfig("task.toml", absl::StrCat(kBase, more), overrides);
}

class Task {
 public:
  explicit Task(std::string_view more, const std::vector<std::string>& settings = {},
                int64_t envs = 1)
      : loaded_(Must(Load(more, settings))),
        kind(Must(EnvironmentOf(loaded_))),
        simulation(kind, loaded_.config.env(), {3, Purpose::kReset, 0, envs}, nullptr),
        io(simulation.io()) {
    EXPECT_OK(simulation.Load({}, ""));
  }

  // Every environment takes the same actions.
  void Step(const Floats& actions = {0}, int times = 1) {
    for (int64_t i = 0; i < simulation.keys().count; ++i)
      std::ranges::copy(actions, io.actions + i * actions.size());
    for (int i = 0; i < times; ++i) simulation.Step({});
  }

  // The critic's group, which the tests use to look at signals.
  Floats Seen(int64_t env = 0) const {
    const int64_t width = kind.spaces.critic_observation_size();
    return {io.critic_observations + env * width, io.critic_observations + (env + 1) * width};
  }

  float Metric(std::string_view name) const {
    const auto& names = kind.spaces.episode_metrics();
    EXPECT_THAT(names, testing::Contains(name));
    return io.episode_metrics[std::ranges::find(names, name) - names.begin()];
  }

 private:
  const LoadedConfig loaded_;

 public:
  const EnvironmentKind kind;
  Simulation simulation;
  const StepBuffers& io;
};

// The cart glides at 1 m/s from 1 m.
constexpr std::string_view kGlide = R"(
events.place = { mode = "reset", signal = "joint_pos", joints = "slider.*", low = 1, high = 1 }
events.shove = { mode = "reset", signal = "joint_vel", joints = "slider.*", low = 1, high = 1 }
)";

TEST(Observations, GoThroughModifiersClipScaleAndHistoryInOrder) {
  Task task(absl::StrCat(kGlide, R"([task.observations.critic]
z = { signal = "joint_pos", joints = "slider.*", modifiers = "square", clip = [0, 1.5], scale = 10, history = 3 }
a = { signal = "joint_vel" })"));
  const auto expect = [](const Floats& actual, const Floats& expected) {
    EXPECT_THAT(actual, Pointwise(FloatNear(1e-4F), expected));
  };
  expect(task.Seen(), {10, 10, 10, 1, 0});
  task.Step();
  expect(task.Seen(), {10, 10, 12.1, 1, 0});
  task.Step({0}, 2);
  expect(task.Seen(), {12.1, 14.4, 15, 1, 0});
  // The step that ends an episode gives its last observation apart from the next one's first.
  task.Step({0}, 2);
  EXPECT_EQ(std::pair(*task.io.terminated, *task.io.truncated),
            (std::pair<uint8_t, uint8_t>(0, 1)));
  expect({task.io.final_observations, task.io.final_observations + 5}, {15, 15, 15, 1, 0});
  expect(task.Seen(), {10, 10, 10, 1, 0});
}

TEST(Observations, HaveTheNoiseThatWasAskedForUnlessTheGroupTurnsItOff) {
  const std::string terms = R"([task.observations.critic]
flat = { signal = "joint_pos", joints = "cart_to_pole", uniform_noise = 3 }
bell = { signal = "joint_pos", joints = "cart_to_pole", gaussian_noise = 2 })";
  const Task noisy(terms, {}, 20'000);
  const auto mean = [&](auto of) {
    return Reduce(20'000, [&](int64_t env) { return of(noisy.Seen(env)); }) / 20'000;
  };
  EXPECT_NEAR(mean([](const Floats& x) { return x[0] * x[0]; }), 3, 0.1);
  EXPECT_NEAR(mean([](const Floats& x) { return x[1] * x[1]; }), 4, 0.2);
  EXPECT_NEAR(mean([](const Floats& x) { return x[0] * x[1]; }), 0, 0.1);
  EXPECT_THAT(Task(terms, {"task.observations.critic.noise=false"}).Seen(), Each(0));
}

TEST(Terms, ThatPickDifferentJointsDoNotDisturbEachOther) {
  const std::string cart = R"(
events.cart = { mode = "reset", signal = "joint_pos", joints = "slider_to_cart", low = 1, high = 2 })";
  const std::string pole = R"(
events.pole = { mode = "reset", signal = "joint_pos", joints = [".*_pole"], low = -2, high = -1 })";
  const std::string look = R"(
actions.twist = { joints = "cart_to_pole", scale = 3, offset = 1 }
observations.critic = { pole = { signal = "joint_pos", joints = "cart_to_pole" }, cart = { signal = "joint_pos", joints = "slider.*" }, efforts = { signal = "joint_effort" } })";
  const Floats only_cart = Task(cart + look).Seen();
  const Floats only_pole = Task(pole + look).Seen();
  EXPECT_THAT(only_cart, ElementsAre(0, testing::Gt(1), 0, 0));
  EXPECT_THAT(only_pole, ElementsAre(testing::Lt(-1), 0, 0, 0));
  Task both(pole + cart + look);
  EXPECT_THAT(both.Seen(), ElementsAre(only_pole[0], only_cart[1], 0, 0));
  both.Step({5, 2});
  EXPECT_THAT(both.Seen(), ElementsAre(testing::_, testing::_, 5, 7));
}

TEST(Rewards, AreWeightedByTheStepAndSummedByTerm) {
  Task task(absl::StrCat(kGlide, R"(
terminations.far = { func = "outside", signal = "joint_pos", high = 1.25 }
rewards.fell = { func = "terminated", weight = -2 }
rewards.far = { func = "l2", signal = "joint_pos", target = [0.5, 6.2831853], wrap = true, weight = 3 }
rewards.fast = { func = "exp", signal = "joint_vel", std = 2, weight = 1 }
rewards.off = { func = "l1", signal = "joint_vel", weight = 0 })"));
  task.Step();
  EXPECT_NEAR(*task.io.rewards, 0.1 * (1 + 3 * 0.36 + std::exp(-0.25)), 1e-5);
  task.Step({0}, 2);
  EXPECT_EQ(std::pair(*task.io.terminated, *task.io.truncated),
            (std::pair<uint8_t, uint8_t>(1, 0)));
  EXPECT_NEAR(*task.io.rewards, 0.1 * (-2 + 3 * 0.64 + std::exp(-0.25)), 1e-5);
  EXPECT_EQ(*task.io.episode_lengths, 3);
  EXPECT_NEAR(*task.io.episode_returns, 0.1 * (2 - 2 + 3 * 1.49 + 3 * std::exp(-0.25)), 1e-5);
  EXPECT_NEAR(task.Metric("reward/alive"), 0.2 / 0.5, 1e-6);
  EXPECT_EQ(std::pair(task.Metric("termination/far"), task.Metric("termination/time_out")),
            std::pair(1.0F, 0.0F));
  EXPECT_THAT(task.kind.spaces.episode_metrics(), testing::Not(testing::Contains("reward/off")));
}

TEST(Rewards, PairATargetsPartsByName) {
  Task task(R"(
actions.second = { joints = "slider_to_cart" }
rewards.gap = { func = "l1", signal = "action", target = "joint_effort", weight = 1 })",
            {"task.actions.push.joints=cart_to_pole"});
  task.Step({1, 5});
  EXPECT_NEAR(*task.io.rewards, 0.1, 1e-6);
}

TEST(Events, FireAtStartUpAtResetsAndAtIntervals) {
  Task task(R"(
events.mass = { mode = "startup", signal = "body_mass", bodies = "pole", operation = "scale", low = 2, high = 3 }
events.wear = { mode = "reset", signal = "joint_damping", joints = "cart_to_pole", operation = "add", low = 1, high = 1, cooldown_seconds = 0.7 }
events.push = { mode = "interval", signal = "joint_vel", joints = "slider.*", operation = "add", low = 1, high = 1, interval_seconds = 0.2 }
[task.observations.critic]
mass = { signal = "body_mass", bodies = "pole" }
wear = { signal = "joint_damping", joints = "cart_to_pole" }
speed = { signal = "joint_vel", joints = "slider.*" })",
            {}, 2);
  const float mass = task.Seen()[0];
  EXPECT_TRUE(mass > 2 && mass < 3 && mass != task.Seen(1)[0]);
  Floats wear;
  Floats speeds;
  for (int step = 0; step < 10; ++step) {
    task.Step();
    wear.push_back(task.Seen()[1]);
    speeds.push_back(task.Seen()[2]);
  }
  EXPECT_EQ(task.Seen()[0], mass);
  EXPECT_THAT(wear, ElementsAre(1, 1, 1, 1, 1, 1, 1, 1, 1, 2));
  // As in Isaac Lab, the step that resets an environment already counts towards its next interval.
  EXPECT_THAT(speeds, ElementsAre(0, 1, 1, 2, 0, 1, 1, 2, 2, 0));
}

TEST(Events, WithAGlobalTimerFireTogether) {
  for (const bool global : {false, true}) {
    Task task(R"(
events.tick = { mode = "interval", signal = "joint_damping", operation = "add", low = 1, high = 1, interval_seconds = [0.1, 0.4] }
observations.critic.ticks = { signal = "joint_damping" })",
              {absl::StrCat("task.events.tick.global=", global ? "true" : "false")}, 30);
    task.Step({0}, 50);
    std::set<Floats> counts;
    for (int env = 0; env < 30; ++env) counts.insert(task.Seen(env));
    EXPECT_EQ(counts.size() == 1, global);
  }
}

TEST(Commands, AreDrawnAgainOnTheirTimerAndReportTheirError) {
  Task task(absl::StrCat(kGlide, R"(
commands.speed = { tracks = "joint_vel", joints = "slider.*", low = 2, high = 3, resample_seconds = 0.3 }
observations.critic.goal = { signal = "command.speed" })"));
  Floats goals;
  for (int step = 0; step < 5; ++step) {
    goals.push_back(task.Seen()[0]);
    task.Step();
  }
  EXPECT_THAT(goals, ElementsAre(goals[0], goals[0], goals[0], testing::Ne(goals[0]), goals[3]));
  EXPECT_NEAR(task.Metric("command/speed_error"), (3 * goals[0] + 2 * goals[3]) / 5 - 1, 1e-5);
}

// A weight that was baked into the recording would stay at its first value.
TEST(Curriculum, ChangesAWeightAtResetsInEveryMode) {
  for (const char* mode : {"env.mode=reference", "env.mode=kernel", "env.mode=captured"}) {
    for (const auto& [term, expected] : std::vector<std::pair<std::string, Floats>>{
             {R"(func = "ramp", steps = [5, 15])", {0, 0, 2, 4, 4}},
             {R"(func = "levels", levels = 4, metric = "termination/time_out", threshold = 1)",
              {0, 1, 2, 3, 4}},
             {R"(func = "levels", metric = "reward/alive", threshold = 9)", {0, 0, 0, 0, 0}}}) {
      Task task(absl::StrCat(
                    R"(rewards.pay.func = "alive"
curriculum.pay = { parameter = "rewards.pay.weight", from = 0, to = 4, )",
                    term, " }"),
                {mode});
      Floats weights;
      for (int episode = 0; episode < 5; ++episode) {
        task.Step({0}, 5);
        weights.push_back(*task.io.rewards * 10 - 1);
      }
      EXPECT_THAT(weights, Pointwise(FloatNear(1e-5F), expected)) << mode << ", " << term;
    }
  }
}

TEST(Scenes, TheCartPoleKeepsItsEnergyAndGainsTheMomentumThatItIsGiven) {
  const std::string swing = R"(
events.tilt = { mode = "reset", signal = "joint_pos", joints = "cart_to_pole", low = 1, high = 1 }
observations.critic = { q = { signal = "joint_pos" }, v = { signal = "joint_vel" } })";
  const std::vector<std::string> fine = {"task.physics_dt=1e-4", "task.decimation=100",
                                         "task.episode_seconds=9", "task.scene.gravity=10",
                                         "task.scene.body_mass=2,0.5"};
  Task free(swing, fine);
  Task pushed(swing, fine);
  for (int step = 1; step <= 100; ++step) {
    free.Step();
    const Floats x = free.Seen();
    const double energy = 1.25 * x[2] * x[2] + 0.25 * std::cos(x[1]) * x[2] * x[3] +
                          x[3] * x[3] / 12 + 2.5 * std::cos(x[1]);
    ASSERT_NEAR(energy, 2.5 * std::cos(1), 0.01);
    pushed.Step({3});
    const Floats y = pushed.Seen();
    ASSERT_NEAR(2.5 * y[2] + 0.25 * std::cos(y[1]) * y[3], 3 * 0.01 * step, 0.01);
  }
}

TEST(Scenes, TheQuadrotorHoversClimbsRollsAndTurnsAsItsRotorsSay) {
  const auto fly = [](const Floats& actions) {
    Task task(R"([task.observations.critic]
v = { signal = "root_lin_vel" }
w = { signal = "base_ang_vel" }
g = { signal = "projected_gravity" })",
              {"task.scene.model=quadrotor", "task.actions.push.joints=.*",
               "task.observations.policy.pos.signal=root_pos", "task.physics_dt=1e-3",
               "task.decimation=100", "task.scene.gravity=10", "task.scene.drag=0",
               "task.scene.rotor_seconds=1e-6"});
    task.Step(actions);
    return task.Seen();
  };
  const auto near = [](const Floats& expected) { return Pointwise(FloatNear(2e-3F), expected); };
  EXPECT_THAT(fly({0, 0, 0, 0}), near({0, 0, 0, 0, 0, 0, 0, 0, -1}));
  EXPECT_THAT(fly({1, 1, 1, 1}), near({0, 0, 0.4, 0, 0, 0, 0, 0, -1}));
  EXPECT_THAT(fly({1, -1, 1, -1}), near({0, 0, 0, 0, 0, 0.4, 0, 0, -1}));
  // More thrust on the left rolls it to the right, and it slides that way.
  const float spin = 0.1F * 0.4F * 0.2F / std::sqrt(2.0F) / 0.01F;
  EXPECT_THAT(fly({0.1, 0.1, -0.1, -0.1}),
              near({0, -10 * spin * 0.01F / 6, 0, spin, 0, 0, 0, -spin * 0.05F, -1}));
}

TEST(TaskConfig, KeepsItsOrderThroughTheRunsConfigAndMayNotChangeOnResume) {
  const Config config =
      Must(Load(kGlide, {"task.rewards.alive.weight=.5", "task.events.place.joints=a,b"})).config;
  const LoadedConfig again = Must(LoadConfig("again", ToToml(config)));
  EXPECT_EQ(again.config.SerializeAsString(), config.SerializeAsString());
  EXPECT_OK(CheckResumable(config, again));
  EXPECT_THAT(CheckResumable(config, Must(Load(kGlide))), FailsWith("task.rewards.alive.weight"));
}

constexpr std::string_view kScheduled = R"(
commands.go = { tracks = "joint_pos", low = 5, high = 6, resample_seconds = 0.1 }
observations.critic.goal = { signal = "command.go" })";

TEST(Commands, FollowAScheduleInEachEpisodeInPlaceOfTheirDraws) {
  Task task(kScheduled,
            {"task.commands.go.schedule=[[0, 1, 2], [0.2, 3, 4], [0.25, -1, 0], [9, 7, 7]]"});
  for (int episode = 0; episode < 2; ++episode) {
    for (const Floats& expected : std::vector<Floats>{{1, 2}, {1, 2}, {3, 4}, {-1, 0}, {-1, 0}}) {
      EXPECT_EQ(task.Seen(), expected);
      task.Step();
    }
  }
  Task late(kScheduled, {"task.commands.go.schedule=[[0.1, 1, 2]]"});
  EXPECT_THAT(late.Seen(), ElementsAre(0, 0));
  late.Step();
  EXPECT_THAT(late.Seen(), ElementsAre(1, 2));
  EXPECT_THAT(Task(kScheduled, {"task.commands.go.schedule=[]"}).Seen(), Each(testing::Ge(5)));
}

TEST(TaskConfig, AScheduleIsWrittenAsItWasRead) {
  const Config config =
      Must(Load(kScheduled, {"task.commands.go.schedule=[[0, 1, 2], [1, 3, 4]]"})).config;
  EXPECT_OK(CheckResumable(config, Must(LoadConfig("again", ToToml(config)))));
}

TEST(Spaces, DescribeTheTermsThatADeploymentNeeds) {
  const Task task(R"(actions.wrist = { joints = "cart_to_pole" }
observations.policy.speed = { signal = "joint_vel", joints = ".*pole", history = 3 }
observations.critic.mass = { signal = "body_mass" })");
  const auto describe = [](const auto& terms) {
    std::vector<std::string> lines;
    for (const wire::Term& term : terms) {
      std::string& line = lines.emplace_back(
          absl::StrCat(term.name(), " ", term.shape(0), "x", std::max<int64_t>(1, term.history())));
      for (const std::string& name : term.element_names()) line += " " + name;
    }
    return lines;
  };
  const wire::Spaces& spaces = task.kind.spaces;
  EXPECT_THAT(describe(spaces.observation_terms()),
              ElementsAre("pos 2x1 slider_to_cart cart_to_pole", "speed 1x3 cart_to_pole"));
  EXPECT_THAT(describe(spaces.action_terms()),
              ElementsAre("push 1x1 slider_to_cart", "wrist 1x1 cart_to_pole"));
  EXPECT_DOUBLE_EQ(spaces.control_period_seconds(), 0.1);
}

TEST(TaskConfig, AnErrorNamesItsLineKeyAndFix) {
  for (
      const auto& [line, expected] : std::vector<std::pair<std::string, std::string>>{
          {R"(rewards.x = { func = "alive", wieght = 1 })",
           R"(task.rewards.x.wieght: unknown key (did you mean "weight"?))"},
          {R"(rewards.x = { func = "alive" })", "task.rewards.x.weight: this key is missing"},
          {R"(reward.x = { func = "alive" })", R"(did you mean "rewards")"},
          {R"(rewards.x = { func = "l3", weight = 1 })", "use one of alive, terminated, l1"},
          {R"(rewards.x = { func = "l1", signal = "joint_pose", weight = 1 })",
           R"(did you mean "joint_pos")"},
          {R"(rewards.x = { func = "l1", signal = "joint_pos", joints = "knee.*", weight = 1 })",
           "give some of slider_to_cart"},
          {R"(rewards.x = { func = "l1", signal = "joint_pos", joints = "(", weight = 1 })",
           "matches nothing"},
          {R"(rewards.x = { func = "l1", signal = "joint_pos", target = [1, 2, 3], weight = 1 })",
           "a list of 2"},
          {R"(rewards.x = { func = "l1", signal = "joint_pos", target = "reward", weight = 1 })",
           "as many of each"},
          {R"(rewards.x = { func = "alive", weight = "1" })", "without quotes"},
          {R"(rewards.x = { func = "alive", weight = nan })", "finite"},
          {R"(rewards."a b" = { func = "alive", weight = 1 })", "letters, digits"},
          {R"(rewards.aliv.enabled = false)", R"(no such term (did you mean "alive"?))"},
          {R"(observations.policy.x = { signal = "joint_pos", clip = 5 })", "give both ends"},
          {R"(observations.policy.x = { signal = "joint_pos", joints = ["cart_to_pole", "slider_to_cart"] })",
           "in this order"},
          {R"(terminations.x = { func = "outside", signal = "joint_pos", low = 4, high = 3 })",
           "above high"},
          {R"(events.x = { mode = "reset", signal = "body_mass", low = -2, high = 0 })",
           "not physical"},
          {R"(events.x = { mode = "reset", signal = "joint_pos", low = { a = 1 }, high = 2 })",
           "not a table"},
          {R"(events.x = { mode = "startup", signal = "joint_pos", low = 0, high = 1 })",
           "would undo it"},
          {R"(events.x = { mode = "reset", signal = "joint_effort", low = 0, high = 1 })",
           "overwrites"},
          {R"(commands.x = { tracks = "joint_pos", schedule = [[0, 1]] })", "a list of 3 numbers"},
          {R"(commands.x = { tracks = "joint_pos", schedule = [0, 1, 2] })", "a list of rows"},
          {R"(commands.x = { tracks = "joint_pos", schedule = [[0, 1, 2], [1]] })", "one length"},
          {R"(commands.x = { tracks = "joint_pos", schedule = [[1, 1, 2], [1, 0, 0]] })", "rise"},
          {R"(rewards.x = { func = "l1", signal = "joint_pos", target = [[1], [2]], weight = 1 })",
           "a list of 2"},
          {R"(actions.x = { func = "actuator" })", "no actuators"},
          {R"(observations.policy.x = { func = "smoothed" })", "env.plugins"},
          {R"([[task.events]])", "[task.events.NAME]"},
          {R"(actions.again = { joints = ".*" })", "another term drives slider_to_cart"},
          {R"(observations.actor.x = { signal = "joint_pos" })", "takes critic, policy"},
          {R"(observations.policy.x = { signal = "joint_pos", history = 1e9 })", "from 1 to 64"},
          {R"(events.x = { mode = "reset", signal = "action", low = 0, high = 1 })",
           "follows from others"},
          {R"(curriculum.x = { func = "ramp", parameter = "rewards.alive", from = 0, to = 1, steps = [0, 1] })",
           "rewards.alive.weight"}}) {
    const absl::StatusOr<LoadedConfig> loaded = Load(line);
    const absl::Status error = loaded.ok() ? EnvironmentOf(*loaded).status() : loaded.status();
    EXPECT_THAT(error.message(),
                testing::AllOf(testing::StartsWith("task.toml:11: "), HasSubstr(expected)));
  }
  EXPECT_THAT(EnvironmentOf(Must(Load("", {"task.terminations.time_out.enabled=false"}))),
              FailsWith("time limit"));
  const char* teacher =
      R"(curriculum.x = { func = "ramp", parameter = "rewards.alive.weight", from = 0, to = 1, steps = [0, 1] })";
  EXPECT_THAT(EnvironmentOf(Must(Load(teacher))), FailsWith("task.curriculum.x sets this"));
  EXPECT_THAT(EnvironmentOf(Must(Load("", {"env.id=CartPole-v1"}))),
              FailsWith("only a managed task"));
  EXPECT_THAT(EnvironmentOf(Must(LoadConfig("bare", "env.id = 'managed'"))),
              FailsWith("task.physics_dt"));
}

}  // namespace
}  // namespace troupe

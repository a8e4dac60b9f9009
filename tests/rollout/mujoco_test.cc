// MuJoCo's environments and scenes. test_mujoco.py compares them with Gymnasium and MuJoCo's own.

#include <fstream>

#include "tests/rollout/host_fixtures.h"
#include "tests/runtime/scratch_folder.h"

namespace troupe::self_test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

constexpr std::string_view kTask = R"(env.id = "managed"
[task]
physics_dt = 0.01
episode_seconds = 1
scene.model = "mjcf"
terminations.time_out = { func = "time_out" }
rewards.alive = { func = "alive", weight = 1 }
)";

// A weightless block of 2 kg on a rail.
constexpr std::string_view kSlider = R"(<mujoco><option gravity="0 0 0"/><worldbody>
  <body name="block"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body>
</worldbody></mujoco>)";
constexpr std::string_view kPushed = R"(actions.push.scale = 1
observations.policy.speed.signal = "joint_vel"
)";

class Mujoco : public testing::Test {
 protected:
  std::string Write(const std::string& name, std::string_view text) const {
    std::ofstream(folder_.path() + "/" + name) << text;
    return folder_.path() + "/" + name;
  }

  absl::StatusOr<Task> Scene(std::string_view mjcf, std::string_view terms,
                             Settings settings = {}) const {
    settings.insert(settings.begin(), "task.scene.file=" + Write("scene.xml", mjcf));
    return TaskOf(absl::StrCat(kTask, terms), settings);
  }

  ScratchFolder folder_;
};

TEST_F(Mujoco, LocomotionIsReproducible) {
  for (const std::string id : {"Ant-v5", "HalfCheetah-v4", "Hopper-v5", "Walker2d-v4"}) {
    SCOPED_TRACE(id);
    ExpectReproducible("", {"env.id=" + id}, 40);
  }
}

TEST_F(Mujoco, TheAntsTaskIsReproducible) {
  ExpectReproducible(Must(ReadConfigFile("configs/ppo/ant-velocity.toml")),
                     {"task.episode_seconds=1", "task.events.push.interval_seconds=[0.1, 0.3]",
                      "algorithm.minibatch_size=0"},
                     60);
}

TEST_F(Mujoco, AnUnstableEnvironmentEndsItsEpisodeAlone) {
  // At full throttle it is past MuJoCo's limit of 1e10 at once.
  Write("half_cheetah.xml", R"(<mujoco><worldbody><body><geom size="0.1"/>
    <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint/></body></worldbody>
    <actuator><motor joint="x" gear="1e20" ctrlrange="-1 1"/></actuator></mujoco>)");
  Stepper two(Must(TaskOf("env.id = 'HalfCheetah-v5'", {"env.mujoco_models=" + folder_.path()})),
              {0, 2});
  two.Step({0, 0}, 3);
  const std::vector<float> last = two.Seen();
  two.Step({1, 0});
  EXPECT_THAT(std::span(two.io.terminated, 2), ElementsAre(1, 0));
  EXPECT_EQ(two.Metric("termination/unstable"), 1);
  EXPECT_EQ(std::pair(two.io.rewards[0], two.io.episode_lengths[0]), std::pair(0.0F, 4.0F));
  EXPECT_THAT(std::span(two.io.final_observations, last.size()), testing::ElementsAreArray(last));
  two.Step({0, 0});
  EXPECT_THAT(std::span(two.io.terminated, 2), Each(0));
  EXPECT_FALSE(std::filesystem::exists("MUJOCO_LOG.TXT"));
}

TEST_F(Mujoco, AnUnstableSceneEndsItsEpisodeWithTameNumbers) {
  Stepper one(
      Must(Scene(kSlider, kPushed,
                 {"task.actions.push.scale=1e20", "task.decimation=3", "task.rewards.alive.func=l2",
                  "task.rewards.alive.signal=joint_effort"})));
  one.Step({1});
  EXPECT_EQ(*one.io.terminated, 1);
  EXPECT_EQ(one.Metric("termination/unstable"), 1);
  EXPECT_EQ(*one.io.rewards, 0);
  one.Step({0});
  EXPECT_EQ(*one.io.terminated, 0);
}

TEST_F(Mujoco, AFullArenaEndsTheEpisodeAndNotTheProcess) {
  std::string bodies = R"(<body pos="0 3 3"><joint/><geom size="0.1"/></body>)";
  for (int i = 0; i < 6; ++i) {
    absl::StrAppend(&bodies, "<body pos='", i,
                    " 0 0.2'><freejoint/><geom type='box' size='.1 .1 .1'/></body>");
  }
  // When the boxes land, the first has no room for their constraints, which is a warning, and the
  // second none for the solver, which is an error.
  for (const char* memory : {"40K", "78K"}) {
    Stepper one(Must(Scene(absl::StrCat("<mujoco><size memory='", memory, R"('/>
      <option jacobian="dense"><flag island="disable"/></option>
      <worldbody><geom type="plane" size="9 9 1"/>)",
                                        bodies, "</worldbody></mujoco>"),
                           kPushed)));
    for (int episode = 0; episode < 2; ++episode) {
      do one.Step({0});
      while ((*one.io.terminated | *one.io.truncated) == 0);
      EXPECT_EQ(one.Metric("termination/unstable"), 1) << memory;
      EXPECT_NEAR(*one.io.episode_lengths, 15, 1) << memory;
    }
  }
}

TEST_F(Mujoco, EachEnvironmentHasItsOwnMassAndDamping) {
  Stepper four(Must(Scene(kSlider, absl::StrCat(kPushed, R"(scene.effort_limit = 3
observations.policy.mass.signal = "body_mass"
observations.policy.damping.signal = "joint_damping"
events.mass = { mode = "startup", signal = "body_mass", operation = "scale", low = 0.5, high = 2 }
events.damping = { mode = "reset", signal = "joint_damping", low = 0, high = 50 })"))),
               {0, 4});
  four.Step({5, 5, 5, 5});
  std::set<float> masses;
  for (int env = 0; env < 4; ++env) {
    const float* seen = four.io.observations + 3 * env;
    // MuJoCo's Euler step takes the damping implicitly.
    EXPECT_NEAR(seen[0], 0.01 * 3 / (seen[1] + 0.01 * seen[2]), 1e-7);
    masses.insert(seen[1]);
  }
  EXPECT_EQ(masses.size(), 4);
}

TEST_F(Mujoco, ABoxSlidesAsItsFrictionAllowsAndFeelsItsWeight) {
  constexpr std::string_view kBox = R"(<mujoco><option cone="elliptic"/><worldbody>
    <geom name="floor" type="plane" size="9 9 1"/>
    <body name="box" pos="0 0 0.05"><freejoint/><site name="jet"/><geom type="box" size=".3 .3 .05" mass="2"/></body>
    <body name="ball" pos="0 5 9"><freejoint/><geom size="0.1"/></body>
    </worldbody><actuator><motor name="jet" site="jet"/></actuator></mujoco>)";
  constexpr std::string_view kTerms = R"(scene.gravity = 10
scene.geom_friction = 0.1
actions.jet.func = "actuator"
observations.policy.speed = { signal = "root_lin_vel", axes = "x" }
observations.policy.fall = { signal = "ball.root_lin_vel", axes = "z" }
observations.policy.touch = { signal = "contact_force" }
)";
  Stepper sliding(Must(Scene(kBox, kTerms, {"task.scene.root_lin_vel=[2, 0, 0]"})));
  sliding.Step({0}, 90);
  EXPECT_NEAR(sliding.Seen()[0], 2 - 0.1 * 10 * 0.9, 0.05);
  Stepper resting(Must(Scene(kBox, kTerms)));
  resting.Step({0}, 90);
  EXPECT_THAT(resting.Seen(),
              ElementsAre(FloatNear(0, 1e-4F), FloatNear(-9, 1e-4F), FloatNear(20, 0.01F), 0));
}

TEST_F(Mujoco, ASceneMayHaveMoreJointsThanATermTakes) {
  std::string mjcf = R"(<mujoco><option gravity="0 0 0"/><worldbody>)";
  for (int i = 0; i < 40; ++i) {
    absl::StrAppend(&mjcf, "<body pos='0 ", i, " 0'><joint type='slide' name='", i < 20 ? "a" : "b",
                    i, "'/><geom size='0.1' mass='1'/></body>");
  }
  mjcf += "</worldbody></mujoco>";
  EXPECT_THAT(Scene(mjcf, kPushed), FailsWith("this is 40 parts, and a term takes 32"));
  Stepper one(Must(Scene(mjcf, R"(actions.a.joints = "a.*"
actions.b.joints = "b.*"
observations.policy.speed = { signal = "joint_vel", joints = "b39" }
observations.policy.before = { signal = "previous_action", joints = "b39" })")));
  std::vector<float> action(40);
  action[39] = 3;
  one.Step(action, 2);
  EXPECT_THAT(one.Seen(), ElementsAre(FloatNear(0.06F, 1e-7F), 3));
}

TEST_F(Mujoco, ABadFileOrKeyIsRefusedWithItsCause) {
  EXPECT_THAT(Scene("<mujoco><worldbody><bodi/></worldbody></mujoco>", kPushed),
              testing::AllOf(FailsWith("task.scene.file: MuJoCo cannot load"), FailsWith("bodi")));
  EXPECT_THAT(Scene("<mujoco/>", kPushed), FailsWith("nothing in the file can move"));
  EXPECT_THAT(TaskOf(absl::StrCat(kTask, kPushed)), FailsWith("as task.scene.file"));
  for (const auto& [setting, expected] : std::vector<std::pair<std::string, std::string>>{
           {"task.scene.file=absent.xml", "there is no file absent.xml"},
           {"task.scene.file=gymnasium:aunt.xml", "there is no aunt.xml in"},
           {"task.scene.keyframe=home", "no <keyframe>"},
           {"task.scene.joint_pos=[1, 2]", "give one number"},
           {"task.scene.root_pos=[0, 0, 1]", "unknown key"},
           {"task.actions.push.func=actuator", "no actuators"}}) {
    EXPECT_THAT(Scene(kSlider, kPushed, {setting}), FailsWith(expected));
  }
  const auto hopper = [](const std::string& setting) {
    return TaskOf("env.id = 'Hopper-v5'", {setting});
  };
  EXPECT_THAT(hopper("python.executable=/bin/false"), FailsWith("pip install gymnasium"));
  EXPECT_THAT(hopper("env.mujoco_models=" + folder_.path()), FailsWith("there is no hopper.xml"));
  Write("hopper.xml", kSlider);
  EXPECT_THAT(hopper("env.mujoco_models=" + folder_.path()), FailsWith("lacks the joints"));
}

}  // namespace
}  // namespace troupe::self_test

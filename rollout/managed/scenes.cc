#include "rollout/managed/scenes.h"

#include "rollout/managed/managers.h"
#include "rollout/managed/scene_kernels.h"
#include "rollout/mujoco/scene.h"

namespace troupe::managed {
namespace {

using Names = std::vector<std::string>;
using enum World::Life;

float Positive(const Table& scene, std::string_view key, double otherwise) {
  return static_cast<float>(scene.Number(key, otherwise, 1e-9));
}

void AddCartPole(const Table& scene, float gravity, World& world) {
  const Names joints = {"slider_to_cart", "cart_to_pole"};
  world.Add(
      kPhysics,
      StepCartPole{{},
                   static_cast<float>(world.physics_dt),
                   gravity,
                   Positive(scene, "pole_length", 1) / 2,
                   Positive(scene, "effort_limit", 400),
                   AddProperty(scene, world, "body_mass", "bodies", {"cart", "pole"}, {1, 1}, 1e-9),
                   AddProperty(scene, world, "joint_damping", "joints", joints, {10, 0}, 0),
                   AddState(world, "joint_effort", "joints", joints),
                   AddState(world, "joint_pos", "joints", joints),
                   AddState(world, "joint_vel", "joints", joints)});
}

void AddQuadrotor(const Table& scene, float gravity, World& world) {
  const Names rotors = {"rotor_front_left", "rotor_rear_left", "rotor_rear_right",
                        "rotor_front_right"};
  const Names xyz = {"x", "y", "z"};
  const Block mass = AddProperty(scene, world, "body_mass", "bodies", {"base"}, {1}, 1e-9);
  const std::vector<double> hover(4, world.signals.at("body_mass").defaults[0] * gravity / 4);
  const float arm = Positive(scene, "arm_length", 0.2);
  const StepQuadrotor step{
      {},
      static_cast<float>(world.physics_dt),
      gravity,
      arm / std::numbers::sqrt2_v<float>,
      Positive(scene, "torque_per_thrust", 0.02),
      Positive(scene, "max_thrust", 6),
      static_cast<float>(-std::expm1(-world.physics_dt / Positive(scene, "rotor_seconds", 0.03))),
      static_cast<float>(scene.Number("drag", 0.1, 0)),
      {arm * arm / 4, arm * arm / 4, arm * arm / 2},  // As of a disc that reaches the rotors.
      mass[0],
      AddState(world, "joint_effort", "joints", rotors, hover),
      AddState(world, "rotor_thrust", "joints", rotors, hover),
      AddState(world, "root_pos", "axes", xyz),
      AddState(world, "root_quat", "axes", {"x", "y", "z", "w"}, {0, 0, 0, 1}),
      AddState(world, "root_lin_vel", "axes", xyz),
      AddState(world, "base_ang_vel", "axes", xyz)};
  world.Add(kPhysics, step);
  world.Add(kSettleScene, NormaliseQuaternion{world.resetting, step.attitude});
  AddRootSenses(world, "", step.attitude, step.velocity);
}

}  // namespace

Block AddState(World& world, const std::string& name, const std::string& picker, const Names& names,
               std::vector<double> defaults) {
  defaults.resize(names.size());
  const Block block =
      world.AddSignal(name, {{}, picker, names, defaults, Signal::Kind::kState}, kSaved);
  world.SetBlock(kResetScene, world.resetting, block, defaults);
  return block;
}

Block AddProperty(const Table& scene, World& world, const std::string& name,
                  const std::string& picker, const Names& names, const std::vector<double>& usual,
                  double least) {
  const std::vector<double> defaults =
      scene.Has(name) ? scene.Numbers(name, std::ssize(names), {}, least) : usual;
  return world.AddSignal(name, {{}, picker, names, defaults, Signal::Kind::kProperty, least},
                         kSaved);
}

void AddRootSenses(World& world, const std::string& prefix, Block attitude, Block velocity) {
  const auto sensed = [&](const std::string& name, const std::vector<double>& defaults) {
    return world.AddSignal(prefix + name, {{}, "axes", {"x", "y", "z"}, defaults}, kScratch);
  };
  world.Add(kSense, SenseRoot{{},
                              attitude,
                              velocity,
                              sensed("base_lin_vel", {}),
                              sensed("heading_lin_vel", {}),
                              sensed("projected_gravity", {0, 0, -1})});
}

void AddScene(const Table& scene, World& world) {
  const int model = scene.Choice("model", {"cartpole", "quadrotor", std::string(mujoco::kScene)});
  if (world.resources.model != nullptr) return mujoco::AddScene(scene, world);
  const auto gravity = static_cast<float>(scene.Number("gravity", 9.81));
  model == 0 ? AddCartPole(scene, gravity, world) : AddQuadrotor(scene, gravity, world);
}

}  // namespace troupe::managed

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/mujoco/api.h"

namespace troupe::mujoco {

// A compiled MJCF file, which threads share.
class Model {
 public:
  static absl::StatusOr<std::shared_ptr<const Model>> Load(const std::string& path);

  Model(const Api& api, mjModel* model) : api_(api), model_(model, api.mj_deleteModel) {}

  const Api& api() const { return api_; }
  const mjModel& operator*() const { return *model_; }
  const mjModel* operator->() const { return model_.get(); }

  // The file's name for it, or else one such as "body_4".
  std::string Name(mjtObj type, int id) const;
  // One for each control. An actuator with no name takes that of its joint.
  std::vector<std::string> ControlNames() const;

  // The doubles of one simulation's state: the time, then qpos, then qvel, then the rest.
  int state_size() const;
  static constexpr int kPositions = 1;
  int velocities() const { return kPositions + static_cast<int>(model_->nq); }

 private:
  const Api& api_;
  const std::unique_ptr<mjModel, void (*)(mjModel*)> model_;
};

// One thread's room for stepping any number of simulations in turn. What a step gives depends on
// the state and the inputs alone, and so not on which simulation was here before.
class Physics {
 public:
  explicit Physics(std::shared_ptr<const Model> model);

  // Its own copy of the struct, whose options may be changed. The arrays are still shared.
  mjModel& model() { return model_; }
  mjData& data() { return *data_; }

  // To the model's own state, or to one of its keyframes.
  void Reset(int keyframe = -1);
  void Load(const double* state);
  void Save(double* state) const;

  // These return false, and leave the data reset, if the simulation has become unstable. A step
  // always computes the contact forces, cfrc_ext.
  bool Forward(bool with_contacts);
  bool Step(int steps);

 private:
  bool Attempt(absl::FunctionRef<void()> calls);
  bool IsStable() const;

  const std::shared_ptr<const Model> shared_;
  const Api& api_;
  mjModel model_;
  std::unique_ptr<mjData, void (*)(mjData*)> data_;
};

}  // namespace troupe::mujoco

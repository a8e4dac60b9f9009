#include "rollout/mujoco/locomotion.h"

#include <algorithm>
#include <cmath>

#include "rollout/envs/dynamics.h"
#include "rollout/mujoco/gymnasium_models.h"
#include "rollout/mujoco/physics.h"
#include "runtime/config/text.h"

namespace troupe::mujoco {
namespace {

constexpr int64_t kMaxSteps = 1000;
constexpr int kTorso = 1;

struct Rules {
  std::string id;
  std::string file;
  int frames;
  double control_cost;
  double reset_noise;
  bool gaussian_speeds = false;   // At a reset; otherwise they are uniform, as positions are.
  double speed_limit = INFINITY;  // Of what is observed.
  bool free_torso = false;        // Its y is hidden as its x is, and its body measures progress.
  bool (*healthy)(const mjModel&, const mjData&) = nullptr;  // With none, nothing pays for health.
  bool pays_for_the_fall = true;
  bool feels_contacts = false;
};

bool Between(double x, double low, double high) { return low < x && x < high; }

bool HopperIsHealthy(const mjModel& m, const mjData& d) {
  const auto calm = [](double x) { return Between(x, -100, 100); };
  return d.qpos[1] > 0.7 && Between(d.qpos[2], -0.2, 0.2) &&
         std::all_of(d.qpos + 2, d.qpos + m.nq, calm) && std::all_of(d.qvel, d.qvel + m.nv, calm);
}

bool WalkerIsHealthy(const mjModel& /*m*/, const mjData& d) {
  return Between(d.qpos[1], 0.8, 2) && Between(d.qpos[2], -1, 1);
}

bool AntIsHealthy(const mjModel& /*m*/, const mjData& d) {
  return 0.2 <= d.qpos[2] && d.qpos[2] <= 1;
}

std::vector<Rules> AllRules() {
  const Rules v4[] = {
      {"Ant", "ant.xml", 5, 0.5, 0.1, true, INFINITY, true, AntIsHealthy},
      {"HalfCheetah", "half_cheetah.xml", 5, 0.1, 0.1, true},
      {"Hopper", "hopper.xml", 4, 1e-3, 5e-3, false, 10, false, HopperIsHealthy},
      {"Walker2d", "walker2d.xml", 4, 1e-3, 5e-3, false, 10, false, WalkerIsHealthy},
  };
  std::vector<Rules> all;
  for (const Rules& rules : v4) {
    all.emplace_back(rules).id += "-v4";
    Rules& v5 = all.emplace_back(rules);
    v5.id += "-v5";
    v5.pays_for_the_fall = false;
    v5.feels_contacts = rules.id == "Ant";
    if (rules.id == "Walker2d") v5.file = "walker2d_v5.xml";
  }
  return all;
}

int HiddenPositions(const Rules& rules) { return rules.free_torso ? 2 : 1; }

// The state is the distance that progress is measured from, and then the physics'.
class Locomotion final : public Dynamics {
 public:
  Locomotion(Rules rules, std::shared_ptr<const Model> model)
      : rules_(std::move(rules)),
        physics_(std::move(model)),
        m_(physics_.model()),
        d_(physics_.data()) {}

  absl::Status Reset(const Row& row) override {
    physics_.Reset();
    const double noise = rules_.reset_noise;
    for (int i = 0; i < m_.nq; ++i) d_.qpos[i] += row.random.Uniform(-noise, noise);
    for (int i = 0; i < m_.nv; ++i) {
      d_.qvel[i] =
          rules_.gaussian_speeds ? noise * row.random.Normal() : row.random.Uniform(-noise, noise);
    }
    if (!physics_.Forward(/*with_contacts=*/false))
      return absl::FailedPreconditionError(rules_.file + " is unstable from the start; restore it");
    Keep(row);
    return absl::OkStatus();
  }

  absl::StatusOr<Outcome> Step(const Row& row, const float* action) override {
    const auto* state = reinterpret_cast<const double*>(row.state);
    const double start = state[0];
    physics_.Load(state + 1);
    std::copy_n(action, m_.nu, d_.ctrl);
    const bool stable = physics_.Step(rules_.frames);
    row.metrics[0] = stable ? 0 : 1;
    if (!stable) return Outcome{0, true};
    Keep(row);

    double reward = (Distance() - start) / (rules_.frames * m_.opt.timestep);
    for (int i = 0; i < m_.nu; ++i) reward -= rules_.control_cost * d_.ctrl[i] * d_.ctrl[i];
    for (int i = 0; rules_.feels_contacts && i < 6 * m_.nbody; ++i)
      reward -= 5e-4 * Contact(i) * Contact(i);
    if (rules_.healthy == nullptr) return Outcome{reward, false};
    const bool healthy = rules_.healthy(m_, d_);
    return Outcome{reward + (healthy || rules_.pays_for_the_fall ? 1 : 0), !healthy};
  }

 private:
  // A body's position trails qpos by part of a step, and so has to be saved beside it.
  double Distance() const { return rules_.free_torso ? d_.xpos[3 * kTorso] : d_.qpos[0]; }
  double Contact(int i) const { return std::clamp(d_.cfrc_ext[i], -1.0, 1.0); }

  void Keep(const Row& row) const {
    auto* state = reinterpret_cast<double*>(row.state);
    state[0] = Distance();
    physics_.Save(state + 1);
    float* out = std::copy(d_.qpos + HiddenPositions(rules_), d_.qpos + m_.nq, row.observation);
    for (int i = 0; i < m_.nv; ++i)
      *out++ = std::clamp(d_.qvel[i], -rules_.speed_limit, rules_.speed_limit);
    for (int i = 6 * kTorso; rules_.feels_contacts && i < 6 * m_.nbody; ++i) *out++ = Contact(i);
  }

  const Rules rules_;
  Physics physics_;
  const mjModel& m_;
  mjData& d_;
};

// The name of each number of qpos, or of qvel.
std::vector<std::string> CoordinateNames(const Model& model, bool velocities) {
  using Names = std::vector<std::string>;
  const Names turning = velocities ? Names{"_wx", "_wy", "_wz"} : Names{"_qw", "_qx", "_qy", "_qz"};
  Names names;
  for (int joint = 0; joint < model->njnt; ++joint) {
    const int type = model->jnt_type[joint];
    Names parts = type == mjJNT_FREE || type == mjJNT_BALL ? turning : Names{""};
    if (type == mjJNT_FREE) parts.insert(parts.begin(), {"_x", "_y", "_z"});
    for (const std::string& part : parts) names.push_back(model.Name(mjOBJ_JOINT, joint) + part);
  }
  return names;
}

void Describe(wire::Term& term, const char* name, const std::vector<std::string>& elements) {
  term.set_name(name);
  term.add_shape(std::ssize(elements));
  term.mutable_element_names()->Assign(elements.begin(), elements.end());
}

wire::Spaces SpacesOf(const Rules& rules, const Model& model) {
  wire::Spaces spaces;
  std::vector<std::string> positions = CoordinateNames(model, false);
  positions.erase(positions.begin(), positions.begin() + HiddenPositions(rules));
  Describe(*spaces.add_observation_terms(), "qpos", positions);
  Describe(*spaces.add_observation_terms(), "qvel", CoordinateNames(model, true));
  if (rules.feels_contacts) {
    std::vector<std::string> names;
    for (int body = kTorso; body < model->nbody; ++body) {
      for (const char* part : {"_tx", "_ty", "_tz", "_fx", "_fy", "_fz"})
        names.push_back(model.Name(mjOBJ_BODY, body) + part);
    }
    Describe(*spaces.add_observation_terms(), "cfrc_ext", names);
  }
  for (const wire::Term& term : spaces.observation_terms())
    spaces.set_observation_size(spaces.observation_size() + term.shape(0));
  Describe(*spaces.add_action_terms(), "ctrl", model.ControlNames());
  for (int i = 0; i < model->nu; ++i) {
    spaces.add_action_low(static_cast<float>(model->actuator_ctrlrange[2 * i]));
    spaces.add_action_high(static_cast<float>(model->actuator_ctrlrange[2 * i + 1]));
  }
  spaces.set_control_period_seconds(rules.frames * model->opt.timestep);
  spaces.set_state_bytes((1 + model.state_size()) * int64_t{sizeof(double)});
  spaces.add_episode_metrics("termination/unstable");
  return spaces;
}

absl::StatusOr<std::shared_ptr<const Model>> ModelOf(const Rules& rules, const Config& config) {
  const absl::StatusOr<std::string> path = FindGymnasiumModel(config, rules.file);
  if (!path.ok()) return path.status();
  absl::StatusOr<std::shared_ptr<const Model>> model = Model::Load(*path);
  if (!model.ok()) return model;
  const mjModel& m = ***model;
  if (m.nq >= 3 && m.nu > 0 &&
      std::count(m.actuator_ctrllimited, m.actuator_ctrllimited + m.nu, 0) == 0)
    return model;
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(*path, 1024), " lacks the joints or the bounded actuators of ",
                   rules.id, "; for a robot of your own, write a managed task"));
}

}  // namespace

std::vector<std::string> LocomotionIds() {
  std::vector<std::string> ids;
  for (const Rules& rules : AllRules()) ids.push_back(rules.id);
  return ids;
}

bool IsLocomotion(std::string_view id) { return std::ranges::count(LocomotionIds(), id) > 0; }

absl::StatusOr<EnvironmentKind> LocomotionOf(const LoadedConfig& loaded) {
  const EnvConfig& env = loaded.config.env();
  const std::vector<Rules> all = AllRules();
  const Rules rules = *std::ranges::find(all, env.id(), &Rules::id);
  const absl::StatusOr<std::shared_ptr<const Model>> model = ModelOf(rules, loaded.config);
  if (!model.ok()) {
    return loaded.Error(env.has_mujoco_models() ? "env.mujoco_models" : "env.id",
                        model.status().message());
  }
  return KindOf(rules.id, SpacesOf(rules, **model), kMaxSteps,
                [rules, model = *model] { return std::make_unique<Locomotion>(rules, model); });
}

}  // namespace troupe::mujoco

#include "rollout/mujoco/physics.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/status.h"
#include "runtime/config/text.h"

namespace troupe::mujoco {
namespace {

// Controls and applied forces are inputs, which are set anew before each step.
constexpr int kState =
    mjSTATE_INTEGRATION & ~(mjSTATE_CTRL | mjSTATE_QFRC_APPLIED | mjSTATE_XFRC_APPLIED);

bool AllTame(const mjtNum* values, mjtSize size) {
  return std::all_of(values, values + size, [](mjtNum x) { return std::abs(x) <= mjMAXVAL; });
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Model>> Model::Load(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(const Api* api, OpenApi());
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    return absl::NotFoundError(
        absl::StrCat("there is no file ", Printable(path, 1024),
                     "; give the path of an MJCF file that every node sees"));
  }
  char error[1024] = "";
  mjModel* model = nullptr;
  Guarded([&] { model = api->mj_loadXML(path.c_str(), nullptr, error, sizeof(error)); });
  if (model == nullptr) {
    const std::string cause = absl::StrReplaceAll(absl::StripAsciiWhitespace(error), {{"\n", " "}});
    return absl::InvalidArgumentError(absl::StrCat("MuJoCo cannot load ", Printable(path, 1024),
                                                   ": ", Printable(cause, sizeof(error))));
  }
  // Which bodies sleep is no part of a saved state, and nor would it be kept between turns.
  model->opt.enableflags &= ~mjENBL_SLEEP;
  // Otherwise a step would go on with numbers that are not finite.
  model->opt.disableflags &= ~mjDSBL_AUTORESET;
  return std::make_shared<const Model>(*api, model);
}

std::string Model::Name(mjtObj type, int id) const {
  if (const char* name = api_.mj_id2name(model_.get(), type, id)) return name;
  const char* kind = type == mjOBJ_BODY       ? "body"
                     : type == mjOBJ_JOINT    ? "joint"
                     : type == mjOBJ_GEOM     ? "geom"
                     : type == mjOBJ_ACTUATOR ? "actuator"
                     : type == mjOBJ_SENSOR   ? "sensor"
                                              : "key";
  return absl::StrCat(kind, "_", id);
}

std::vector<std::string> Model::ControlNames() const {
  const mjModel& m = *model_;
  std::vector<std::string> names;
  for (int i = 0; i < m.nactuator; ++i) {
    std::string name = Name(mjOBJ_ACTUATOR, i);
    if (api_.mj_id2name(&m, mjOBJ_ACTUATOR, i) == nullptr && m.actuator_trntype[i] == mjTRN_JOINT) {
      const std::string joint = Name(mjOBJ_JOINT, m.actuator_trnid[2 * i]);
      if (std::ranges::count(names, joint) == 0) name = joint;
    }
    const int count = m.actuator_ctrlnum[i];
    for (int c = 0; c < count; ++c) names.push_back(count == 1 ? name : absl::StrCat(name, "_", c));
  }
  return names;
}

int Model::state_size() const { return api_.mj_stateSize(model_.get(), kState); }

Physics::Physics(std::shared_ptr<const Model> model)
    : shared_(std::move(model)),
      api_(shared_->api()),
      model_(**shared_),
      data_(api_.mj_makeData(&model_), api_.mj_deleteData) {}

void Physics::Reset(int keyframe) {
  keyframe < 0 ? api_.mj_resetData(&model_, data_.get())
               : api_.mj_resetDataKeyframe(&model_, data_.get(), keyframe);
}

void Physics::Load(const double* state) { api_.mj_setState(&model_, data_.get(), state, kState); }

void Physics::Save(double* state) const { api_.mj_getState(&model_, data_.get(), state, kState); }

bool Physics::Forward(bool with_contacts) {
  return Attempt([&] {
    if (!IsStable()) return;
    api_.mj_forward(&model_, data_.get());
    if (with_contacts) api_.mj_rnePostConstraint(&model_, data_.get());
  });
}

bool Physics::Step(int steps) {
  return Attempt([&] {
    // MuJoCo answers a blow-up with a reset of its own, which a further step would hide.
    for (int i = 0; i < steps && IsStable(); ++i) api_.mj_step(&model_, data_.get());
    if (IsStable()) api_.mj_rnePostConstraint(&model_, data_.get());
  });
}

bool Physics::Attempt(absl::FunctionRef<void()> calls) {
  if (Guarded(calls) && IsStable() && AllTame(data_->qacc, model_.nv)) return true;
  Reset();
  return false;
}

bool Physics::IsStable() const {
  const mjData& d = *data_;
  // With a full arena MuJoCo drops contacts, and bodies fall through the floor.
  for (const int warning :
       {mjWARN_BADQPOS, mjWARN_BADQVEL, mjWARN_BADQACC, mjWARN_CONTACTFULL, mjWARN_CNSTRFULL}) {
    if (d.warning[warning].number > 0) return false;
  }
  return AllTame(d.qpos, model_.nq) && AllTame(d.qvel, model_.nv);
}

}  // namespace troupe::mujoco

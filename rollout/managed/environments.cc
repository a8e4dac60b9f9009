#include "rollout/managed/environments.h"

#include "rollout/envs/on_host.h"
#include "rollout/envs/task_kernels.h"
#include "rollout/managed/managers.h"
#include "rollout/mujoco/scene.h"
#include "runtime/base/status.h"
#include "runtime/base/stopwatch.h"

namespace troupe::managed {
namespace {

// An episode's age is a float, which counts no further.
constexpr double kMaxEpisodeSteps = 1 << 22;

// In the order of ModesConfig's fields.
enum Manager : uint8_t {
  kScene,
  kAction,
  kTermination,
  kReward,
  kRecorder,
  kTeacher,
  kEvent,
  kCommand,
  kObservation
};

Manager ManagerOf(Phase phase) {
  switch (phase) {
    case kProcessActions:
    case kApplyActions:
    case kResetActions:
      return kAction;
    case kTerminations:
    case kResetAge:
      return kTermination;
    case kRewards:
    case kReportEpisodes:
    case kResetRewards:
      return kReward;
    case kRecord:
      return kRecorder;
    case kCurriculum:
      return kTeacher;
    case kStartupEvents:
    case kResetEvents:
    case kResetTimers:
    case kIntervalEvents:
      return kEvent;
    case kTrackCommands:
    case kResetCommands:
    case kCommands:
      return kCommand;
    case kFinalObservations:
    case kObservations:
    case kResetObservations:
    case kPublish:
      return kObservation;
    default:
      return kScene;
  }
}

const google::protobuf::FieldDescriptor* FieldOf(int manager) {
  return ModesConfig::descriptor()->field(manager);
}

}  // namespace

absl::StatusOr<EnvironmentKind> KindOf(const LoadedConfig& loaded) {
  Resources resources;
  TROUPE_ASSIGN_OR_RETURN(resources.plugins, plugins::Load(loaded));
  TROUPE_ASSIGN_OR_RETURN(resources.model, mujoco::SceneModelOf(loaded));
  // Built once, and never run, for its errors and its sizes. Pointers need something to count from.
  std::vector<float> anywhere(1);
  StepBuffers io{};
  io.observations = io.critic_observations = io.final_observations = io.episode_metrics =
      io.recorded = anywhere.data();
  const Table task(loaded);
  const ManagedEnvironments trial(task, resources,
                                  {loaded.config.env(), {0, Purpose::kReset, 0, 1}, io, nullptr});
  TROUPE_RETURN_IF_ERROR(task.Finish());
  const auto make = [loaded, resources](const EnvironmentSetup& setup) {
    return std::make_unique<ManagedEnvironments>(Table(loaded), resources, setup);
  };
  const EnvironmentKind kind{std::string(kId), trial.spaces(), make, trial.recorder()};
  return trial.needs_host() ? OnHost(kind) : kind;
}

ManagedEnvironments::ManagedEnvironments(const Table& task, const Resources& resources,
                                         const EnvironmentSetup& setup)
    : world_(resources, setup.keys, setup.io, setup.stream), captured_(!setup.config.timers()) {
  decimation_ = task.Count("decimation", 1, 1, 1000);
  world_.physics_dt = task.Number("physics_dt", {}, 1e-9, 1e3);
  world_.step_dt = world_.physics_dt * decimation_;
  const double seconds =
      task.Number("episode_seconds", {}, 1e-9, kMaxEpisodeSteps * world_.step_dt);
  world_.max_steps = world_.StepsIn(seconds);
  for (const Table& term : task.Child("curriculum").Children()) {
    for (const std::string& name : term.Texts("parameter")) {
      if (!world_.tuned.emplace(name, term).second)
        term.Fail("parameter", "another term sets it; keep one");
    }
  }

  AddScene(task.Child("scene"), world_);
  AddActions(task.Child("actions"), world_, spaces_);
  AddCommands(task.Child("commands"), world_);
  AddTerminations(task.Child("terminations"), world_);
  AddRewards(task.Child("rewards"), world_);
  AddEvents(task.Child("events"), world_);
  AddCurriculum(task.Child("curriculum"), world_);
  AddObservations(task.Child("observations"), world_, spaces_);
  spaces_.set_control_period_seconds(world_.step_dt);
  const Table recorder = task.Child("recorder");
  recorder_.envs = recorder.Count("envs", 1, 0, 1024);
  recorder_.every_iterations = recorder.Count("every_iterations", 10, 1, 1'000'000'000);
  recorder_.terms = AddRecorder(recorder, recorder_.envs, world_);

  for (const World::Metric& metric : world_.metrics) {
    world_.Add(
        kReportEpisodes,
        ReportEpisode{world_.resetting, metric.value, metric.per_step ? world_.age : world_.one,
                      metric.scale, world_.io.episode_metrics + spaces_.episode_metrics_size(),
                      std::ssize(world_.metrics)});
    spaces_.add_episode_metrics(metric.name);
  }
  for (const auto& [block, columns] : world_.saved)
    spaces_.set_state_bytes(spaces_.state_bytes() + columns * sizeof(float));

  const ModesConfig& modes = setup.config.modes();
  for (int phase = 0; phase < kPhases; ++phase) {
    const std::string own = ModesConfig::GetReflection()->GetString(
        modes, FieldOf(ManagerOf(static_cast<Phase>(phase))));
    std::string_view mode = own.empty() ? setup.config.mode() : own;
    if (mode == "captured" && world_.on_host.contains(static_cast<Phase>(phase))) mode = "kernel";
    captured_ &= stages_.emplace_back(mode, setup.stream).captured();
  }
  if (setup.config.timers()) seconds_.resize(ModesConfig::descriptor()->field_count());
}

void ManagedEnvironments::RunStep(Device device) {
  ForEach(device, 1, CountStep{world_.io.step, 1, world_.now});
  Run(device, {kProcessActions});
  for (int i = 0; i < decimation_; ++i) Run(device, {kApplyActions, kPhysics, kSense});
  Run(device,
      {kTerminations, kRewards, kTrackCommands, kRecord, kFinalObservations, kReportEpisodes});
  BeginEpisodes(device);
  Run(device, {kCommands, kIntervalEvents, kSense, kObservations, kPublish});
}

void ManagedEnvironments::BeginEpisodes(Device device) {
  Run(device, {kCurriculum, kResetScene, kResetEvents, kSettleScene, kResetActions, kResetRewards,
               kResetCommands, kResetTimers, kResetAge});
}

void ManagedEnvironments::Step(Device device) {
  captured_ ? whole_step_.Run(device, [this](Device on) { RunStep(on); }) : RunStep(device);
}

void ManagedEnvironments::Run(Device device, std::initializer_list<Phase> phases) {
  for (const Phase phase : phases) {
    if (world_.IsEmpty(phase)) continue;
    const auto run = [&] { stages_[phase].Run(device, [&](Device on) { world_.Run(on, phase); }); };
    if (seconds_.empty()) {
      run();
      continue;
    }
    device.Synchronize().IgnoreError();  // It is met again at the step's fetch.
    const Stopwatch stopwatch;
    run();
    device.Synchronize().IgnoreError();
    seconds_[ManagerOf(phase)] += stopwatch.Seconds();
  }
}

void ManagedEnvironments::Reset(Device device) {
  world_.status = absl::OkStatus();
  ForEach(device, 1, CountStep{world_.io.step, 0, world_.now});
  ForEach(device, world_.keys.count, FillMask{world_.keys.count, world_.resetting});
  Run(device, {kInitialise, kStartupEvents});
  ResetMarked(device);
}

void ManagedEnvironments::ResetWhere(Device device, const uint8_t* mask) {
  device.Copy(world_.resetting, mask, world_.keys.count);
  ResetMarked(device);
}

void ManagedEnvironments::ResetRows(Device device, std::span<const int64_t> rows) {
  ForEach(device, world_.keys.count, FillMask{0, world_.resetting});
  ForEach(device, std::ssize(rows), MarkIds{rows.data(), world_.keys.count, world_.resetting});
  ResetMarked(device);
}

void ManagedEnvironments::ResetMarked(Device device) {
  ForEach(device, 1, CountStep{world_.io.step, 0, world_.now});
  BeginEpisodes(device);
  Run(device, {kSense, kResetObservations, kPublish});
}

void ManagedEnvironments::Save(Device device, std::byte* state) {
  auto* table = reinterpret_cast<float*>(state);
  for (const auto& [block, columns] : world_.saved) {
    ForEach(device, world_.keys.count,
            WriteRows{nullptr, columns, block, table, spaces_.state_bytes() / 4});
    table += columns;
  }
}

void ManagedEnvironments::Load(Device device, const std::byte* state) {
  Run(device, {kInitialise});
  const auto* table = reinterpret_cast<const float*>(state);
  for (const auto& [block, columns] : world_.saved) {
    ForEach(device, world_.keys.count, ReadRows{columns, table, spaces_.state_bytes() / 4, block});
    table += columns;
  }
  Run(device, {kSense, kPublish});
}

std::vector<std::pair<std::string, double>> ManagedEnvironments::TakeTimers() {
  std::vector<std::pair<std::string, double>> timers;
  for (int i = 0; i < std::ssize(seconds_); ++i)
    timers.emplace_back(FieldOf(i)->name(), std::exchange(seconds_[i], 0));
  return timers;
}

}  // namespace troupe::managed

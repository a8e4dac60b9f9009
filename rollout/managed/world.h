#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "rollout/managed/table.h"
#include "rollout/managed/term_kernels.h"
#include "rollout/plugins/plugins.h"
#include "runtime/device/buffer.h"

namespace troupe::mujoco {
class Model;
}

namespace troupe::managed {

// What a task takes from files. They are read once, however often its environments are made.
struct Resources {
  plugins::Plugins plugins;
  std::shared_ptr<const mujoco::Model> model;  // Of an MJCF scene.
};

// The places in a task's life at which terms run. environments.cc has their order.
enum Phase : uint8_t {
  kInitialise,  // Constants and defaults.
  kStartupEvents,
  kProcessActions,
  kApplyActions,
  kPhysics,
  kSense,  // What follows from the scene's state.
  kTerminations,
  kRewards,
  kTrackCommands,
  kRecord,
  kFinalObservations,
  kReportEpisodes,
  kCurriculum,
  kResetScene,
  kResetEvents,
  kSettleScene,
  kResetActions,
  kResetRewards,
  kResetCommands,
  kResetTimers,
  kResetAge,
  kCommands,
  kIntervalEvents,
  kObservations,
  kResetObservations,  // The same, for only the environments that were reset.
  kPublish,
  kPhases,
};

// Named columns that terms can read: a part of the scene, an action, a command.
struct Signal {
  Block block;
  std::string picker;  // The key that picks among them, such as "joints" or "axes".
  std::vector<std::string> names;
  std::vector<double> defaults;
  // What events may change: a state, which each reset restores, or a property, which lasts.
  enum class Kind : uint8_t { kDerived, kState, kProperty } kind = Kind::kDerived;
  double least = -Table::kLargest;
};

// The part of a signal that a term picked: at most kMaxWidth columns.
struct Selection {
  int size() const { return static_cast<int>(indices.size()); }
  std::vector<std::string> names() const;

  Columns columns;
  std::vector<int> indices;
  std::vector<double> defaults;
  const Signal* signal = nullptr;
};

Numbers NumbersOf(std::span<const double> values);
Numbers Same(double value);
Columns ColumnsOf(Block block, int size);
Columns Same(float* column);

// What the managers build a task in: its memory, its signals, and the kernels of each phase.
class World {
 public:
  enum class Life : uint8_t { kScratch, kSaved };

  struct Metric {
    std::string name;
    const float* value;
    float scale = 1;
    bool per_step = false;
  };

  World(Resources resources, const EnvironmentKeys& keys, const StepBuffers& io, Stream* stream);

  // Rounded up.
  int64_t StepsIn(double seconds) const;

  // ---- Memory ----

  Block Allocate(int columns, Life life);
  // Columns that start with these values.
  Block Allocate(std::span<const double> values, Life life);
  uint8_t* AllocateMask();

  // A term's number that a curriculum may change for each environment, in which case the term may
  // not give it. `least` bounds it.
  float* Parameter(const Table& term, std::string_view key, std::optional<double> otherwise,
                   double least = -Table::kLargest);

  // ---- Signals ----

  Block AddSignal(const std::string& name, Signal signal, Life life);
  // The signal that `key` names, as the table's joints, bodies or axes narrow it.
  Selection Select(const Table& term, std::string_view key = "signal") const;
  Selection SelectFrom(const Table& term, const Signal& signal) const;
  Draws DrawsFor(const std::string& name) const;

  // The index of the term's `func` among `built_in`, or their number if it is a plug-in's.
  int Function(const Table& term, std::vector<std::string> built_in,
               std::optional<int> otherwise = {}) const;

  // ---- Kernels ----

  template <typename Functor>
  void Add(Phase phase, const Functor& functor) {
    programs_[phase].push_back(
        [functor, rows = keys.count](Device device) { ForEach(device, rows, functor); });
  }
  // Work that no kernel can do. It keeps the whole task on the host, and its phase from being
  // recorded.
  void AddOnHost(Phase phase, std::function<absl::Status(Device)> work);
  // For any number of columns.
  void SetBlock(Phase phase, const uint8_t* mask, Block to, std::span<const double> values);
  void Set(Phase phase, const uint8_t* mask, const Columns& to, std::span<const double> values);
  void Set(Phase phase, const uint8_t* mask, float* to, double value) {
    Set(phase, mask, Same(to), {&value, 1});
  }
  void Add(Phase phase, const uint8_t* mask, int columns, const Columns& from, const Columns& to,
           const Numbers& scale = Same(1.0), const Numbers& shift = {}, float low = -INFINITY,
           float high = INFINITY);
  // Counts down from a time drawn from [least, most] seconds, and returns the mask of those that
  // reach 0 in `phase`, which then draw again. `restart` draws the first.
  const uint8_t* AddTimer(Phase phase, Phase restart, std::pair<double, double> seconds,
                          const Draws& draws);

  bool IsEmpty(Phase phase) const { return programs_[phase].empty(); }
  void Run(Device device, Phase phase) const {
    for (const auto& launch : programs_[phase]) launch(device);
  }

 private:
  Stream* const stream_;
  std::vector<Buffer<float>> blocks_;
  std::vector<Buffer<uint8_t>> masks_;
  const Buffer<int64_t> clock_;
  std::array<std::vector<std::function<void(Device)>>, kPhases> programs_;

 public:
  const Resources resources;
  const EnvironmentKeys keys;
  const StepBuffers io;
  int64_t* const now;  // The step that the work in hand leads up to.
  double physics_dt = 0;
  double step_dt = 0;
  int64_t max_steps = 0;

  std::vector<std::pair<Block, int>> saved;
  std::map<std::string, Signal> signals;
  std::map<std::string, Table> tuned;  // The curriculum's terms, by the parameter that they name.
  std::map<std::string, float*> parameters;
  std::vector<Metric> metrics;
  std::set<const float*> driven;  // The columns that actions write.
  std::set<Phase> on_host;
  absl::Status status;  // The first error of work on the host.

  uint8_t* resetting;
  float* one;
  float* age;  // Steps since the episode began.
  float* work;
};

}  // namespace troupe::managed

#include "absl/strings/str_cat.h"
#include "rollout/managed/managers.h"
#include "rollout/plugins/terms.h"

namespace troupe::managed {
namespace {

using Rows = std::vector<std::vector<double>>;

// Each is a kernel at every step.
constexpr size_t kMaxScheduleRows = 1000;

void AddSchedule(const Table& term, const Rows& rows, const Columns& goal, World& world) {
  if (rows.size() > kMaxScheduleRows)
    return term.Fail("schedule", absl::StrCat("give at most ", kMaxScheduleRows, " rows"));
  const int size = static_cast<int>(rows[0].size()) - 1;
  world.Set(kResetCommands, world.resetting, goal, std::vector(size, 0.0));
  for (size_t i = 0; i < rows.size(); ++i) {
    const double seconds = rows[i][0];
    if (i == 0 ? seconds < 0 : seconds <= rows[i - 1][0])
      term.Fail("schedule", "each row starts with its time; make them rise, from 0 or later");
    const auto values = std::span(rows[i]).subspan(1);
    const int64_t step = world.StepsIn(std::clamp(seconds, 0.0, world.max_steps * world.step_dt));
    if (step == 0) world.Set(kResetCommands, world.resetting, goal, values);
    world.Add(kCommands, Cue{size, static_cast<float>(step), world.age, NumbersOf(values), goal});
  }
}

// A schedule leaves the keys of the draws unused, so that it can be added to any task.
void AddDraws(const Table& term, int size, const Columns& goal, bool scheduled, World& world) {
  std::function<void(Phase, const uint8_t*)> add;
  if (term.Has("func")) {
    add = [goal, plugin = plugins::Term(term, size, world)](Phase phase, const uint8_t* mask) {
      plugin.Add(phase, mask, goal);
    };
  } else {
    const std::vector zeros(size, 0.0);
    const bool bounded = !scheduled || term.Has("low") || term.Has("high");
    const auto [low, high] = bounded ? term.Bounds(size) : std::pair(zeros, zeros);
    Randomise draw{nullptr,
                   size,
                   Operation::kSet,
                   NumbersOf(low),
                   NumbersOf(high),
                   {},
                   world.Parameter(term, "spread", 1, 0),
                   world.DrawsFor(term.path()),
                   goal,
                   static_cast<float>(term.Number("zero_share", 0, 0, 1))};
    add = [draw, &world](Phase phase, const uint8_t* mask) mutable {
      draw.mask = mask;
      world.Add(phase, draw);
    };
  }
  const bool resampled = term.Has("resample_seconds");
  if (scheduled) return;
  add(kResetCommands, world.resetting);
  if (!resampled) return;
  add(kCommands, world.AddTimer(kCommands, kResetCommands, term.Interval("resample_seconds", {}, 0),
                                world.DrawsFor(term.path() + " timer")));
}

}  // namespace

void AddCommands(const Table& terms, World& world) {
  for (const Table& term : terms.Children()) {
    const Selection tracked = world.Select(term, "tracks");
    const int size = tracked.size();
    const Signal signal{{}, tracked.signal->picker, tracked.names(), {}};
    const Columns goal =
        ColumnsOf(world.AddSignal("command." + term.name(), signal, World::Life::kSaved), size);
    const Rows schedule = term.Rows("schedule", 1 + size);
    AddDraws(term, size, goal, !schedule.empty(), world);
    if (!schedule.empty()) AddSchedule(term, schedule, goal, world);

    float* error = world.Allocate(1, World::Life::kSaved)[0];
    world.Set(kResetCommands, world.resetting, error, 0);
    world.Add(kTrackCommands, Distance{{}, size, true, false, tracked.columns, goal, world.work});
    world.Add(kTrackCommands,
              Accumulate{{}, Curve::kRoot, 0, 1, world.work, world.one, world.work, error});
    world.metrics.push_back({"command/" + term.name() + "_error", error, 1, true});
  }
}

}  // namespace troupe::managed

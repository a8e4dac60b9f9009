#include "controller/trials.h"

#include <algorithm>
#include <ranges>

#include "runtime/config/budget.h"

namespace troupe::controller {

Trials::Trials(const Config& config, const std::vector<Stamp>& unscored)
    : period_(TrialPeriod(config)), final_version_(FinalVersion(config)) {
  for (const Stamp checkpoint : unscored) {
    if (IsDue(checkpoint)) trials_[checkpoint].saved = true;
  }
}

// The last version has the job's own evaluation.
bool Trials::IsDue(Stamp checkpoint) const {
  const int64_t version = checkpoint.version;
  return enabled() && version % period_ == 0 && version > 0 && version < final_version_;
}

void Trials::Expect(Stamp checkpoint) {
  if (IsDue(checkpoint)) trials_.try_emplace(checkpoint);
}

std::optional<int64_t> Trials::Settle(Stamp checkpoint, bool committed) {
  const auto own = trials_.find(checkpoint);
  if (own != trials_.end()) {
    own->second.saved |= committed;
    if (!own->second.saved) trials_.erase(own);
  }
  if (!committed) return std::nullopt;
  // The commit has replaced these.
  std::erase_if(trials_, [&](const auto& entry) {
    return entry.first < checkpoint && entry.first.version >= checkpoint.version;
  });
  const auto waits = [](const auto& entry) { return entry.second.waits(); };
  if (std::ranges::count_if(trials_, waits) <= kMaxWaiting) return std::nullopt;
  return trials_.extract(std::ranges::find_if(trials_, waits)).key().version;
}

std::vector<ProcessId> Trials::LeastBusyFirst(const Layout& layout) {
  std::multimap<int64_t, ProcessId> by_envs;
  const int64_t count = std::ssize(layout.rollouts);
  for (int64_t i = 0; i < count; ++i)
    by_envs.emplace(Share(layout.num_envs, count, i).size(), layout.rollouts[i].id);
  const auto ids = by_envs | std::views::values;
  return {ids.begin(), ids.end()};
}

bool Trials::Give(const ProcessId& rollout, absl::Time now) {
  for (auto& [checkpoint, trial] : trials_) {
    if (!trial.waits()) continue;
    trial = {.saved = true, .rollout = rollout, .excused = now};
    return true;
  }
  return false;
}

std::optional<Stamp> Trials::Of(const ProcessId& rollout) const {
  for (const auto& [checkpoint, trial] : trials_) {
    if (trial.rollout == rollout) return checkpoint;
  }
  return std::nullopt;
}

void Trials::Release(const ProcessId& rollout) {
  if (const auto checkpoint = Of(rollout)) trials_[*checkpoint].rollout.reset();
}

bool Trials::Hear(const ProcessId& rollout, const wire::Report& report, absl::Time now) {
  const Stamp checkpoint = *Of(rollout);
  Trial& trial = trials_[checkpoint];
  const bool informed = report.has_trial() && FromWire(report.trial().checkpoint()) == checkpoint;
  const int64_t progress = report.trial().progress();
  const bool progressed = informed && std::exchange(trial.progress, progress) != progress;
  if (progressed || !informed) trial.excused = now;
  return progressed;
}

absl::Duration Trials::Stillness(const ProcessId& rollout, absl::Time now) const {
  const auto checkpoint = Of(rollout);
  return checkpoint ? now - trials_.at(*checkpoint).excused : absl::ZeroDuration();
}

std::vector<ProcessId> Trials::Busy() const {
  std::vector<ProcessId> rollouts;
  for (const auto& [checkpoint, trial] : trials_) {
    if (trial.rollout) rollouts.push_back(*trial.rollout);
  }
  return rollouts;
}

std::vector<int64_t> Trials::Iterations() const {
  std::vector<int64_t> iterations;
  iterations.reserve(trials_.size());
  for (const auto& [checkpoint, trial] : trials_) iterations.push_back(checkpoint.version);
  return iterations;
}

}  // namespace troupe::controller

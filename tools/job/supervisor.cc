#include "tools/job/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "controller/dashboard/link.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/config/ranks.h"
#include "runtime/process/child.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/job/console.h"
#include "tools/job/interrupts.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestBackoff = absl::Seconds(10);
// A process that lasted this long, in a job that advanced, was not in a crash loop.
constexpr absl::Duration kHealthyAge = absl::Seconds(10);
constexpr absl::Duration kTouchSlack = absl::Milliseconds(400);
// For the other ranks of a replica to follow one that was told to leave.
constexpr absl::Duration kLeavingTime = absl::Seconds(2);
constexpr int64_t kLogTailBytes = 2000;

std::string LogName(const Slot& slot) {
  return absl::StrCat(run_files::kLogs, "/", absl::StrReplaceAll(slot.Name(), {{" ", "-"}}),
                      ".log");
}

Slot ReplicaOf(const Slot& slot) { return {slot.role, slot.replica}; }

class Supervisor {
 public:
  Supervisor(const Config& config, const fs::path& run, Site& site)
      : config_(config),
        timing_(config.faults()),
        max_restarts_(config.faults().max_restarts()),
        run_(run),
        store_(OpenFolderStore(run)),
        site_(site),
        console_(TrainsLanguageModel(config) ? LANGUAGE : ENVIRONMENT) {
    Add(kController.slot);
    AddChildren(config.policy().parallelism().n_init_replicas(),
                config.rollout().parallelism().n_init_replicas());
  }

  absl::StatusOr<RunSummary> Run() {
    loop_.OnSignals({SIGCHLD}, [this](int) { Poll(); });
    loop_.Every(kTickPeriod, [this] { Poll(); });
    asked_to_stop_ = InterruptCount() > 0;
    if (!asked_to_stop_) {
      Poll();
      loop_.Run();
    }

    EndChildren();
    ReadStatusFile();
    console_.Finish();
    if (auto summary = ReadLatestSummary(*store_); summary.ok()) {
      store_->Remove(run_files::kJob).IgnoreError();
      return summary;
    }
    if (!stopping()) failure_ = "the controller left no summary";
    RunSummary summary;
    summary.status = failure_.empty() ? "stopped" : "failed";
    summary.error = failure_;
    const absl::Status ended = EndJob(*store_, summary);
    TROUPE_RETURN_IF_ERROR(failure_.empty() ? ended : Annotate(ended, failure_));
    return ReadLatestSummary(*store_);
  }

 private:
  struct Child {
    pid_t pid = 0;
    int64_t process = 0;  // The id by which it knows itself, once it has begun.
    int64_t log_offset = 0;
    bool attached = false;  // Ever.
    // When it started, or was last attached, or had no controller.
    absl::Time excused_at = AwakeClock::Start();
    bool frozen = false;
  };

  // The controller, or the ranks of a replica, which start and end together.
  struct Unit {
    absl::Time start_at = AwakeClock::Start();  // When it started, or next will.
    int64_t iteration_at_start = 0;
    int64_t deaths = 0;  // In a row.
    // Once a rank has gone, when the others are killed.
    absl::Time end_at = absl::InfiniteFuture();
    bool killed = false;  // So their deaths are no failures of their own.
  };

  void Poll() {
    now_ = clock_.Advance(SteadyNow());
    ReadStatusFile();
    while (const std::optional<Death> death = site_.NextDeath()) OnDeath(*death);
    if (HasEnded()) {
      // The controller sees the replicas out before it exits, but may be frozen.
      WatchArrivals();
      if (children_[kController.slot].pid == 0 || ControllerIsFrozen()) loop_.Stop();
      return;
    }
    WatchForStop();
    WatchDisk();
    WatchArrivals();
    KillFrozen();
    if (status_) AddChildren(status_->policy_replicas, status_->rollout_replicas);
    for (auto& [replica, unit] : units_) {
      // Once the job is stopping, the others may be writing its last checkpoint.
      if (now_ >= unit.end_at && !stopping()) KillRanks(replica, unit);
      const bool needed = replica == kController.slot || (!stopping() && IsWanted(replica));
      if (needed && now_ >= unit.start_at && IsGone(replica) && HasHosts(replica))
        Start(replica, unit);
    }
  }

  using Children = std::map<Slot, Child>;

  std::ranges::subrange<Children::iterator> RanksOf(const Slot& replica) {
    return {children_.lower_bound(replica),
            children_.lower_bound({replica.role, replica.replica + 1})};
  }

  bool IsGone(const Slot& replica) {
    return std::ranges::all_of(RanksOf(replica), [](auto& rank) { return rank.second.pid == 0; });
  }

  bool HasHosts(const Slot& replica) {
    return std::ranges::all_of(RanksOf(replica),
                               [&](auto& rank) { return site_.HasHost(rank.first); });
  }

  void KillRanks(const Slot& replica, Unit& unit) {
    // An srun that is asked ends only once its process has, and so has freed its GPU.
    const bool ask = site_.arrival_timeout() != absl::ZeroDuration() && !unit.killed;
    unit.end_at = ask ? now_ + timing_.heartbeat_timeout : absl::InfiniteFuture();
    for (const auto& [slot, child] : RanksOf(replica)) {
      if (child.pid != 0) site_.Signal(child.pid, ask ? SIGTERM : SIGKILL);
    }
    unit.killed = true;
  }

  void EndChildren() {
    std::set<pid_t> pids;
    for (const auto& [slot, child] : children_) {
      if (child.pid != 0) pids.insert(child.pid);
    }
    site_.End(std::move(pids));
  }

  void ReadStatusFile() {
    if (auto status = ReadStatus(*store_); status.ok()) {
      status_ = *std::move(status);
      ShowDashboard();
      console_.Show(*status_);
    }
  }

  // A controller has its page up before its first status, and may have had to take another port.
  void ShowDashboard() {
    if (status_->processes.empty()) return;
    const int64_t controller = status_->processes.front().pid;
    if (controller == dashboard_of_) return;
    const std::optional<dashboard::Link> link = dashboard::ReadLink(*store_);
    if (!link) return;
    dashboard_of_ = controller;
    if (std::exchange(dashboard_, link) != link) {
      console_.Say(dashboard::DescribeLink(*store_, *link, STDERR_FILENO));
    }
  }

  // On a full disk the controller cannot write the status that would say so.
  void WatchDisk() {
    std::error_code error;
    const bool full = fs::space(run_, error).available == 0;
    if (!full || now_ < next_disk_warning_) return;
    next_disk_warning_ = now_ + absl::Minutes(1);
    console_.Say(absl::StrCat("warning: the disk of ", run_.string(),
                              " is full; until there is room, nothing is saved or shown"));
  }

  // The controller's word is followed, not the request's, so that it expects whoever is started.
  bool IsWanted(const Slot& slot) const {
    return !status_ || slot.replica < (slot.role == wire::POLICY ? status_->policy_replicas
                                                                 : status_->rollout_replicas);
  }

  void AddChildren(int64_t learners, int64_t rollouts) {
    for (int i = 0; i < learners; ++i) Add({wire::POLICY, i});
    for (int i = 0; i < rollouts; ++i) Add({wire::ROLLOUT, i});
  }

  void Add(const Slot& replica) {
    if (!units_.try_emplace(replica).second) return;
    for (int rank = 0; rank < PlaceOf(config_, replica.role).ranks(); ++rank)
      children_.try_emplace({replica.role, replica.replica, rank});
  }

  void Start(const Slot& replica, Unit& unit) {
    unit = {.start_at = now_,
            .iteration_at_start = status_ ? status_->iteration : 0,
            .deaths = unit.deaths};
    for (auto& [slot, child] : RanksOf(replica)) {
      std::vector<std::string> words = {RoleName(slot.role), "--run", run_};
      if (slot != kController.slot)
        words.insert(words.end(), {"--replica", absl::StrCat(slot.replica)});
      if (slot.rank > 0) words.insert(words.end(), {"--rank", absl::StrCat(slot.rank)});
      child = {.log_offset = store_->Size(LogName(slot)).value_or(0), .excused_at = now_};
      const absl::StatusOr<pid_t> pid =
          site_.Start(slot, std::move(words), store_->Describe(LogName(slot)));
      if (!pid.ok()) return OnFailure(slot, child, "did not start", pid.status().message());
      child.pid = *pid;
      if (site_.arrival_timeout() == absl::ZeroDuration()) OnArrival(slot, child, *pid);
    }
  }

  void OnArrival(const Slot& slot, Child& child, int64_t process) {
    child.process = process;
    child.excused_at = now_;
    if (slot == kController.slot) {
      controller_touch_ = FileLock::LastTouch(run_ / run_files::kControllerLock);
      controller_due_ = now_ + std::max(timing_.startup_timeout, timing_.heartbeat_timeout);
    }
  }

  void WatchArrivals() {
    for (auto& [slot, child] : children_) {
      if (child.pid == 0 || child.process != 0) continue;
      const std::string output = store_->Read(LogName(slot), child.log_offset).value_or("");
      if (const int64_t process = site_.ArrivedAs(child.pid, output)) {
        OnArrival(slot, child, process);
      } else if (now_ - units_[ReplicaOf(slot)].start_at > site_.arrival_timeout()) {
        Kill(child);
      }
    }
  }

  void OnDeath(const Death& death) {
    for (auto& [slot, child] : children_) {
      if (child.pid != death.pid) continue;
      child.pid = 0;
      Unit& unit = units_[ReplicaOf(slot)];
      if (unit.killed || HasEnded() || (stopping() && slot != kController.slot)) return;
      if (site_.WentWithHost(death.pid) || !HasHosts(ReplicaOf(slot))) {
        console_.Say(absl::StrCat(ReplicaOf(slot).Name(), " has lost a node"));
        return KillRanks(ReplicaOf(slot), unit);
      }
      if (!death.clean) {
        const std::string how = !child.frozen        ? death.how
                                : child.process == 0 ? "never started"
                                                     : "stopped responding";
        return OnFailure(slot, child, how, LastWords(slot, child));
      }
      unit.start_at = now_ + 5 * kFirstBackoff;  // It was told to leave.
      unit.end_at = std::min(unit.end_at, now_ + kLeavingTime);
    }
  }

  void OnFailure(const Slot& slot, const Child& child, std::string_view how,
                 std::string_view words) {
    const Slot replica = ReplicaOf(slot);
    Unit& unit = units_[replica];
    KillRanks(replica, unit);
    const bool advanced = status_ && status_->iteration > unit.iteration_at_start;
    if (advanced && now_ - unit.start_at >= kHealthyAge) unit.deaths = 0;
    const std::string what =
        absl::StrCat(site_.Name(slot), " ", how, words.empty() ? "" : ": ", words);
    ++unit.deaths;
    // A scheduler that is ending the job starts nothing more, and that is no failure of the job's.
    const bool lost = child.process == 0 || unit.deaths > max_restarts_;
    if (slot == kController.slot && lost && (asked_to_stop_ || InterruptCount() > 0)) {
      console_.Say(what + "\nStopping without a new checkpoint");
      asked_to_stop_ = true;
      unit.start_at = absl::InfiniteFuture();
      return loop_.Stop();
    }
    if (unit.deaths <= max_restarts_) {
      console_.Say(absl::StrCat(what, "\nRestarting ", replica.Name(), " (", unit.deaths, " of ",
                                max_restarts_, ")"));
      unit.start_at =
          now_ +
          std::min(kLongestBackoff, kFirstBackoff * (1 << std::min<int64_t>(unit.deaths - 1, 20)));
      return;
    }
    unit.start_at = absl::InfiniteFuture();
    if (failure_.empty()) {
      failure_ = absl::StrCat(what, "\n", replica.Name(), " has had its ", max_restarts_,
                              " restarts (faults.max_restarts); its log is ",
                              store_->Describe(LogName(slot)));
    }
    if (slot == kController.slot || !RequestStop()) loop_.Stop();
  }

  // Its error, or else the end of a log that looks like a crash.
  std::string LastWords(const Slot& slot, const Child& child) const {
    const int64_t size = store_->Size(LogName(slot)).value_or(0);
    const std::string tail =
        "\n" +
        store_->Read(LogName(slot), std::max(child.log_offset, size - kLogTailBytes)).value_or("");
    constexpr std::string_view kError = "\nerror: ";
    if (const size_t error = tail.rfind(kError); error != std::string::npos) {
      const size_t start = error + kError.size();
      return tail.substr(start, tail.find('\n', start) - start);
    }
    // What follows the last routine line, each of which starts with I and a date.
    size_t start = 0;
    for (size_t line = tail.find("\nI"); line != std::string::npos;
         line = tail.find("\nI", line + 1)) {
      if (absl::ascii_isdigit(tail[line + 2]))
        start = std::min(tail.find('\n', line + 1), tail.size());
    }
    return std::string(absl::StripAsciiWhitespace(std::string_view(tail).substr(start)));
  }

  void Kill(Child& child) {
    child.frozen = true;
    site_.Signal(child.pid, SIGKILL);
  }

  void KillFrozen() {
    if (ControllerIsFrozen()) Kill(children_[kController.slot]);
    if (!status_) return;
    for (const ProcessStatus& process : status_->unresponsive) {
      if (Child* child = Find(process)) Kill(*child);
    }
    // One that froze before it met this controller is never evicted.
    bool current = false;
    for (const ProcessStatus& process : status_->processes) {
      Child* child = Find(process);
      if (child == nullptr) continue;
      child->attached = true;
      child->excused_at = now_;
      current = current || process.slot == kController.slot;
    }
    for (auto& [slot, child] : children_) {
      if (!current || child.process == 0) child.excused_at = now_;
      const absl::Duration patience = child.attached
                                          ? timing_.heartbeat_timeout + kTouchSlack
                                          : timing_.startup_timeout + 2 * timing_.heartbeat_timeout;
      if (child.pid != 0 && now_ - child.excused_at > patience) Kill(child);
    }
  }

  Child* Find(const ProcessStatus& process) {
    const auto found = children_.find(process.slot);
    const bool ours =
        found != children_.end() && found->second.pid != 0 && found->second.process == process.pid;
    return ours && process.pid != 0 ? &found->second : nullptr;
  }

  bool ControllerIsFrozen() {
    const absl::Time touch = FileLock::LastTouch(run_ / run_files::kControllerLock);
    if (touch != controller_touch_) {
      controller_touch_ = touch;
      controller_due_ = now_ + timing_.heartbeat_timeout + kTouchSlack;
    }
    const Child& controller = children_[kController.slot];
    return controller.pid != 0 && controller.process != 0 && now_ > controller_due_;
  }

  void WatchForStop() {
    const int interrupts = InterruptCount();
    const bool interrupted = std::exchange(interrupts_seen_, interrupts) != interrupts;
    if (interrupted && signalled_at_) {
      if (now_ - *signalled_at_ > kSignalEcho) loop_.Stop();
      return;
    }
    if (interrupted) {
      signalled_at_ = now_;
      console_.Say("Stopping at a checkpoint. Interrupt again to stop at once.");
    } else if (stopping() || !site_.WantsStop(status_ ? status_->iteration : 0)) {
      return;
    }
    asked_to_stop_ = true;
    if (!RequestStop()) loop_.Stop();
  }

  bool RequestStop() {
    return store_->Write(run_files::kStop, failure_, Store::Durability::kSurvivesKill).ok();
  }

  // The credentials go even when the summary cannot be written.
  bool HasEnded() const {
    return store_->Exists(run_files::kSummary) ||
           absl::IsNotFound(store_->Size(run_files::kCredentials).status());
  }

  bool stopping() const { return asked_to_stop_ || !failure_.empty(); }

  const Config& config_;
  const Timing timing_;
  const int64_t max_restarts_;
  const fs::path run_;
  const std::unique_ptr<Store> store_;
  Site& site_;
  EventLoop loop_;
  Console console_;
  AwakeClock clock_;
  absl::Time now_ = AwakeClock::Start();

  Children children_;
  std::map<Slot, Unit> units_;  // By the first rank.
  std::optional<RunStatus> status_;
  std::optional<dashboard::Link> dashboard_;
  int64_t dashboard_of_ = 0;  // The controller's process id.
  absl::Time controller_touch_;
  absl::Time controller_due_;
  absl::Time next_disk_warning_ = now_;
  int interrupts_seen_ = 0;
  std::optional<absl::Time> signalled_at_;
  bool asked_to_stop_ = false;
  std::string failure_;
};

}  // namespace

absl::StatusOr<RunSummary> Supervise(const Config& config, const fs::path& run, Site& site) {
  return Supervisor(config, run, site).Run();
}

}  // namespace troupe

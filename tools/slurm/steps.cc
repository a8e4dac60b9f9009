#include "tools/slurm/steps.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/process/child.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/rpc/address.h"
#include "runtime/store/run_files.h"
#include "runtime/store/run_status.h"
#include "tools/job/interrupts.h"
#include "tools/job/prepare_on_node.h"
#include "tools/job/stand_ins.h"
#include "tools/slurm/container.h"
#include "tools/slurm/step.h"

namespace troupe::slurm {
namespace {

// To fetch and unpack an image.
constexpr absl::Duration kContainerTimeout = absl::Minutes(30);
constexpr size_t kMaxWordsBytes = 1000;

// srun would take these for the shape of every step. They describe the allocation, or the one from
// which it was submitted.
void ForgetStepDefaults() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    for (const char* prefix :
         {"SLURM_NTASKS",    "SLURM_NPROCS",   "SLURM_CPUS_PER_",    "SRUN_CPUS_PER_",
          "SLURM_TRES_PER_", "SLURM_GPUS=",    "SLURM_GPUS_PER_",    "SLURM_GPUS_ON_NODE",
          "SLURM_STEP_GPUS", "SLURM_GPU_BIND", "SLURM_GRES=",        "SLURM_MEM_PER_",
          "SLURM_CPU_BIND",  "SLURM_HINT",     "SLURM_DISTRIBUTION", "SLURM_LABELIO",
          "SLURM_EXCLUSIVE", "SLURM_EXACT",    "SLURM_STDOUTMODE",   "SLURM_STDERRMODE"}) {
      if (setting.starts_with(prefix)) names.emplace_back(setting.substr(0, setting.find('=')));
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

std::string LogOf(const Node& node) {
  return absl::StrCat(run_files::kLogs, "/node-", node.name, ".log");
}

}  // namespace

absl::StatusOr<Steps> Steps::Create(const Job& job, const Options& options,
                                    const std::filesystem::path& run, StopTest wants_stop) {
  Steps steps(job, options);
  steps.run_ = run;
  steps.wants_stop_ = std::move(wants_stop);
  TROUPE_ASSIGN_OR_RETURN(steps.nodes_, AllocatedNodes());
  TROUPE_ASSIGN_OR_RETURN(steps.container_flags_, ContainerFlags(options, run, job));
  if (options.container && !HasPyxis()) {
    return absl::InvalidArgumentError(
        "--container needs Pyxis, and this cluster's srun has no --container-image; drop the flag "
        "to run this installation of Troupe on the nodes");
  }
  if (options.container && TrainsLanguageModel(job.config)) ShareHubCache();
  ForgetStepDefaults();
  return steps;
}

absl::StatusOr<Plan> Steps::CallRoll() {
  const std::unique_ptr<Store> store = OpenFolderStore(run_);
  std::map<pid_t, const Node*> awaited;
  const auto call = [&]() -> absl::StatusOr<int> {
    for (const Node& node : nodes_) {
      TROUPE_RETURN_IF_ERROR(store->Remove(LogOf(node)));
      TROUPE_ASSIGN_OR_RETURN(const pid_t pid,
                              Spawn({.argv = Srun(node, "roll-call", StepWords(run_, {}, {}))},
                                    store->Describe(LogOf(node))));
      awaited[pid] = &node;
    }
    return AwaitNodes(awaited, *store);
  };
  const absl::StatusOr<int> gpus = call();
  std::set<pid_t> late;
  for (const auto& [pid, node] : awaited) late.insert(pid);
  EndStandIns(std::move(late));
  TROUPE_RETURN_IF_ERROR(store->Remove(run_files::kStatus));
  TROUPE_RETURN_IF_ERROR(gpus.status());
  TROUPE_ASSIGN_OR_RETURN(plan_, PlanAllocation(job_, options_, std::ssize(nodes_), *gpus));
  std::vector<std::string> names;
  for (const Node& node : nodes_) names.push_back(absl::StrCat(names.size(), " is ", node.name));
  std::cerr << "Node " << absl::StrJoin(names, ", ") << "\n" << PlanAsTable(plan_);
  return plan_;
}

absl::Status Steps::Prepare() {
  const std::vector<std::string> words = {std::string(kPrepareVerb), run_.string()};
  const Slot slot = PreparingSlot(job_.config);
  const Node& node = NodeOf(slot);
  return PrepareOnNode(
      job_.config, run_,
      {.command = {.argv = Srun(node, "prepare", StepWords(run_, GpusOf(slot), words))},
       .node = node.name,
       .arrival_timeout = arrival_timeout(),
       .wants_stop = [this] { return wants_stop_(0); }});
}

absl::StatusOr<int> Steps::AwaitNodes(std::map<pid_t, const Node*>& awaited, Store& store) {
  int gpus = kMaxGpusPerNode;
  RunStatus status;
  status.state = "starting";
  status.waiting_reason = "not arrived";
  const absl::Time deadline = SteadyNow() + arrival_timeout();
  while (true) {
    if (InterruptCount() > 0 || wants_stop_(0)) return absl::CancelledError();
    while (const std::optional<Death> death = Reap()) {
      const auto entry = awaited.extract(death->pid);
      if (entry.empty()) continue;
      const std::string output = store.Read(LogOf(*entry.mapped())).value_or("");
      const std::optional<Arrival> arrival = FindArrival(output);
      if (!arrival) {
        const bool unknown_verb = absl::StrContains(output, "subcommand is required");
        return absl::UnavailableError(absl::StrCat(
            "node ", entry.mapped()->name, " cannot run a step (srun ", death->how,
            "): ", absl::StripAsciiWhitespace(output).substr(0, kMaxWordsBytes),
            unknown_verb ? "\nThe image's Troupe may be too old to run on Slurm; rebuild the image"
                         : ""));
      }
      gpus = std::min(gpus, arrival->gpus);
    }
    if (awaited.empty()) return gpus;
    if (status.waiting_for.size() != awaited.size()) {
      status.waiting_for.clear();
      for (const auto& [pid, node] : awaited) status.waiting_for.push_back("node " + node->name);
      store.Write(run_files::kStatus, ToJson(status), Store::Durability::kSurvivesKill)
          .IgnoreError();
    }
    if (SteadyNow() > deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          absl::StrJoin(status.waiting_for, ", "), " never arrived: no step began there within ",
          absl::FormatDuration(arrival_timeout()),
          "; raise faults.startup_timeout_seconds, or avoid it with --extra-sbatch-args "
          "--exclude=NODE"));
    }
    absl::SleepFor(kTickPeriod / 5);
  }
}

std::vector<std::string> Steps::Srun(const Node& node, const std::string& name,
                                     const std::vector<std::string>& step_words) const {
  // Each step sees all that the job holds on its node, and takes its own GPUs from that.
  std::vector<std::string> argv = {"srun",
                                   "--job-name=" + name,
                                   "--nodes=1",
                                   "--ntasks=1",
                                   "--nodelist=" + node.name,
                                   "--overlap",
                                   "--mem=0",
                                   absl::StrCat("--cpus-per-task=", node.cpus),
                                   "--mpi=none",
                                   "--export=ALL",
                                   "--input=none",
                                   "--chdir=" + run_.string()};
  for (const auto& words : {container_flags_, TroupeCommand(options_), step_words}) {
    argv.insert(argv.end(), words.begin(), words.end());
  }
  return argv;
}

const Node& Steps::NodeOf(const Slot& slot) const {
  // Beside the supervisor, so that no file system's cache comes between the two.
  return nodes_[slot == kController.slot ? 0 : plan_.NodeOf(slot)];
}

std::vector<int> Steps::GpusOf(const Slot& slot) const {
  return slot == kController.slot ? std::vector<int>() : plan_.GpusShownTo(slot);
}

std::vector<std::string> Steps::Command(const Slot& slot, std::vector<std::string> words) const {
  const Node& node = NodeOf(slot);
  const bool listens = slot.role != wire::ROLLOUT || TrainsLanguageModel(job_.config);
  if (listens && plan_.nodes > 1) words.insert(words.end(), {"--listen", node.address});
  return Srun(node, absl::StrReplaceAll(slot.Name(), {{" ", "-"}}),
              StepWords(run_, GpusOf(slot), words));
}

std::string Steps::Name(const Slot& slot) const {
  return absl::StrCat(slot.Name(), " on ", NodeOf(slot).name);
}

absl::Duration Steps::arrival_timeout() const {
  const Timing timing(job_.config.faults());
  return std::max({timing.startup_timeout, timing.heartbeat_timeout,
                   options_.container ? kContainerTimeout : absl::ZeroDuration()});
}

int64_t Steps::ArrivedAs(pid_t /*handle*/, std::string_view output) const {
  return FindArrival(output).value_or(Arrival()).pid;
}

}  // namespace troupe::slurm

// --dry-run, on every target.

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/process/child.h"
#include "tools/dispatch/targets.h"
#include "tools/job/display.h"
#include "tools/job/memory_report.h"
#include "tools/remote/home/order.h"
#include "tools/slurm/client.h"
#include "tools/slurm/script.h"

namespace troupe {
namespace {

absl::StatusOr<Plan> PlanFor(const Flags& flags, const Job& job) {
  if (flags.target == Target::kSlurm) return slurm::PlanRequest(job, flags.slurm);
  if (flags.target == Target::kRemote)
    return slurm::PlanRequest(job, flags.slurm, flags.choice.nodes);
  // A job asks each node what it has. A dry run starts no step, and takes them to be like this one.
  return slurm::PlanAllocation(job, flags.slurm,
                               slurm::NumberInEnvironment("SLURM_JOB_NUM_NODES", 1),
                               slurm::NumberInEnvironment("SLURM_GPUS_ON_NODE"));
}

// The sizes that a command prints, one on a line, in bytes. None if it fails.
std::vector<double> MebibytesFrom(const std::vector<std::string>& command) {
  const absl::StatusOr<Captured> answer = Capture(command, absl::Seconds(10));
  std::vector<double> sizes;
  if (!answer.ok() || !answer->clean) return sizes;
  for (const std::string_view line : absl::StrSplit(answer->out, '\n')) {
    int mebibytes = 0;
    if (absl::SimpleAtoi(line, &mebibytes) && mebibytes > 0) sizes.push_back(mebibytes * 0x1p20);
  }
  return sizes;
}

// Of this host's smallest GPU. The driver's own tool answers in the CPU flavour too.
std::optional<double> DetectGpuBytes() {
  const std::vector<double> sizes =
      MebibytesFrom({"nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"});
  return sizes.empty() ? std::nullopt : std::optional(std::ranges::min(sizes));
}

// Of the partition's largest node, or 0 where there is no Slurm to ask.
double NodeBytes(const slurm::Options& options) {
  std::vector<std::string> command = {"sinfo", "--noheader", "--exact", "--format=%m"};
  if (options.partition) command.push_back("--partition=" + *options.partition);
  const std::vector<double> sizes = MebibytesFrom(command);
  return sizes.empty() ? 0 : std::ranges::max(sizes);
}

Capacity CapacityFor(const Flags& flags, bool local) {
  Capacity capacity;
  if (flags.gpu_gibibytes) {
    capacity = {*flags.gpu_gibibytes * kGibibyte, Capacity::Source::kGiven};
  } else if (const std::optional<double> bytes = DetectGpuBytes()) {
    capacity = {*bytes, Capacity::Source::kDetected};
  }
  if (flags.target == Target::kRemote) return capacity;
  capacity.host = local ? static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE)
                        : NodeBytes(flags.slurm);
  return capacity;
}

}  // namespace

absl::Status DryRun(const Flags& flags, std::span<const Request> requests,
                    const std::optional<LocalPlan>& local) {
  const Job& job = requests[0].job;
  TROUPE_ASSIGN_OR_RETURN(const Plan plan, local ? local->plan : PlanFor(flags, job));
  std::string text = PlanAsTable(plan);
  Json more = {{"target", flags.choice.target}};
  if (TrainsLanguageModel(job.config)) more["memory"] = nullptr;
  if (job.model) {
    const MemoryReport memory =
        ReportMemory(*job.model, job.config, plan, CapacityFor(flags, local.has_value()));
    absl::StrAppend(&text, "\n", memory.table);
    more["memory"] = memory.json;
    for (const std::string& warning : memory.warnings) std::cerr << "warning: " << warning << "\n";
  }
  if (job.launcher && !job.launcher->script.empty()) {
    absl::StrAppend(&text, "\nLauncher: ", ShellQuote(job.launcher->script));
    for (const std::string& word : job.launcher->arguments)
      absl::StrAppend(&text, " ", ShellQuote(word));
    text += "\n";
  }
  if (!flags.seeds.empty()) {
    absl::StrAppend(&text, "\nOne such run for each seed: ", absl::StrJoin(flags.seeds, ", "),
                    "\n");
  }
  if (flags.target == Target::kSlurm) {
    TROUPE_ASSIGN_OR_RETURN(
        const slurm::Script script,
        slurm::MakeScript(job, plan, flags.slurm, requests[0].Title(), LikelyFolder(requests[0])));
    absl::StrAppend(&text, "\n", script.text);
  }
  if (flags.target == Target::kRemote) {
    TROUPE_ASSIGN_OR_RETURN(const remote::JobFile file, DraftRemote(flags, requests[0]));
    TROUPE_ASSIGN_OR_RETURN(const std::string sent, remote::DescribeOrder(file));
    absl::StrAppend(&text, "\n", sent);
    more["carried"] = file.carried;
  } else if (const std::string& storage = flags.choice.storage.url; !storage.empty()) {
    absl::StrAppend(&text, "\n# The run would also be kept in ", storage, "\n");
  }
  if (!job.objection.ok()) {
    std::cerr << "warning: this job can be planned, but not started: " << job.objection.message()
              << "\n";
  }
  std::cout << (flags.json ? PlanAsJson(plan, more) : text);
  return absl::OkStatus();
}

}  // namespace troupe

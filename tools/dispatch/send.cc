// The targets whose nodes share no folder with this host.

#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_files.h"
#include "tools/dispatch/announce.h"
#include "tools/dispatch/follower.h"
#include "tools/dispatch/report.h"
#include "tools/dispatch/targets.h"
#include "tools/job/interrupts.h"
#include "tools/job/run_folder.h"
#include "tools/remote/home/luggage.h"
#include "tools/remote/home/order.h"
#include "tools/remote/home/standing.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

struct Sent {
  const Request& request;
  std::optional<OpenRun> run;  // Until it is reported.
  std::unique_ptr<Follower> follower = nullptr;
  std::optional<absl::StatusOr<RunSummary>> end = std::nullopt;
};

// Hosts that are all there is share their cores, as this one would, unless the user has set a
// count.
absl::StatusOr<Plan> PlanFor(const Flags& flags, const Job& job) {
  const remote::Choice& choice = flags.choice;
  absl::StatusOr<Plan> plan = slurm::PlanRequest(job, flags.slurm, choice.nodes);
  if (plan.ok() || choice.nodes == 0 || choice.values.contains("cpus_per_node")) return plan;
  slurm::Options shared = flags.slurm;
  shared.cpus_per_node.reset();
  return slurm::PlanRequest(job, shared, choice.nodes);
}

absl::Status Pack(const Flags& flags, const Request& request, remote::JobFile& file) {
  remote::Luggage luggage(flags.choice.values, fs::path(file.run).parent_path());
  luggage.AddJob(request.job);
  TROUPE_ASSIGN_OR_RETURN(file.carried, luggage.Close());
  return absl::OkStatus();
}

absl::StatusOr<OpenRun> OpenAndLodge(const Flags& flags, Request& request, remote::JobFile file,
                                     bool waits) {
  TROUPE_ASSIGN_OR_RETURN(OpenRun run, Open(request));
  remote::NameOrder(request.Title(), run.path, file);
  // Its code now lies in the run.
  if (request.repo_to_copy) TROUPE_RETURN_IF_ERROR(Pack(flags, request, file));
  TROUPE_RETURN_IF_ERROR(remote::Lodge(file));
  if (waits) {
    TROUPE_RETURN_IF_ERROR(
        OpenFolderStore(run.path)->Write(run_files::kQueued, "", Store::Durability::kSurvivesKill));
  }
  return run;
}

std::string Devices(const Flags& flags, const Plan& plan) {
  const int gpus = plan.GpusPerNode();
  return absl::StrCat("on ", flags.choice.target, " (", plan.nodes,
                      plan.nodes == 1 ? " node, " : " nodes, ",
                      gpus == 0 ? "no GPUs" : absl::StrCat(gpus, " GPUs a node"), ")");
}

void Begin(const Flags& flags, Sent& sent, bool several) {
  const fs::path& run = sent.run->path;
  if (ClaimQueued(run)) run_files::StartClock(*OpenFolderStore(run)).IgnoreError();
  sent.follower = std::make_unique<Follower>(
      sent.request.job.config, run, flags.choice.target,
      several && flags.choice.queues ? absl::StrCat("seed ", *sent.request.seed, ": ") : "");
}

absl::Status Finish(const Flags& flags, Sent& sent) {
  const Json& facts = sent.follower->facts();
  const absl::StatusOr<RunSummary>& end = *sent.end;
  absl::Status status = !end.ok() ? end.status()
                                  : Report(flags, sent.run->path, std::optional(*end),
                                           {{"target", flags.choice.target}, {"facts", facts}});
  (flags.json ? std::cerr : std::cout) << remote::DescribeFacts(facts) << std::flush;
  if (end.ok()) sent.follower->FinishUploads();
  sent.follower.reset();
  sent.run.reset();
  return status;
}

// The results are printed in order, whichever job ends first.
absl::Status Follow(const Flags& flags, std::span<Sent> jobs, const std::string& devices) {
  remote::Interruptions interruptions;
  std::vector<std::string> errors;
  for (size_t first = 0; first < jobs.size();) {
    const std::span<Sent> begun =
        jobs.subspan(first, flags.choice.queues ? jobs.size() - first : 1);
    for (Sent& sent : begun) {
      if (sent.follower != nullptr) continue;
      if (&sent != jobs.data() && InterruptCount() == 0)
        Announce(sent.request.job, devices, sent.run->path);
      Begin(flags, sent, jobs.size() > 1);
    }
    if (const auto news = interruptions.Update()) begun[0].follower->Say(*news);
    for (Sent& sent : begun) {
      if (!sent.end) sent.end = sent.follower->Advance(interruptions, &sent == begun.data());
    }
    if (interruptions.level() == remote::Interruptions::Level::kLeave)
      return absl::AbortedError("interrupted");
    if (!begun[0].end) {
      absl::SleepFor(kTickPeriod);
      continue;
    }
    absl::Status status = Finish(flags, jobs[first++]);
    if (jobs.size() == 1) return status;
    // One seed's failure says little of the next.
    if (!status.ok())
      errors.push_back(absl::StrCat("seed ", *begun[0].request.seed, ": ", status.message()));
  }
  return errors.empty() ? absl::OkStatus() : absl::AbortedError(absl::StrJoin(errors, "\n"));
}

}  // namespace

absl::StatusOr<remote::JobFile> DraftRemote(const Flags& flags, const Request& request) {
  TROUPE_ASSIGN_OR_RETURN(const Plan plan, PlanFor(flags, request.job));
  remote::JobFile file = remote::DraftOrder(request.job, plan, flags.choice, flags.site.purpose);
  remote::NameOrder(request.Title(), LikelyFolder(request), file);
  TROUPE_RETURN_IF_ERROR(Pack(flags, request, file));
  return file;
}

absl::Status RunRemotely(const Flags& flags, std::span<Request> requests) {
  TROUPE_ASSIGN_OR_RETURN(remote::JobFile file, DraftRemote(flags, requests[0]));
  // Nobody is asked to pay for a run that is taken.
  if (requests[0].in_place) TROUPE_RETURN_IF_ERROR(LockRun(*requests[0].in_place).status());
  TROUPE_RETURN_IF_ERROR(remote::Approve(flags.site, requests.size(), file));
  CatchInterrupts();
  const std::string devices = Devices(flags, file.plan);
  std::vector<Sent> jobs;
  std::vector<fs::path> runs;
  for (Request& request : requests) {
    TROUPE_ASSIGN_OR_RETURN(
        OpenRun run, OpenAndLodge(flags, request, file, !jobs.empty() && !flags.choice.queues));
    runs.push_back(run.path);
    jobs.push_back({request, std::move(run)});
  }
  Announce(requests[0].job, devices, runs[0]);
  requests[0].job.origin.reset();
  if (flags.detach) {
    TROUPE_ASSIGN_OR_RETURN(const bool detached, LeaveTerminal(flags, runs));
    if (!detached) return absl::OkStatus();
  }
  return Follow(flags, jobs, devices);
}

}  // namespace troupe

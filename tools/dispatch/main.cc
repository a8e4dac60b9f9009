// dispatch_job: turns a config and flags into a plan, and hands the plan to a target.

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <iostream>

#include "absl/strings/ascii.h"
#include "runtime/config/budget.h"
#include "runtime/data/json.h"
#include "runtime/process/child.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/dispatch/local_target.h"
#include "tools/job/display.h"
#include "tools/job/flags.h"
#include "tools/job/run_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxJobNameBytes = 128;

struct Flags {
  JobFlags job;
  std::optional<std::string> job_name;
  std::optional<std::string> output_root;
  std::string target = "local";
  bool detach = false;
  bool dry_run = false;
  bool json = false;
};

absl::StatusOr<std::string> JobName(const Flags& flags) {
  std::string name = flags.job.resume ? "resumed" : "cartpole";
  if (flags.job.config_path) name = fs::path(*flags.job.config_path).stem();
  name = flags.job_name.value_or(name);
  const auto forbidden = [](char c) { return c == '/' || absl::ascii_iscntrl(c); };
  if (name.empty() || name.size() > kMaxJobNameBytes || std::ranges::any_of(name, forbidden)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the job's name becomes a folder's; give a --job-name of 1 to ",
                     kMaxJobNameBytes, " bytes, with no slash or control character"));
  }
  return name;
}

// A run goes on in its own folder unless the flags name another. A checkpoint never does, since
// that would overwrite whatever came after it.
bool ResumesInPlace(const Flags& flags, const Job& job) {
  if (!job.origin || !job.origin->whole_run) return false;
  const fs::path& run = *job.origin->run;
  std::error_code ignored;
  return (!flags.output_root || fs::equivalent(*flags.output_root, run.parent_path(), ignored)) &&
         (!flags.job_name || IsNamed(run, *flags.job_name));
}

absl::StatusOr<FileLock> LockRun(const fs::path& run) {
  auto lock = FileLock::Acquire(run / run_files::kSupervisorLock);
  if (absl::IsAlreadyExists(lock.status()) || FileLock::IsHeld(run / run_files::kControllerLock)) {
    return absl::InvalidArgumentError(absl::StrCat("a job is running in ", run.string(),
                                                   "; wait for it, or use troupe cancel ",
                                                   ShellQuote(run)));
  }
  if (lock.ok()) return lock;
  return absl::InvalidArgumentError(
      absl::StrCat(lock.status().message(), "; write elsewhere with --output-root-path"));
}

void Announce(const Job& job, const fs::path& run) {
  const Config& config = job.config;
  std::cerr << absl::AsciiStrToUpper(config.algorithm().name()) << " on " << config.env().id()
            << " for " << WithCommas(FinalVersion(config) * BatchSize(config)) << " steps, with "
            << config.policy().parallelism().n_init_replicas() << " policy and "
            << config.rollout().parallelism().n_init_replicas()
            << " rollout replicas on the CPU\nRun: " << run.string() << "\n";
  if (!job.origin) return;
  std::cerr << "Resuming from iteration " << job.origin->iteration() << "\n";
  if (job.origin->iteration() < FinalVersion(config)) return;
  const auto note = [](std::string_view key, int64_t limit, int64_t reached) {
    if (limit == 0 || limit > reached) return;
    std::cerr << key << " = " << limit
              << " is reached, so the job only evaluates; to train on, raise it with --set\n";
  };
  note("train.total_iterations", config.train().total_iterations(), job.origin->iteration());
  note("train.total_env_steps", config.train().total_env_steps(),
       job.origin->checkpoint.manifest.env_steps);
}

absl::Status Dispatch(const Flags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const std::string name, JobName(flags));
  TROUPE_ASSIGN_OR_RETURN(Job job, ResolveJob(flags.job));
  const Plan plan = MakePlan(job.config);
  if (flags.dry_run) {
    std::cout << (flags.json ? PlanAsJson(plan) : PlanAsTable(plan));
    return absl::OkStatus();
  }

  TROUPE_ASSIGN_OR_RETURN(const fs::path run,
                          ResumesInPlace(flags, job)
                              ? *job.origin->run
                              : NewRunFolder(flags.output_root.value_or("outputs"), name));
  TROUPE_ASSIGN_OR_RETURN(const FileLock lock, LockRun(run));
  TROUPE_RETURN_IF_ERROR(PrepareRun(job, run));
  if (const absl::Status linked = LinkLatest(run); !linked.ok()) {
    std::cerr << "warning: " << linked.message() << "\n";
  }
  Announce(job, run);
  job.origin.reset();

  Json result = {{"run", run.string()}};
  if (flags.detach) {
    TROUPE_ASSIGN_OR_RETURN(const bool detached, Detach(run / run_files::kLogs / "dispatch.log"));
    if (!detached) {
      std::cerr << "Follow it with troupe status, logs or cancel on that folder.\n";
      std::cout << (flags.json ? DumpJson(result) : run.string()) << "\n";
      return absl::OkStatus();
    }
  }
  TROUPE_ASSIGN_OR_RETURN(const RunSummary summary, RunLocally(job.config, plan, run));
  result.update(Json::parse(ToJson(summary)));
  std::cout << (flags.json ? DumpJson(result) + "\n" : DescribeSummary(summary, run)) << std::flush;
  if (summary.status == "failed") return absl::AbortedError(summary.error);
  // A reader that has closed its pipe has lost nothing that it wanted.
  return std::cout || errno == EPIPE ? absl::OkStatus()
                                     : absl::DataLossError("cannot write the result to stdout");
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  troupe::Flags flags;
  CLI::App app("Starts a training job: a controller, policy replicas and rollout replicas.",
               "dispatch_job");
  app.option_defaults()->take_last();
  troupe::AddConfigFlags(app, flags.job);
  app.add_option("--resume", flags.job.resume,
                 "Goes on from a run's newest checkpoint, or a named one")
      ->type_name("RUN_OR_CHECKPOINT");
  app.add_option("--job-name", flags.job_name, "Starts the run's name (default: the config's name)")
      ->type_name("NAME");
  app.add_option("--output-root-path", flags.output_root, "Where runs go (default: outputs)")
      ->type_name("FOLDER");
  app.add_option("--target", flags.target, "Where the job runs")->check(CLI::IsMember({"local"}));
  app.add_flag("--detach", flags.detach, "Prints the run's folder and leaves the job running");
  app.add_flag("--dry-run", flags.dry_run, "Checks the config, prints the plan and starts nothing");
  app.add_flag("--json", flags.json, "Prints the plan or the result as JSON");
  app.footer(
      "Flags beat --set, which beats the file. Exit status: 0 succeeded or stopped, 1 failed, 2 "
      "bad "
      "flags or config.");
  if (const std::optional<int> status = troupe::ParseCommandLine(app, argc, argv)) return *status;
  // A write that fails must not orphan the job.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return troupe::ReportOutcome(troupe::Dispatch(flags));
}

// troupe status.

#include <unistd.h>

#include <iostream>

#include "controller/dashboard/link.h"
#include "runtime/data/json.h"
#include "tools/job/display.h"
#include "tools/job/run_folder.h"
#include "tools/remote/home/standing.h"
#include "tools/slurm/resume.h"
#include "tools/troupe/findings.h"
#include "tools/troupe/verbs.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string DescribeRemoteJob(const remote::JobFile& job, const remote::Standing& standing) {
  const std::string phase = standing.phase == "removing" ? "being removed" : standing.phase;
  return absl::StrCat(
      "On ", remote::TargetOf(job), " as ", job.id, standing.is_held() ? ", which is " + phase : "",
      standing.reason.empty() || standing.phase == "queued" ? "" : " (" + standing.reason + ")",
      "\n", remote::DescribeFacts(standing.facts));
}

}  // namespace

absl::Status ShowStatus(const fs::path& run, bool json) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  const auto [status, summary, standing] = ExamineRun(run, *store);
  if (!absl::IsNotFound(summary.status())) TROUPE_RETURN_IF_ERROR(summary.status());
  const std::optional<slurm::Record> record = slurm::ReadRecord(*store);
  TROUPE_ASSIGN_OR_RETURN(const std::optional<remote::JobFile> sent, remote::FindJobFile(run));
  const remote::Standing far = remote::ReadStanding(run);
  const std::string far_lines = sent ? DescribeRemoteJob(*sent, far) : "";
  // A job that died without a summary has left its files behind. A remote job's page is served by
  // dispatch_job.
  const bool has_page = sent ? IsRunning(run) : !status.processes.empty();
  const auto link = has_page ? dashboard::ReadLink(*store) : std::nullopt;
  if (json) {
    Json fields = Json::parse(ToJson(status));
    for (const char* for_supervisor : {"unresponsive", "notices", "notice_count"}) {
      fields.erase(for_supervisor);
    }
    if (record) fields["slurm_job_id"] = record->job_id;
    if (sent) {
      fields["target"] = remote::TargetOf(*sent);
      fields["target_job"] = {
          {"id", sent->id}, {"phase", far.phase}, {"reason", far.reason}, {"facts", far.facts}};
    }
    if (link) {
      fields["dashboard"] = {{"url", link->url()},
                             {"host", link->node},
                             {"token_file", store->Describe(dashboard::kTokenFile)}};
    }
    std::cout << DumpJson(fields, 2) << "\n";
    return absl::OkStatus();
  }
  if (summary.ok()) {
    std::cout << (sent && sent->errand
                      ? absl::StrCat("The evaluation ", summary->status,
                                     ".\nResults: ", run.string(), "\n")
                      : DescribeSummary(*summary, KindOfRun(run), run, slurm::ResumeCommand(run)))
              << far_lines;
    if (!summary->error.empty()) std::cout << "Error: " << summary->error << "\n";
    return absl::OkStatus();
  }
  std::cout << run.string() << ": " << status.state;
  if (record && status.state != "queued") {
    std::cout << "; "
              << (standing ? standing->Describe() : absl::StrCat("Slurm job ", record->job_id));
  }
  std::cout << "\n" << ProgressLine(status, KindOfRun(run)) << "\n" << far_lines;
  if (const auto saved = ListCheckpoints(*store);
      status.state == "interrupted" && saved.ok() && !saved->empty()) {
    std::cout << "To go on: " << slurm::ResumeCommand(run) << "\n";
  }
  if (link) std::cout << dashboard::DescribeLink(*store, *link, STDOUT_FILENO) << "\n";
  if (!status.processes.empty()) std::cout << "\n" << ProcessTable(status.processes);
  return absl::OkStatus();
}

}  // namespace troupe

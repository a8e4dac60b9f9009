#include "tools/slurm/client.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"
#include "runtime/process/child.h"
#include "runtime/rpc/address.h"

namespace troupe::slurm {
namespace {

// The commands give up by themselves well before this.
constexpr absl::Duration kCommandTimeout = absl::Minutes(2);

// Sets or unsets a variable for the commands that run meanwhile.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    Set(value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { Set(before_ ? before_->c_str() : nullptr); }

 private:
  void Set(const char* value) const {
    value != nullptr ? setenv(name_, value, /*overwrite=*/1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> before_;
};

absl::StatusOr<std::string> Call(std::vector<std::string> argv, const std::string& cluster = "") {
  // Users set these to filter or to be asked, which would hide the job or wait for an answer.
  for (const char* name :
       {"SQUEUE_ACCOUNT", "SQUEUE_LICENSES", "SQUEUE_NAMES", "SQUEUE_PARTITION", "SQUEUE_QOS",
        "SQUEUE_USERS", "SQUEUE_FORMAT", "SCANCEL_INTERACTIVE", "SCANCEL_PARTITION",
        "SCANCEL_STATE", "SBATCH_WAIT", "SBATCH_ARRAY_INX"}) {
    unsetenv(name);
  }
  if (!cluster.empty()) argv.insert(argv.begin() + 1, "--clusters=" + cluster);
  TROUPE_ASSIGN_OR_RETURN(const Captured result, Capture(argv, kCommandTimeout));
  if (result.clean) return std::string(absl::StripTrailingAsciiWhitespace(result.out));
  const std::string_view words = absl::StripAsciiWhitespace(result.err);
  return absl::UnavailableError(absl::StrCat(argv[0], " ", result.how, ": ", words));
}

// Sites print banners, and --clusters a heading, before the answer.
std::string_view LastLine(std::string_view text) { return text.substr(text.rfind('\n') + 1); }

std::string FieldOf(std::string_view line, std::string_view prefix) {
  for (std::string_view word : absl::StrSplit(line, ' ')) {
    if (absl::ConsumePrefix(&word, prefix)) return std::string(word);
  }
  return "";
}

// A job that is ending looks the same whoever ended it. But Slurm renews the time of a preemption
// when it kills for it, so a later end is a scancel within the grace time.
bool IsPreempted(std::string_view state, std::string_view preempt_time, std::string_view end_time) {
  int64_t preempted = 0;
  int64_t ended = 0;
  if (!absl::SimpleAtoi(preempt_time, &preempted) || state == "CANCELLED") return false;
  return state != "COMPLETING" || !absl::SimpleAtoi(end_time, &ended) || ended <= preempted + 1;
}

// "8(x2),4" is 8, 8, 4.
std::vector<int> ExpandCounts(std::string_view text, size_t size) {
  std::vector<int> counts;
  for (const std::string_view group : absl::StrSplit(text, ',')) {
    const auto [count_text, rest] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(group, "(x"));
    int count = 0;
    size_t times = 0;
    if (!absl::SimpleAtoi(count_text, &count)) break;
    if (!absl::SimpleAtoi(absl::StripSuffix(rest, ")"), &times)) times = 1;
    counts.insert(counts.end(), std::min(times, size), count);
  }
  counts.resize(size, 1);
  return counts;
}

}  // namespace

bool JobInfo::in_queue() const {
  constexpr std::array kEnds = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                                "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return std::ranges::find(kEnds, state) == kEnds.end();
}

std::optional<absl::Duration> ParseTime(std::string_view text) {
  if (absl::EqualsIgnoreCase(text, "UNLIMITED") || absl::EqualsIgnoreCase(text, "INFINITE")) {
    return absl::InfiniteDuration();
  }
  const size_t dash = text.find('-');
  const bool days = dash != std::string_view::npos;
  std::vector<std::string_view> parts = absl::StrSplit(text.substr(dash + 1), ':');
  if (parts.size() > 3) return std::nullopt;
  size_t unit = days ? 0 : parts.size() == 3 ? 1 : 2;
  if (days) parts.insert(parts.begin(), text.substr(0, dash));
  constexpr std::array<int64_t, 4> kSeconds = {86400, 3600, 60, 1};
  absl::Duration time;
  for (const std::string_view part : parts) {
    int number = 0;
    if (!std::ranges::all_of(part, absl::ascii_isdigit) || !absl::SimpleAtoi(part, &number)) {
      return std::nullopt;
    }
    time += absl::Seconds(number * kSeconds[unit++]);
  }
  return time;
}

std::string FormatTime(absl::Duration time) {
  if (time == absl::InfiniteDuration()) return "UNLIMITED";
  const int64_t seconds = absl::ToInt64Seconds(time);
  return absl::StrFormat("%02d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

int64_t NumberInEnvironment(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  int64_t number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : otherwise;
}

JobId OwnJob() {
  JobId job{.number = NumberInEnvironment("SLURM_JOB_ID")};
  // One task has its array's id. The others' ids are their own, and for them these variables prove
  // nothing: any job that a task submits inherits them.
  if (NumberInEnvironment("SLURM_ARRAY_JOB_ID", -1) == job.number) {
    job.task = absl::StrCat(job.number, "_", NumberInEnvironment("SLURM_ARRAY_TASK_ID"));
  }
  return job;
}

absl::StatusOr<JobId> Submit(std::vector<std::string> options, const std::string& script) {
  // Slurm sets it only after a requeue, so until then the job would have the submitter's.
  const ScopedVariable restarts("SLURM_RESTART_COUNT", nullptr);
  options.insert(options.begin(), {"sbatch", "--parsable"});
  options.push_back(script);
  const absl::StatusOr<std::string> called = Call(std::move(options));
  if (absl::IsNotFound(called.status())) {
    return absl::NotFoundError(
        "sbatch is not on PATH; run this on a cluster's login node, or add --target local");
  }
  TROUPE_RETURN_IF_ERROR(called.status());
  const std::string& answer = *called;
  // Some sites' wrappers drop --parsable.
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripPrefix(LastLine(answer), "Submitted batch job "), ';');
  JobId job{.cluster = parts.second};
  if (absl::SimpleAtoi(parts.first, &job.number) && job.number > 0) return job;
  return absl::UnavailableError("sbatch printed no job id, but: " + answer);
}

absl::StatusOr<std::optional<JobInfo>> Look(const JobId& job) {
  constexpr char kFormat[] =
      "--Format=State:|,Reason:|,PreemptTime:|,RestartCnt:|,TimeLimit:|,TimeLeft:|,EndTime:|,"
      "Command:";
  const ScopedVariable in_seconds("SLURM_TIME_FORMAT", "%s");
  const absl::StatusOr<std::string> answer =
      Call({"squeue", "--noheader", "--states=all", "--jobs=" + job.Name(), kFormat}, job.cluster);
  if (absl::StrContains(answer.status().message(), "Invalid job id")) return std::nullopt;
  TROUPE_RETURN_IF_ERROR(answer.status());
  const std::vector<std::string> fields =
      absl::StrSplit(LastLine(*answer), absl::MaxSplits('|', 7));
  if (fields.size() < 8) return std::nullopt;
  JobInfo info{.state = fields[0], .reason = fields[1], .script = fields[7]};
  info.preempted = IsPreempted(info.state, fields[2], fields[6]);
  if (!absl::SimpleAtoi(fields[3], &info.restarts)) info.restarts = 0;
  info.limit = ParseTime(fields[4]).value_or(info.limit);
  // Past the limit, it is "INVALID".
  info.left =
      ParseTime(fields[5]).value_or(fields[5] == "INVALID" ? absl::ZeroDuration() : info.left);
  return info;
}

absl::Status Requeue(const JobId& job, bool only_if_running) {
  std::vector<std::string> argv = {"scontrol", "requeue", job.Name()};
  if (only_if_running) argv.insert(argv.end() - 1, "Incomplete");
  return Call(std::move(argv), job.cluster).status();
}

absl::Status Cancel(const JobId& job) {
  return Call({"scancel", job.Name()}, job.cluster).status();
}

absl::StatusOr<std::vector<Node>> AllocatedNodes() {
  const char* list = std::getenv("SLURM_JOB_NODELIST");
  if (list == nullptr) {
    return absl::FailedPreconditionError(
        "SLURM_JOB_ID is set, but SLURM_JOB_NODELIST is not; to submit a new job, unset the first");
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string names, Call({"scontrol", "show", "hostnames", list}));
  TROUPE_ASSIGN_OR_RETURN(const std::string lines,
                          Call({"scontrol", "-a", "-o", "show", "node", list}));
  // A node's name need not resolve.
  std::map<std::string, std::string> addresses;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    addresses[FieldOf(line, "NodeName=")] = FieldOf(line, "NodeAddr=");
  }
  std::vector<Node> nodes;
  for (const std::string_view name : absl::StrSplit(names, '\n', absl::SkipEmpty())) {
    const std::string& address = addresses[std::string(name)];
    nodes.push_back({std::string(name), address.empty() ? std::string(name) : address});
  }
  if (nodes.empty())
    return absl::UnavailableError(absl::StrCat("scontrol knows no node in ", list));
  const char* cpus = std::getenv("SLURM_JOB_CPUS_PER_NODE");
  const std::vector<int> counts = ExpandCounts(cpus != nullptr ? cpus : "", nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].cpus = counts[i];
  std::ranges::stable_partition(nodes, [own = NodeName()](const Node& n) { return n.name == own; });
  return nodes;
}

bool HasPyxis() {
  return absl::StrContains(Call({"srun", "--help"}).value_or(""), "--container-image");
}

}  // namespace troupe::slurm

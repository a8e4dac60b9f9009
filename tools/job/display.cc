#include "tools/job/display.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tools/job/time_spent.h"

namespace troupe {
namespace {

std::string_view Samples(JobKind kind) { return kind == LANGUAGE ? "completions" : "steps"; }

// A language model's iteration takes minutes, so most of its hold-ups are the work itself. This
// names that work, and is empty for any other hold-up.
std::string_view RoutineWork(const RunStatus& status) {
  const std::string& reason = status.waiting_reason;
  const bool computing = reason == "busy" || reason == "in a collective";
  const bool sending = reason == "no trajectories have come" || reason == "no weights have come";
  if (!computing && !sending) return "";
  if (sending) return "syncing weights";
  const auto includes = [&](std::string_view role) {
    return std::ranges::any_of(status.waiting_for,
                               [&](const std::string& name) { return name.starts_with(role); });
  };
  if (!includes("rollout")) return "learning";
  return includes("policy") ? "generating and learning" : "generating";
}

}  // namespace

std::string WithCommas(int64_t number) {
  std::string digits = absl::StrCat(number);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string ProgressLine(const RunStatus& status, JobKind kind) {
  const double done = static_cast<double>(status.env_steps) /
                      static_cast<double>(std::max<int64_t>(status.total_env_steps, 1));
  std::string line = absl::StrFormat("%3d%%  %s %s", static_cast<int>(100 * done),
                                     WithCommas(status.env_steps), Samples(kind));
  if (status.mean_return) {
    line += kind == LANGUAGE ? absl::StrFormat("  reward %.3f", *status.mean_return)
                             : absl::StrFormat("  return %.1f", *status.mean_return);
  }
  const std::string_view work = kind == LANGUAGE ? RoutineWork(status) : "";
  const bool evaluating = status.state == "evaluating" && status.waiting_reason == "busy";
  if (!status.waiting_for.empty() && work.empty() && !evaluating) {
    const auto named =
        std::span(status.waiting_for).first(std::min<size_t>(status.waiting_for.size(), 3));
    absl::StrAppend(&line, "  waiting for ", absl::StrJoin(named, ", "),
                    named.size() < status.waiting_for.size() ? " and more" : "", " (",
                    status.waiting_reason, ")");
  } else if (status.state == "evaluating" || status.state == "stopping") {
    absl::StrAppend(&line, "  ", status.state);
  } else if (kind == LANGUAGE) {
    if (const double rate = status.steps_per_second; rate > 0) {
      absl::StrAppendFormat(&line, "  %.*f completions/s", rate < 1 ? 2 : 1, rate);
    }
    if (!work.empty()) absl::StrAppend(&line, "  ", work);
  } else if (status.steps_per_second > 0) {
    absl::StrAppend(&line, "  ", WithCommas(static_cast<int64_t>(status.steps_per_second)),
                    " steps/s");
  }
  return line;
}

std::string ProcessTable(std::vector<ProcessStatus> processes) {
  std::ranges::sort(processes, {}, &ProcessStatus::slot);
  const bool split = std::ranges::any_of(processes, [](auto& each) { return each.slot.rank > 0; });
  const auto row = [&](std::string_view name, std::string_view rank, std::string_view activity,
                       std::string_view pid, std::string_view host) {
    return absl::StrFormat("%-14s%s%-18s%-10s%s\n", name,
                           split ? absl::StrFormat("%-6s", rank) : "", activity, pid, host);
  };
  std::string table = row("PROCESS", "RANK", "ACTIVITY", "PID", "HOST");
  for (const auto& [slot, host, pid, activity] : processes) {
    table += row(Slot{slot.role, slot.replica}.Name(),
                 slot == kController.slot ? "-" : absl::StrCat(slot.rank), activity,
                 absl::StrCat(pid), host);
  }
  return table;
}

std::string DescribeSummary(const RunSummary& summary, JobKind kind, const std::string& run,
                            const std::string& resume_command) {
  std::string text =
      absl::StrFormat("The job %s at %s %s, after %.1f s of training.\n", summary.status,
                      WithCommas(summary.env_steps), Samples(kind), summary.train_seconds);
  if (summary.eval && kind == LANGUAGE) {
    absl::StrAppendFormat(
        &text, "Mean reward: %.3f (standard deviation %.3f, %s held-out prompts)\n",
        summary.eval->mean_return, summary.eval->std_return, WithCommas(summary.eval->episodes));
  } else if (summary.eval) {
    absl::StrAppendFormat(&text, "Mean return: %.1f (standard deviation %.1f, %s episodes)\n",
                          summary.eval->mean_return, summary.eval->std_return,
                          WithCommas(summary.eval->episodes));
  }
  if (summary.best) {
    absl::StrAppendFormat(&text, "Best checkpoint: iteration %d, with a mean return of %.1f\n",
                          summary.best->iteration, summary.best->mean_return);
  }
  absl::StrAppend(&text, DescribeTimeSpent(run), "Results: ", run, "\n");
  if (summary.status != "succeeded" && summary.checkpoint) {
    absl::StrAppend(&text, summary.error.empty() ? "To go on" : "If the cause lay outside the job",
                    ": ", resume_command, "\n");
  }
  return text;
}

std::string ShellQuote(const std::string& word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

}  // namespace troupe

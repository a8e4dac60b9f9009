#include "tools/job/prepare_on_node.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/process/event_loop.h"
#include "runtime/process/exit.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_files.h"
#include "runtime/store/run_status.h"
#include "tools/job/interrupts.h"
#include "tools/job/stand_ins.h"

namespace troupe {

Slot PreparingSlot(const Config& config) {
  return TrainsLanguageModel(config) ? kController.slot : Slot{wire::ROLLOUT, 0};
}

absl::Status PrepareOnNode(const Config& config, const std::filesystem::path& run,
                           const Preparation& preparation) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  const std::string log = absl::StrCat(run_files::kLogs, "/prepare.log");
  TROUPE_RETURN_IF_ERROR(store->Remove(log));
  TROUPE_ASSIGN_OR_RETURN(const pid_t pid, Spawn(preparation.command, store->Describe(log)));
  RunStatus status;
  status.state = "starting";
  status.waiting_for = {"node " + preparation.node};
  status.waiting_reason = TrainsLanguageModel(config) ? "preparing the model and the prompts"
                                                      : "trying the environment out";
  store->Write(run_files::kStatus, ToJson(status), Store::Durability::kSurvivesKill).IgnoreError();
  // The step gives each of its three calls to Python this long.
  const absl::Time deadline = SteadyNow() + preparation.arrival_timeout +
                              3 * absl::Seconds(config.python().startup_timeout_seconds());
  std::optional<Death> death;
  while (!(death = Reap()) || death->pid != pid) {
    const bool stopped = InterruptCount() > 0 || preparation.wants_stop();
    if (stopped || SteadyNow() > deadline) {
      EndStandIns({pid});
      return stopped ? absl::CancelledError()
                     : absl::DeadlineExceededError("the job's preparation never ended; see " +
                                                   store->Describe(log));
    }
    absl::SleepFor(kTickPeriod);
  }
  TROUPE_RETURN_IF_ERROR(store->Remove(run_files::kStatus));
  const std::string output = "\n" + store->Read(log).value_or("");
  constexpr std::string_view kError = "\nerror: ";
  const size_t error = death->clean ? std::string::npos : output.rfind(kError);
  std::cerr << output.substr(1, error);
  if (death->clean) return absl::OkStatus();
  if (error == std::string::npos)
    return absl::UnavailableError("the step that prepares the job " + death->how);
  const std::string_view cause = absl::StripAsciiWhitespace(std::string_view(output).substr(
      error + kError.size(), output.find("\nsrun: ", error) - error - kError.size()));
  return death->exit_status == kExitBadInput ? absl::InvalidArgumentError(cause)
                                             : absl::UnavailableError(cause);
}

}  // namespace troupe

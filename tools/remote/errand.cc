#include "tools/remote/errand.h"

#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/process/child.h"
#include "runtime/process/exit.h"
#include "runtime/protocol/timing.h"
#include "tools/job/interrupts.h"
#include "tools/job/stand_ins.h"
#include "tools/remote/errand_files.h"

namespace troupe::remote {
namespace {

constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;

}  // namespace

absl::Status RunErrand(const Node& lead, const std::vector<std::string>& words,
                       absl::FunctionRef<bool()> wants_stop) {
  Store& store = *lead.store;
  TROUPE_RETURN_IF_ERROR(store.Remove(kErrandFiles));
  std::error_code ignored;
  std::filesystem::create_directory(lead.folder / kErrandFiles, ignored);
  Command command = {.argv = {"/bin/sh", "-c", absl::StrCat(R"(exec "$0" "$@" > )", kErrandOutput),
                              SiblingProgram("troupe")},
                     .folder = lead.folder};
  command.argv.insert(command.argv.end(), words.begin(), words.end());
  TROUPE_ASSIGN_OR_RETURN(const pid_t pid, Spawn(command, store.Describe(kErrandLog)));
  std::optional<Death> death;
  while (!(death = ReapChild(pid)) && InterruptCount() == 0 && !wants_stop())
    absl::SleepFor(kTickPeriod);
  if (!death) EndStandIns({pid});
  if (InterruptCount() > 0 && !(death && death->clean)) return absl::CancelledError();
  if (!death) return absl::AbortedError("the evaluation was stopped");
  if (!death->exit_status) return absl::AbortedError("the evaluation " + death->how);
  return store.Write(kErrandStatus, absl::StrCat(*death->exit_status, "\n"), kDurable);
}

absl::Status FailErrand(Store& store, const absl::Status& error) {
  store.Append(kErrandLog, absl::StrCat("error: ", error.message(), "\n")).IgnoreError();
  const int status = absl::IsInvalidArgument(error) ? kExitBadInput : kExitFailed;
  return store.Write(kErrandStatus, absl::StrCat(status, "\n"), kDurable);
}

}  // namespace troupe::remote

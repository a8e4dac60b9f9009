#include "tools/remote/home/tending.h"

#include <fcntl.h>

#include <cerrno>
#include <csignal>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/job/display.h"
#include "tools/job/interrupts.h"
#include "tools/remote/errand_files.h"
#include "tools/remote/files.h"
#include "tools/remote/home/standing.h"

namespace troupe::remote {
namespace {

namespace fs = std::filesystem;

constexpr int kExitTended = 3;  // Another tender has the lock.
constexpr int kMaxCrashes = 3;
// Beyond the tender's own deadlines for the last checkpoint and for the removal.
constexpr absl::Duration kWithdrawalTimeout = absl::Minutes(30);

Command TenderCommand(const std::string& verb, const fs::path& run) {
  return TargetCommand({verb, run, "--programs", SiblingProgram("")});
}

// What follows the last "error: " in a log, or else its last line.
std::string LastError(std::string_view log) {
  constexpr std::string_view kError = "\nerror: ";
  const std::string text = absl::StrCat("\n", absl::StripAsciiWhitespace(log));
  const size_t error = text.rfind(kError);
  return text.substr(error != std::string::npos ? error + kError.size() : text.rfind('\n') + 1);
}

RunSummary SummaryOf(const Store& store, const std::string& error) {
  RunSummary summary;
  summary.error = error;
  summary.status = error.empty() ? "stopped" : "failed";
  if (const auto code = store.Read(kErrandStatus); code.ok() && error.empty()) {
    const bool succeeded = absl::StripAsciiWhitespace(*code) == "0";
    if (!succeeded && store.Exists(run_files::kStop)) return summary;
    summary.status = succeeded ? "succeeded" : "failed";
    if (!succeeded) summary.error = LastError(store.Read(kErrandLog).value_or(""));
  }
  return summary;
}

// For a job of which the engine holds nothing. AlreadyExists if a tender has yet to let go.
absl::Status Conclude(const fs::path& run, const std::string& error) {
  TROUPE_ASSIGN_OR_RETURN(const FileLock lock, FileLock::Acquire(run / kTenderLock));
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  TROUPE_RETURN_IF_ERROR(store->Remove(kKeyFile));
  if (store->Exists(run_files::kSummary)) return store->Remove(run_files::kJob);
  return EndJob(*store, SummaryOf(*store, error));
}

}  // namespace

Tending::Tending(fs::path run)
    : run_(std::move(run)),
      first_offset_(OpenFolderStore(run_)->Size(kTenderLog).value_or(0)),
      offset_(first_offset_) {}

std::optional<absl::Status> Tending::Advance() {
  if (tender_) {
    // Again and again, since it is deaf until it is up.
    if (aborts_) tender_->Signal(SIGUSR1);
    if (std::exchange(stop_unwritten_, false)) tender_->Signal(SIGTERM);
    const std::optional<int> code = tender_->Poll();
    if (!code) return std::nullopt;
    OnExit(*code);
  }
  if (IsTended(run_)) return std::nullopt;
  const Standing standing = ReadStanding(run_);
  // A run that has lost its key has ended, though it may never have had a tender.
  const bool over = standing.phase == "ended" ||
                    (!standing.is_held() && !OpenFolderStore(run_)->Exists(kKeyFile));
  if (!over && failure_.ok()) failure_ = Start();
  if (tender_) return std::nullopt;
  if (standing.is_held()) {
    return absl::AbortedError(absl::StrCat("the target may still hold the job; `troupe cancel ",
                                           ShellQuote(run_), "` ends it"));
  }
  absl::Status ended = Conclude(run_, over ? standing.error : std::string(failure_.message()));
  if (absl::IsAlreadyExists(ended)) return std::nullopt;
  return ended;
}

absl::Status Tending::Start() {
  const std::string path = run_ / kTenderLog;
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  const Descriptor log(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  // A full disk must not keep the machines from being given back.
  const int out = log.valid() ? log.get() : STDERR_FILENO;
  TROUPE_ASSIGN_OR_RETURN(
      tender_, Subprocess::Start(TenderCommand("tend", run_),
                                 {.in = nothing.get(), .out = out, .err = out, .apart = true}));
  return absl::OkStatus();
}

void Tending::OnExit(int code) {
  tender_.reset();
  if (code == kExitTended || (code < 0 && ++crashes_ <= kMaxCrashes)) return;
  const std::string words =
      LastError(OpenFolderStore(run_)->Read(kTenderLog, first_offset_).value_or(""));
  failure_ = absl::AbortedError(
      code < 0 || words.empty() ? "the process that tends the job ended before it" : words);
}

void Tending::Stop() {
  const std::unique_ptr<Store> store = OpenFolderStore(run_);
  if (store->Exists(run_files::kStop) || !store->Exists(kKeyFile)) return;
  stop_unwritten_ = !store->Write(run_files::kStop, "", Store::Durability::kSurvivesKill).ok();
}

void Tending::Abort() {
  Stop();
  aborts_ = true;
}

std::string Tending::TakeOutput() {
  std::string text = OpenFolderStore(run_)->Read(kTenderLog, offset_).value_or("");
  text.resize(text.rfind('\n') + 1);
  offset_ += std::ssize(text);
  return text;
}

std::optional<std::string_view> Interruptions::Update() {
  const int count = InterruptCount();
  if (std::exchange(seen_, count) == count || SteadyNow() - last_ < kSignalEcho)
    return std::nullopt;
  last_ = SteadyNow();
  if (level_ == Level::kNone) {
    level_ = Level::kStop;
    return "Stopping at a checkpoint. Interrupt again to stop at once.";
  }
  if (level_ == Level::kStop) {
    level_ = Level::kAbort;
    return "Removing the job from its target.";
  }
  level_ = Level::kLeave;
  return "The removal goes on in the background; troupe status shows it.";
}

void Interruptions::Apply(Tending& tending) const {
  if (level_ == Level::kStop) tending.Stop();
  if (level_ >= Level::kAbort) tending.Abort();
}

void CatchUp(const fs::path& run) {
  if (IsTended(run) || FileLock::IsHeld(run / run_files::kSupervisorLock)) return;
  absl::Status status;
  if (ReadStanding(run).is_held()) status = Consult(TenderCommand("look", run)).status();
  const Standing standing = ReadStanding(run);
  if (std::error_code ignored;
      standing.phase == "ended" && (fs::exists(run / run_files::kJob, ignored) ||
                                    !fs::exists(run / run_files::kSummary, ignored))) {
    status = Conclude(run, standing.error);
  }
  if (!status.message().empty() && !absl::IsAlreadyExists(status))
    std::cerr << "warning: " << status.message() << "\n";
}

absl::Status Withdraw(const fs::path& run) {
  Tending tending(run);
  for (const absl::Time deadline = SteadyNow() + kWithdrawalTimeout; SteadyNow() < deadline;) {
    tending.Stop();
    const std::optional<absl::Status> outcome = tending.Advance();
    std::cerr << tending.TakeOutput();
    if (outcome) return *outcome;
    absl::SleepFor(kTickPeriod);
  }
  return absl::DeadlineExceededError(
      "the job was asked to stop, but its target still holds it; see troupe status");
}

}  // namespace troupe::remote

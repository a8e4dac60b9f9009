#include "tools/remote/lead_storage.h"

#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/checkpoint.h"
#include "runtime/store/run_files.h"
#include "runtime/store/s3_store.h"
#include "tools/remote/errand.h"
#include "tools/remote/errand_files.h"
#include "tools/remote/files.h"

namespace troupe::remote {
namespace {

constexpr char kStorageVariable[] = "TROUPE_STORAGE";
// A storage charges for each request. A new checkpoint does not wait for it.
constexpr absl::Duration kPassPeriod = absl::Seconds(2);
constexpr absl::Duration kWarningPeriod = absl::Minutes(1);
constexpr auto kDurable = Store::Durability::kSurvivesPowerLoss;

absl::StatusOr<int64_t> NewestCheckpoint(const Store& store) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<int64_t> saved, ListCheckpoints(store));
  return saved.empty() ? -1 : saved.back();
}

bool TellsOfEnd(std::string_view path) {
  return path == run_files::kSummary || path == kErrandStatus;
}

// Says so at the first error, and then now and then.
class Complaints {
 public:
  void Hear(const absl::Status& status) {
    if (status.ok() || SteadyNow() < next_) return;
    next_ = SteadyNow() + kWarningPeriod;
    std::cerr << absl::StrCat("warning: ", status.message(), "; trying again\n");
  }

 private:
  absl::Time next_ = absl::InfinitePast();
};

absl::Status Insist(absl::Duration patience, absl::FunctionRef<absl::Status()> attempt,
                    bool (*may_pass)(const absl::Status&)) {
  const absl::Time deadline = SteadyNow() + patience;
  for (Complaints complaints;; absl::SleepFor(kPassPeriod)) {
    absl::Status status = attempt();
    if (status.ok() || !may_pass(status) || SteadyNow() > deadline) return status;
    complaints.Hear(status);
  }
}

}  // namespace

absl::StatusOr<bool> IsMarked(const Store& store, std::string_view file, std::string_view id) {
  const absl::StatusOr<std::string> text = store.Read(file);
  if (absl::IsNotFound(text.status())) return false;
  TROUPE_RETURN_IF_ERROR(text.status());
  return absl::StripAsciiWhitespace(*text) == id;
}

absl::StatusOr<std::unique_ptr<LeadStorage>> LeadStorage::Open(const Node& lead) {
  const char* url = std::getenv(kStorageVariable);
  if (url == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("--stored needs the run's s3:// prefix in $", kStorageVariable));
  }
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Store> storage, OpenS3Store(url));
  return std::make_unique<LeadStorage>(lead, std::move(storage));
}

LeadStorage::LeadStorage(const Node& lead, std::unique_ptr<Store> storage)
    : lead_(lead),
      storage_(std::move(storage)),
      mirror_(*lead.store, *storage_, {.copies = IsResult, .prunes = IsPrunable}) {}

absl::Status LeadStorage::Fetch() {
  // Aborted: the lead before this one is still writing the last of its files.
  const auto may_pass = [](const absl::Status& status) {
    return absl::IsUnavailable(status) || absl::IsAborted(status);
  };
  return Insist(lead_.flags.patience, [this] { return TryFetch(); }, may_pass);
}

absl::Status LeadStorage::TryFetch() {
  Store& folder = *lead_.store;
  const std::string& id = lead_.flags.id;
  TROUPE_ASSIGN_OR_RETURN(const bool ended, IsMarked(*storage_, kEnded, id));
  if (ended) {
    TROUPE_RETURN_IF_ERROR(
        Mirror(*storage_, folder, {.copies = TellsOfEnd, .prunes = TellsOfEnd}).Update(true));
    return folder.Write(kEnded, id, kDurable);
  }
  TROUPE_ASSIGN_OR_RETURN(const bool sent, IsMarked(*storage_, kReady, id));
  if (!sent) return absl::UnavailableError(storage_->Describe("") + " lacks the job's inputs");
  TROUPE_RETURN_IF_ERROR(FetchRequests());

  // Another lead may have run the job since this folder was last used.
  TROUPE_ASSIGN_OR_RETURN(const bool fetched, IsMarked(folder, kReady, id));
  TROUPE_ASSIGN_OR_RETURN(const int64_t here, NewestCheckpoint(folder));
  TROUPE_ASSIGN_OR_RETURN(const int64_t there, NewestCheckpoint(*storage_));
  if (fetched && here >= there) return absl::OkStatus();
  TROUPE_RETURN_IF_ERROR(folder.Remove(kReady));
  // Without kEnded, an end is an earlier job's, or one whose results did not all arrive.
  const auto needed = [](std::string_view path) {
    return IsNeededToRun(path) && !TellsOfEnd(path);
  };
  TROUPE_RETURN_IF_ERROR(
      Mirror(*storage_, folder, {.copies = needed, .prunes = IsPrunable}).Update(true));
  return folder.Write(kReady, id, kDurable);
}

absl::Status LeadStorage::FetchRequests() {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Store::File> files,
                          storage_->Survey(absl::StrCat(kRequests, "/", lead_.flags.id)));
  for (const Store::File& file : files) {
    TROUPE_ASSIGN_OR_RETURN(const std::string text, storage_->Read(file.path));
    TROUPE_RETURN_IF_ERROR(lead_.store->Write(file.path, text, Store::Durability::kSurvivesKill));
  }
  return absl::OkStatus();
}

void LeadStorage::Start() {
  std::thread([this] { KeepUp(); }).detach();
  // Apart, so that a stop does not wait for a large checkpoint.
  std::thread([this] {
    for (Complaints complaints;; complaints.Hear(FetchRequests())) absl::SleepFor(kPassPeriod);
  }).detach();
}

void LeadStorage::KeepUp() {
  Complaints complaints;
  int64_t offered = -1;
  for (absl::Time due = SteadyNow();; absl::SleepFor(2 * kTickPeriod)) {
    const int64_t newest = NewestCheckpoint(*lead_.store).value_or(offered);
    if (std::exchange(offered, newest) == newest && SteadyNow() < due) continue;
    const std::scoped_lock lock(mutex_);
    if (finished_) return;
    complaints.Hear(mirror_.Update(/*last=*/false));
    due = SteadyNow() + kPassPeriod;
  }
}

absl::Status LeadStorage::Finish(bool ended, absl::Duration patience) {
  const std::scoped_lock lock(mutex_);
  finished_ = true;
  const auto attempt = [&] {
    absl::Status copied = mirror_.Update(/*last=*/true);
    // A damaged checkpoint holds nothing else back, and no try would mend it.
    if (!copied.ok() && !absl::IsDataLoss(copied)) return copied;
    return ended ? storage_->Write(kEnded, lead_.flags.id, kDurable) : absl::OkStatus();
  };
  // Even a refusal may be put right meanwhile, and the results have no other way out.
  return Annotate(Insist(patience, attempt, [](const absl::Status&) { return true; }),
                  "the storage lacks the end of the run");
}

}  // namespace troupe::remote

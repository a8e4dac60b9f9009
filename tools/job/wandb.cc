#include "tools/job/wandb.h"

#include <atomic>
#include <future>
#include <iostream>

#include "runtime/base/status.h"
#include "runtime/base/variable.h"
#include "runtime/config/config.h"
#include "runtime/config/text.h"
#include "runtime/python/guest.h"
#include "runtime/store/run_files.h"
#include "tools/job/interrupts.h"
#include "tools/job/run_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr char kService[] = "wandb";
// Which W&B run this one is. The side process writes it.
constexpr char kLink[] = "wandb/run.json";
// Python keeps wandb.finish_timeout_seconds itself. This much later, it is taken to be stuck.
constexpr absl::Duration kSlack = absl::Seconds(30);
constexpr auto kLook = std::chrono::milliseconds(50);
constexpr int kLooksBeforeNotice = 100;

bool IsWanted(const WandbConfig& wandb, const fs::path& run) {
  if (!wandb.has_mode() && Variable("WANDB_MODE") == "disabled") return false;
  if (wandb.has_enabled()) return wandb.enabled();
  std::error_code ignored;
  return !wandb.project().empty() || IsWandbTrial() || fs::exists(run / kLink, ignored);
}

Guest::Patience PatienceOf(const WandbConfig& wandb) {
  return {.silence = absl::Seconds(wandb.finish_timeout_seconds()) + kSlack};
}

void Warn(const absl::Status& status) {
  std::cerr << "warning: W&B: " << status.message()
            << " (for W&B, wandb.python comes first). Training is not affected.\n";
}

}  // namespace

bool IsWandbTrial() {
  return !Variable("WANDB_SWEEP_ID").empty() && !Variable("WANDB_RUN_ID").empty();
}

struct WandbReporter::Started {
  explicit Started(const WandbConfig& wandb)
      : patience(PatienceOf(wandb)),
        guest({.service = kService, .executable = wandb.python(), .cancelled = &cancelled}) {}

  absl::Status Finish() {
    TROUPE_RETURN_IF_ERROR(guest.Finish(patience).status());  // The answer to "start".
    return guest.Call("finish", Json::object(), patience).status();
  }

  const Guest::Patience patience;
  std::atomic<bool> cancelled = false;
  Guest guest;
};

WandbReporter::WandbReporter() = default;
WandbReporter::~WandbReporter() = default;

void WandbReporter::Start(const fs::path& run) {
  const absl::StatusOr<LoadedConfig> loaded = LoadConfigFile(run / run_files::kConfig);
  if (!loaded.ok() || !IsWanted(loaded->config.wandb(), run) || InterruptCount() > 0) return;
  started_ = std::make_unique<Started>(loaded->config.wandb());
  // The answer is not awaited, so that the job starts no later.
  const absl::Status begun =
      started_->guest.Begin("start", {{"run", run.string()},
                                      {"job_name", NameOf(run).value_or(run.filename().string())},
                                      {"troupe", SiblingProgram("troupe")}});
  if (begun.ok()) return;
  Warn(begun);
  started_.reset();
}

void WandbReporter::Finish() {
  const std::unique_ptr<Started> started = std::move(started_);
  if (started == nullptr) return;
  // The interrupt that stopped the job does not also give up its last checkpoint.
  const bool stopped = InterruptCount() > 0;
  std::future<absl::Status> end = std::async(std::launch::async, [&] { return started->Finish(); });
  for (int looks = 1; end.wait_for(kLook) != std::future_status::ready; ++looks) {
    if (stopped ? WasInterruptedAgain() : InterruptCount() > 0) started->cancelled = true;
    if (looks == kLooksBeforeNotice) std::cerr << "Waiting for W&B. Interrupt to leave it.\n";
  }
  const absl::Status status = end.get();
  if (absl::IsCancelled(status)) {
    std::cerr << "W&B may lack the end of this run; a resume sends it.\n";
  } else if (!status.ok()) {
    Warn(status);
  }
}

absl::StatusOr<std::vector<std::string>> DownloadFromWandb(std::string_view asker,
                                                           const WandbDownload& download) {
  std::vector<Override> overrides;
  for (const std::string& assignment : download.assignments) {
    if (!assignment.starts_with("wandb.")) continue;
    TROUPE_ASSIGN_OR_RETURN(overrides.emplace_back(), ParseSetFlag(assignment));
  }
  TROUPE_ASSIGN_OR_RETURN(const LoadedConfig loaded, LoadConfig("the defaults", "", overrides));
  const WandbConfig& wandb = loaded.config.wandb();
  const absl::StatusOr<Json> folders =
      Guest({.service = kService, .executable = wandb.python()})
          .Call("download",
                {{"named", download.run},
                 {"choices", download.choices},
                 {"root", (download.output_root / "wandb").string()},
                 {"patience", wandb.finish_timeout_seconds()}},
                PatienceOf(wandb));
  TROUPE_RETURN_IF_ERROR(
      Annotate(folders.status(), absl::StrCat(asker, " ", Printable(download.run, 1024))));
  return folders->get<std::vector<std::string>>();
}

}  // namespace troupe

#include "tools/evaluate/send.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/evaluate/errand.h"
#include "tools/evaluate/report.h"
#include "tools/evaluate/scenario.h"
#include "tools/evaluate/video.h"
#include "tools/job/interrupts.h"
#include "tools/job/run_folder.h"
#include "tools/remote/errand_files.h"
#include "tools/remote/home/luggage.h"
#include "tools/remote/home/order.h"
#include "tools/remote/home/standing.h"
#include "tools/remote/home/tending.h"
#include "tools/slurm/script.h"

namespace troupe::evaluate {
namespace {

namespace fs = std::filesystem;

fs::path Absolute(const fs::path& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored).lexically_normal();
}

// Within the errand's folder, on the node and at home.
fs::path Made(std::string_view name) { return fs::path(remote::kErrandFiles) / name; }

// A node has neither the run's other checkpoints nor its scores, so the choices are made here.
absl::Status PinCheckpoints(Request& request) {
  TROUPE_ASSIGN_OR_RETURN(request.checkpoints,
                          ChooseCheckpoints(request.source, "--checkpoints", request.checkpoints));
  for (std::string& path : request.checkpoints) {
    TROUPE_ASSIGN_OR_RETURN(const Origin origin, LocateOrigin(kVerb, path));
    path = origin.folder;
  }
  std::error_code ignored;
  request.source = fs::canonical(request.source, ignored);
  for (std::string& path : request.scenarios) {
    // A link's own name is the scenario's.
    path = fs::canonical(Absolute(path).parent_path(), ignored) / fs::path(path).filename();
  }
  return absl::OkStatus();
}

// A relative path that the config is given here would mean nothing on the node.
void PinAssignments(const Job& job, Request& request) {
  const Config& config = job.config;
  const auto scene = std::ranges::find(config.task(), "scene.file", &TaskSetting::path);
  const std::map<std::string_view, Json> paths = {
      {"env.plugins", std::vector(config.env().plugins().begin(), config.env().plugins().end())},
      {"env.mujoco_models", config.env().mujoco_models()},
      {"task.scene.file",
       scene != config.task().end() && scene->texts_size() == 1 ? scene->texts(0) : ""},
      {"model.name_or_path", config.model().name_or_path()},
      {"data.path", config.data().path()},
      {"data.validation_path", config.data().validation_path()},
      {"reward.functions",
       std::vector(config.reward().functions().begin(), config.reward().functions().end())}};
  for (std::string& assignment : request.assignments) {
    const std::string key(absl::StripAsciiWhitespace(assignment.substr(0, assignment.find('='))));
    if (const auto path = paths.find(key); path != paths.end())
      assignment = absl::StrCat(key, "=", DumpJson(path->second));
  }
}

absl::StatusOr<std::vector<std::string>> Pack(const Request& request, const Json& values,
                                              const fs::path& home) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Scenario> scenarios, ReadScenarios(request));
  remote::Luggage luggage(values, home.parent_path());
  for (const Scenario& scenario : scenarios) luggage.Add(scenario.path);
  std::vector<std::string> sources = request.checkpoints;
  sources.push_back(request.source);
  for (const std::string& source : sources) {
    TROUPE_ASSIGN_OR_RETURN(const Training training, ReadTraining(kVerb, source));
    if (!IsRun(source)) luggage.Add(source);
    if (training.run) {
      luggage.Add(*training.run / run_files::kConfig);
      luggage.Add(*training.run / run_files::kLauncher);
    }
    // The policy's own environment is made too, to be compared with the scenario's.
    TROUPE_ASSIGN_OR_RETURN(const Job trained, DraftScenario(training, {}));
    luggage.AddJob(trained);
    for (const Scenario& scenario : scenarios) {
      TROUPE_ASSIGN_OR_RETURN(const Job job, DraftScenario(training, scenario));
      luggage.AddJob(job);
    }
  }
  return luggage.Close();
}

std::vector<std::string> Words(const Request& request, bool json) {
  std::vector<std::string> words = {kVerb, request.source};
  const auto add = [&](std::string_view flag, const absl::AlphaNum& value) {
    words.push_back(absl::StrCat(flag, "=", value));
  };
  for (const std::string& path : request.checkpoints) add("--checkpoints", path);
  if (request.episodes) add("--episodes", *request.episodes);
  for (const std::string& path : request.scenarios) add("--scenario", path);
  for (const std::string& assignment : request.assignments) add("--set", assignment);
  if (request.video) {
    const std::string name = fs::path(*request.video).filename();
    add("--video", (NamesFolder(*request.video) ? Made("videos") : Made("videos") / name).string());
  }
  add("--output", Made(kResult).string());
  if (json) words.emplace_back("--json");
  return words;
}

absl::Status Await(const fs::path& folder, const std::string& target) {
  remote::Tending tending(folder);
  std::string waits_for;
  for (;; absl::SleepFor(kTickPeriod)) {
    // It has nothing to save.
    if (InterruptCount() > 0) tending.Abort();
    const std::optional<absl::Status> outcome = tending.Advance();
    std::cerr << tending.TakeOutput();
    const remote::Standing standing = remote::ReadStanding(folder);
    if (outcome) {
      std::cerr << remote::DescribeFacts(standing.facts);
      return *outcome;
    }
    if (WasInterruptedAgain())
      return absl::AbortedError("interrupted; the job's removal goes on in the background");
    if (standing.phase == "queued" && !standing.reason.empty() &&
        std::exchange(waits_for, standing.reason) != standing.reason) {
      std::cerr << "Waiting for " << target << " (" << standing.reason << ")\n";
    }
  }
}

// Moves the videos to where they were asked for, and returns their paths on the node and here.
absl::StatusOr<std::map<std::string, std::string>> PlaceVideos(const Request& request,
                                                               const fs::path& folder,
                                                               Json& report) {
  std::map<std::string, std::string> moved;
  if (!request.video) return moved;
  const fs::path asked = request.video->empty() ? folder.parent_path().parent_path() / "videos"
                                                : Absolute(*request.video);
  const fs::path place = NamesFolder(*request.video) ? asked : asked.parent_path();
  for (Json& result : report.at("results")) {
    const std::string there = result.at("video");
    const fs::path name = fs::path(there).filename();
    if (moved.emplace(there, place / name).second) {
      std::error_code error;
      fs::create_directories(place, error);
      fs::copy_file(folder / Made("videos") / name, place / name,
                    fs::copy_options::overwrite_existing, error);
      TROUPE_RETURN_IF_ERROR(absl::ErrnoToStatus(
          error.value(), absl::StrCat("the video is in ", (folder / Made("videos")).string(),
                                      ", and cannot be written to ", place.string())));
      fs::remove(folder / Made("videos") / name, error);
    }
    result["video"] = moved[there];
  }
  report["video"] = report["results"][0]["video"];
  return moved;
}

absl::Status Deliver(const Request& request, const fs::path& folder, bool json) {
  const std::unique_ptr<Store> store = OpenFolderStore(folder);
  TROUPE_ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(*store));
  const std::string log = store->Read(remote::kErrandLog).value_or("");
  std::cerr << log.substr(0, ("\n" + log).rfind("\nerror: "));
  if (summary.status == "stopped") return absl::AbortedError("the evaluation was stopped");
  if (summary.status != "succeeded") {
    const bool bad_input = store->Read(remote::kErrandStatus).value_or("").starts_with('2');
    return {bad_input ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted,
            summary.error.empty() ? "the evaluation ended without a word" : summary.error};
  }
  TROUPE_ASSIGN_OR_RETURN(const std::string written, store->Read(Made(kResult).string()));
  TROUPE_ASSIGN_OR_RETURN(Json report, ReadJson(written, [&](const Json& read) {
                            for (const Json& result : read.at("results"))
                              if (request.video) result.at("video").get<std::string>();
                            return read;
                          }));
  TROUPE_ASSIGN_OR_RETURN(const auto moved, PlaceVideos(request, folder, report));
  const std::string text = DumpJson(report) + "\n";
  TROUPE_ASSIGN_OR_RETURN(const std::string table, store->Read(remote::kErrandOutput));
  std::cout << (json ? text : absl::StrReplaceAll(table, moved)) << std::flush;
  if (!std::cout && errno != EPIPE) return absl::DataLossError("cannot write the result to stdout");
  TROUPE_RETURN_IF_ERROR(KeepReport(folder / kResult, text));
  return request.output ? KeepReport(*request.output, text) : absl::OkStatus();
}

}  // namespace

absl::Status Send(Request request, const Destination& destination) {
  const remote::Choice& choice = destination.choice;
  TROUPE_ASSIGN_OR_RETURN(const Training training, ReadTraining(kVerb, request.source));
  TROUPE_RETURN_IF_ERROR(PinCheckpoints(request));
  TROUPE_ASSIGN_OR_RETURN(const Job job, DraftErrand(request, training));
  PinAssignments(job, request);
  const fs::path home = training.run.value_or(request.source);
  const std::string title = absl::StrCat(kVerb, "-", home.filename().string());
  remote::JobFile file =
      remote::DraftOrder(job, slurm::PlanErrand(job, destination.nodes), choice, kVerb);
  remote::NameOrder(title, home / kJobs / RunName(kVerb, std::nullopt), file);
  TROUPE_ASSIGN_OR_RETURN(file.carried, Pack(request, choice.values, home));
  file.errand = Words(request, destination.json);
  if (request.video) {
    if (std::ranges::count(file.needs, "python") == 0) file.needs.emplace_back("python");
    file.needs.emplace_back("ffmpeg");
  }
  if (destination.dry_run) {
    TROUPE_ASSIGN_OR_RETURN(const std::string sent, remote::DescribeOrder(file));
    std::cout << (destination.json ? PlanAsJson(file.plan, {{"target", choice.target},
                                                            {"carried", file.carried}})
                                   : sent);
    return absl::OkStatus();
  }

  TROUPE_RETURN_IF_ERROR(remote::Approve(destination.flags, 1, file));
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  CatchInterrupts();
  TROUPE_ASSIGN_OR_RETURN(const fs::path folder, NewRunFolder(home / kJobs, kVerb, std::nullopt));
  TROUPE_ASSIGN_OR_RETURN(const FileLock lock,
                          FileLock::Acquire(folder / run_files::kSupervisorLock));
  const std::unique_ptr<Store> store = OpenFolderStore(folder);
  // With that it is a run, for troupe status, logs and cancel.
  TROUPE_RETURN_IF_ERROR(
      store->Write(run_files::kConfig, ToToml(job.config), Store::Durability::kSurvivesPowerLoss));
  TROUPE_RETURN_IF_ERROR(run_files::StartClock(*store));
  file.run = folder;
  TROUPE_RETURN_IF_ERROR(remote::Lodge(file));
  std::cerr << "Evaluating on " << choice.target << "\nJob: " << folder.string() << "\n";
  TROUPE_RETURN_IF_ERROR(Await(folder, choice.target));
  return Deliver(request, folder, destination.json);
}

}  // namespace troupe::evaluate

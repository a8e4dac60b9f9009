#include "tools/remote/file_kinds.h"

#include <algorithm>
#include <filesystem>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "controller/dashboard/timeline.h"
#include "runtime/store/checkpoint.h"
#include "runtime/store/run_files.h"
#include "tools/remote/errand_files.h"
#include "tools/remote/files.h"

namespace troupe::remote {
namespace {

using Names = std::initializer_list<std::string_view>;

bool IsAmong(std::string_view path, Names files, Names folders) {
  return std::ranges::count(files, path) > 0 ||
         std::ranges::any_of(folders, [&](auto folder) { return IsBelow(path, folder); });
}

// A folder's store writes NAME.HEX.tmp, and renames it.
bool IsDraft(std::string_view path) {
  if (!absl::ConsumeSuffix(&path, ".tmp")) return false;
  const std::string_view number = path.substr(path.rfind('.') + 1);
  return number.size() > 8 && std::ranges::all_of(number, absl::ascii_isxdigit);
}

}  // namespace

bool IsBelow(std::string_view path, std::string_view folder) {
  if (!folder.empty() && !(absl::ConsumePrefix(&path, folder) && absl::ConsumePrefix(&path, "/")))
    return false;
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return path.find('\0') == std::string_view::npos && !IsDraft(path);
}

std::string CarriedCopyOf(const std::string& path) {
  return kCarried / std::filesystem::path("/" + path).lexically_normal().relative_path();
}

std::optional<int64_t> IterationOf(std::string_view path) {
  const std::string_view folder = path.substr(0, path.rfind('/'));
  int64_t iteration = 0;
  if (absl::SimpleAtoi(folder.substr(folder.rfind('_') + 1), &iteration) &&
      folder == CheckpointFolder(iteration)) {
    return iteration;
  }
  return std::nullopt;
}

std::string ManifestOf(int64_t iteration) {
  return absl::StrCat(CheckpointFolder(iteration), "/", kManifestName);
}

bool IsAppended(std::string_view path) {
  return IsAmong(path, {run_files::kMetrics, run_files::kEvaluations, dashboard::kTimelineFile},
                 {run_files::kLogs, run_files::kTensorBoard});
}

bool IsResult(std::string_view path) {
  return IsAppended(path) ||
         IsAmong(path,
                 {run_files::kConfig, run_files::kInitialWeights, run_files::kStatus,
                  run_files::kSummary, kErrandOutput, kErrandStatus},
                 {run_files::kCheckpoints, run_files::kSamples, "recordings", kErrandFiles});
}

bool IsPrunable(std::string_view path) {
  return IsAmong(path, {run_files::kSummary}, {run_files::kCheckpoints});
}

bool IsInput(std::string_view path) {
  return IsAmong(path, {run_files::kConfig, run_files::kInitialWeights}, {"networks", ".launcher"});
}

bool IsNeededToRun(std::string_view path) {
  return IsResult(path) || IsInput(path) || IsAmong(path, {kJobFile}, {kCarried});
}

}  // namespace troupe::remote

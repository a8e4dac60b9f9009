#include "tools/job/hub.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"
#include "runtime/base/variable.h"
#include "runtime/config/text.h"
#include "runtime/process/child.h"
#include "runtime/store/descriptor.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int kDownloadSeconds = 5;

// Empty if the file cannot be read.
std::string FirstWord(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// So that it is safe in a path and in a URL.
bool IsHubName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./", c);
  };
  return !name.starts_with('/') && !name.starts_with('.') && !absl::StrContains(name, "..") &&
         std::ranges::all_of(name, allowed);
}

bool IsOffline() {
  const std::string value = absl::AsciiStrToLower(Variable("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

fs::path CachedFolder(const std::string& name, const std::string& revision) {
  std::map<std::string, fs::path> caches = HubCaches();
  const fs::path repository =
      (caches.contains("HF_HUB_CACHE") ? caches["HF_HUB_CACHE"] : caches["HF_HOME"] / "hub") /
      ("models--" + absl::StrReplaceAll(name, {{"/", "--"}}));
  const std::string commit = FirstWord(repository / "refs" / revision);
  return repository / "snapshots" / (commit.empty() ? revision : commit);
}

absl::Status Download(const std::string& url, const fs::path& file) {
  std::string token = Variable("HF_TOKEN");
  if (token.empty()) token = FirstWord(HubCaches()["HF_HOME"] / "token");
  const std::string header = token.empty() ? "" : "Authorization: Bearer " + token;
  // The token is neither in curl's arguments nor on a disk. curl keeps it from any other host.
  const Descriptor headers(memfd_create("headers", MFD_CLOEXEC));
  if (!headers.valid() || write(headers.get(), header.data(), header.size()) < 0)
    return absl::ErrnoToStatus(errno, "cannot run curl");
  TROUPE_ASSIGN_OR_RETURN(
      const Captured curl,
      Capture({"curl", "--fail", "--silent", "--show-error", "--location", "--max-time",
               absl::StrCat(kDownloadSeconds), "--max-filesize", "1048576", "--header",
               absl::StrCat("@/proc/", getpid(), "/fd/", headers.get()), "--output", file, "--url",
               url},
              absl::Seconds(2 * kDownloadSeconds)));
  if (curl.clean) return absl::OkStatus();
  return absl::UnavailableError(Printable(absl::StripAsciiWhitespace(curl.err), 200));
}

}  // namespace

fs::path PathIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::error_code ignored;
  return value == nullptr ? fs::path() : fs::absolute(value, ignored);
}

std::map<std::string, fs::path> HubCaches() {
  std::map<std::string, fs::path> caches;
  if (const fs::path home = PathIn("HOME"); !home.empty())
    caches["HF_HOME"] = home / ".cache/huggingface";
  if (const fs::path cache = PathIn("XDG_CACHE_HOME"); !cache.empty())
    caches["HF_HOME"] = cache / "huggingface";
  for (const char* variable : {"HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"}) {
    if (const fs::path folder = PathIn(variable); !folder.empty()) caches[variable] = folder;
  }
  return caches;
}

absl::StatusOr<language::Architecture> FindArchitecture(const ModelConfig& model) {
  const std::string& name = model.name_or_path();
  const std::string revision(model.revision().empty() ? "main" : model.revision());
  std::error_code ignored;
  if (fs::is_directory(name, ignored) || !IsHubName(name)) return language::ReadArchitecture(name);
  if (!IsHubName(revision)) return absl::NotFoundError("model.revision is not a plain name");
  if (const fs::path cached = CachedFolder(name, revision);
      fs::exists(cached / "config.json", ignored)) {
    return language::ReadArchitecture(cached);
  }
  const std::string absent = absl::StrCat("the config.json of ", name, " is not in the cache");
  if (IsOffline()) return absl::NotFoundError(absent + ", and HF_HUB_OFFLINE is set");

  std::string folder = fs::temp_directory_path(ignored) / "troupe-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::ErrnoToStatus(errno, "cannot make " + folder);
  const absl::Cleanup remove = [&] { fs::remove_all(folder, ignored); };
  const std::string url = absl::StrCat(
      absl::StripSuffix(VariableOr("HF_ENDPOINT", "https://huggingface.co"), "/"), "/", name,
      "/resolve/", absl::StrReplaceAll(revision, {{"/", "%2F"}}), "/config.json");
  TROUPE_RETURN_IF_ERROR(
      Annotate(Download(url, folder + "/config.json"), absent + ", and the hub did not supply it"));
  absl::StatusOr<language::Architecture> found = language::ReadArchitecture(folder);
  if (found.ok()) return found;
  return absl::InvalidArgumentError(
      absl::StrReplaceAll(found.status().message(), {{folder, name}}));
}

}  // namespace troupe

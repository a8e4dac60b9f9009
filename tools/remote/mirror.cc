#include "tools/remote/mirror.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "runtime/base/status.h"
#include "runtime/process/event_loop.h"
#include "runtime/store/checkpoint_arrays.h"
#include "runtime/store/run_files.h"
#include "runtime/store/scores.h"
#include "tools/remote/ledger.h"

namespace troupe::remote {
namespace {

using File = Store::File;
using Files = std::map<std::string, File, std::less<>>;

constexpr int64_t kPieceBytes = 8 << 20;
// A file goes on from its copy if they agree on this much at the copy's end.
constexpr int64_t kOverlapBytes = 4 << 10;
// Where a growing file has to be written whole each time, it gets about this much of the link.
constexpr int64_t kRewrittenBytesPerSecond = 128 << 10;
constexpr int kLastTries = 4;

// The source has moved on since it was surveyed. The next pass will see how.
absl::Status Changed(const Store& store, std::string_view path) {
  return absl::AbortedError(store.Describe(path) + " changed while it was being copied");
}

absl::Status AsChanged(const absl::Status& read, const Store& store, std::string_view path) {
  return absl::IsNotFound(read) || absl::IsDataLoss(read) ? Changed(store, path) : read;
}

absl::StatusOr<Files> SurveyOf(const Store& store, std::string_view folder) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<File> found, store.Survey(folder));
  Files files;
  for (const File& file : found) files[file.path] = file;
  return files;
}

std::string_view FolderOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "" : path.substr(0, slash);
}

bool Lists(const Manifest& manifest, const wire::Shard& shard) {
  return std::ranges::any_of(ShardsOf(manifest), [&](const wire::Shard* own) {
    return own->file() == shard.file() && own->bytes() == shard.bytes() &&
           own->crc32c() == shard.crc32c();
  });
}

bool Names(const Manifest& manifest, std::string_view file) {
  return std::ranges::any_of(ShardsOf(manifest),
                             [&](const wire::Shard* own) { return own->file() == file; });
}

}  // namespace

absl::Status Pour(const Store& from, std::string_view path, int64_t begin, int64_t end,
                  Store::Put put) {
  std::string piece;
  for (int64_t offset = begin; offset < end; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, end - offset));
    TROUPE_RETURN_IF_ERROR(AsChanged(from.ReadInto(path, offset, piece), from, path));
    TROUPE_RETURN_IF_ERROR(put(piece));
  }
  return absl::OkStatus();
}

class Mirror::State {
 public:
  State(const Store& from, Store& to, Options options)
      : from_(from),
        to_(to),
        options_(std::move(options)),
        ledger_(options_.ledger_store, options_.ledger_path) {}

  absl::Status Update(bool last) {
    absl::Status status = Pass(last);
    for (int tries = 1; status.ok() && is_last_ && !unsettled_.ok() && tries < kLastTries; ++tries)
      status = Pass(last);
    if (!status.ok()) knows_copy_ = false;
    status.Update(ledger_.Save());
    if (last) {
      status.Update(unsettled_);
      status.Update(damage_);
    }
    return status;
  }

 private:
  bool Copies(std::string_view path) const { return IsBelow(path, "") && options_.copies(path); }
  bool Prunes(std::string_view path) const {
    return options_.prunes && IsBelow(path, "") && options_.prunes(path);
  }

  // -1 if there is none.
  int64_t SizeOfCopy(std::string_view path) const {
    const auto found = copy_.find(path);
    return found == copy_.end() ? -1 : found->second.size;
  }
  bool IsCurrent(const File& file) const { return ledger_.Matches(file, SizeOfCopy(file.path)); }
  void Note(const std::string& path, int64_t size) { copy_[path] = {path, size, ""}; }

  void Forget(const std::string& path) {
    ledger_.Forget(path);
    copy_.erase(path);
  }

  absl::Status Remove(const std::string& path) {
    TROUPE_RETURN_IF_ERROR(to_.Remove(path));
    Forget(path);
    return absl::OkStatus();
  }

  // A file that has changed holds up nothing but the summary.
  absl::Status Tolerate(absl::Status status) {
    if (!absl::IsAborted(status)) return status;
    unsettled_ = std::move(status);
    return absl::OkStatus();
  }

  absl::Status Pass(bool last) {
    unsettled_ = damage_ = absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(source_, SurveyOf(from_, ""));
    std::optional<File> summary;
    if (const auto found = source_.find(run_files::kSummary);
        found != source_.end() && Copies(found->first)) {
      summary = found->second;
    }
    is_last_ = last || (summary && !IsCurrent(*summary));
    // A survey takes time, so the one that finds the summary may have missed what came just before.
    if (summary && !IsCurrent(*summary)) {
      TROUPE_ASSIGN_OR_RETURN(source_, SurveyOf(from_, ""));
    }
    if (!knows_copy_ || last) {
      TROUPE_ASSIGN_OR_RETURN(copy_, SurveyOf(to_, ""));
      knows_copy_ = true;
    }
    TROUPE_RETURN_IF_ERROR(PruneFiles());
    for (const auto& [path, file] : source_) {
      if (path != run_files::kSummary && !IterationOf(path) && Copies(path) && !MayWait(file))
        TROUPE_RETURN_IF_ERROR(Tolerate(CopyFile(file)));
    }
    TROUPE_RETURN_IF_ERROR(ResurveyCheckpoints());
    TROUPE_RETURN_IF_ERROR(UpdateCheckpoints());
    return summary && unsettled_.ok() ? Tolerate(CopyFile(*summary)) : absl::OkStatus();
  }

  absl::Status PruneFiles() {
    std::vector<std::string> gone;
    for (const auto& [path, file] : copy_) {
      if (!source_.contains(path) && !IterationOf(path) && Prunes(path)) gone.push_back(path);
    }
    for (const std::string& path : gone) TROUPE_RETURN_IF_ERROR(Remove(path));
    return absl::OkStatus();
  }

  bool MayWait(const File& file) const {
    const auto found = rewritten_at_.find(file.path);
    return !is_last_ && !can_append_ && found != rewritten_at_.end() &&
           SteadyNow() - found->second < absl::Seconds(file.size / kRewrittenBytesPerSecond);
  }

  absl::Status CopyFile(const File& file) {
    if (IsCurrent(file)) return absl::OkStatus();
    return IsAppended(file.path) ? CopyAppended(file, file.size) : CopyWhole(file);
  }

  absl::Status CopyWhole(const File& file) {
    const auto durability = file.path == run_files::kStatus ? Store::Durability::kSurvivesKill
                                                            : Store::Durability::kSurvivesPowerLoss;
    int64_t size = file.size;
    const auto source = [&](Store::Put put) -> absl::Status {
      if (file.size > kPieceBytes) {
        TROUPE_RETURN_IF_ERROR(Pour(from_, file.path, 0, file.size, put));
        return CheckUnchanged(FolderOf(file.path), {file.path});
      }
      // One read gives one version, whichever that is by now.
      const absl::StatusOr<std::string> bytes = from_.Read(file.path);
      if (!bytes.ok()) return AsChanged(bytes.status(), from_, file.path);
      size = std::ssize(*bytes);
      return put(*bytes);
    };
    TROUPE_RETURN_IF_ERROR(to_.WriteFrom(file.path, source, durability));
    Note(file.path, size);
    // The surveyed size, so that a copy of a later version never passes for the surveyed one.
    ledger_.Record(file, file.size);
    return absl::OkStatus();
  }

  absl::Status CheckUnchanged(std::string_view folder, const std::vector<std::string>& paths) {
    TROUPE_ASSIGN_OR_RETURN(const Files now, SurveyOf(from_, folder));
    const auto version = [](const Files& files, const std::string& path) {
      const auto found = files.find(path);
      return found == files.end() ? std::nullopt : std::optional(found->second.version);
    };
    for (const std::string& path : paths) {
      if (version(now, path) != version(source_, path)) return Changed(from_, path);
    }
    return absl::OkStatus();
  }

  // Whether the rest of the file can be added to its copy.
  absl::StatusOr<bool> GoesOn(const std::string& path, int64_t size) {
    const int64_t had = SizeOfCopy(path);
    if (had <= 0 || had > size) return false;
    if (can_append_) {
      const absl::Status probe = to_.Append(path, "");
      can_append_ = !absl::IsUnimplemented(probe);
      if (can_append_) TROUPE_RETURN_IF_ERROR(probe);
    }
    if (!can_append_) return false;
    const int64_t offset = std::max<int64_t>(had - kOverlapBytes, 0);
    std::string theirs(had - offset, '\0');
    TROUPE_RETURN_IF_ERROR(AsChanged(from_.ReadInto(path, offset, theirs), from_, path));
    TROUPE_ASSIGN_OR_RETURN(const std::string ours, to_.Read(path, offset));
    return ours == theirs;
  }

  absl::Status CopyAppended(const File& file, int64_t size) {
    const std::string& path = file.path;
    TROUPE_ASSIGN_OR_RETURN(const bool goes_on, GoesOn(path, size));
    if (goes_on) {
      TROUPE_RETURN_IF_ERROR(Pour(from_, path, SizeOfCopy(path), size, [&](std::string_view bytes) {
        TROUPE_RETURN_IF_ERROR(to_.Append(path, bytes));
        Note(path, SizeOfCopy(path) + std::ssize(bytes));
        return absl::OkStatus();
      }));
    } else {
      TROUPE_RETURN_IF_ERROR(to_.WriteFrom(
          path, [&](Store::Put put) { return Pour(from_, path, 0, size, put); },
          Store::Durability::kSurvivesKill));
      Note(path, size);
      rewritten_at_[path] = SteadyNow();
    }
    ledger_.Record(file, size);
    return absl::OkStatus();
  }

  // A job that resumes from the copy needs the lines up to its checkpoint. They may be newer than
  // the survey, or have been left to wait.
  absl::Status CatchUpMetrics() {
    const std::string path(run_files::kMetrics);
    if (!Copies(path)) return absl::OkStatus();
    const absl::StatusOr<int64_t> size = from_.Size(path);
    if (!size.ok()) return absl::IsNotFound(size.status()) ? absl::OkStatus() : size.status();
    const File file = source_.contains(path) ? source_.at(path) : File{path, 0, ""};
    return IsCurrent(file) && *size == SizeOfCopy(path) ? absl::OkStatus()
                                                        : CopyAppended(file, *size);
  }

  // While the other files were copied, a job that saves often may have pruned all that was listed.
  absl::Status ResurveyCheckpoints() {
    const auto is_due = [this](const auto& entry) {
      const auto& [path, file] = entry;
      const std::optional<int64_t> iteration = IterationOf(path);
      return iteration && path == ManifestOf(*iteration) && Copies(path) && !IsCurrent(file);
    };
    if (std::ranges::none_of(source_, is_due)) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(Files fresh, SurveyOf(from_, run_files::kCheckpoints));
    std::erase_if(source_, [](const auto& entry) { return IterationOf(entry.first).has_value(); });
    source_.merge(fresh);
    return absl::OkStatus();
  }

  absl::Status UpdateCheckpoints() {
    std::set<int64_t> listed;
    for (const auto& [path, file] : source_) {
      const std::optional<int64_t> iteration = IterationOf(path);
      if (iteration && path == ManifestOf(*iteration) && Copies(path)) listed.insert(*iteration);
    }
    std::optional<int64_t> newest;  // That both have.
    bool caught_up = false;
    for (const int64_t iteration : listed | std::views::reverse) {
      absl::Status status;
      if (!IsCurrent(source_.at(ManifestOf(iteration)))) {
        if (!caught_up) status = CatchUpMetrics();
        caught_up = status.ok();
        if (status.ok()) status = CopyCheckpoint(iteration);
      }
      if (absl::IsDataLoss(status)) {
        if (iteration == *listed.rbegin()) damage_ = status;
        continue;
      }
      TROUPE_RETURN_IF_ERROR(Tolerate(status));
      if (!status.ok()) continue;
      if (!newest) newest = iteration;
      const auto score = source_.find(JoinPath(CheckpointFolder(iteration), kScoreName));
      if (score != source_.end()) TROUPE_RETURN_IF_ERROR(Tolerate(CopyFile(score->second)));
    }
    return listed.empty() ? absl::OkStatus()
                          : PruneCheckpoints(newest.value_or(-1), *listed.rbegin());
  }

  // DataLoss if the source's is damaged.
  absl::Status CopyCheckpoint(int64_t iteration) {
    const std::string folder = CheckpointFolder(iteration);
    const File& file = source_.at(ManifestOf(iteration));
    if (file.size > kPieceBytes) return Damaged(from_, file.path, "it is too large");
    const absl::StatusOr<std::string> text = from_.Read(file.path);
    if (!text.ok()) return AsChanged(text.status(), from_, file.path);
    const absl::StatusOr<Manifest> manifest = ParseManifest(*text);
    if (!manifest.ok()) return Damaged(from_, file.path, manifest.status().message());

    std::string old_text;
    if (SizeOfCopy(file.path) >= 0 && SizeOfCopy(file.path) <= kPieceBytes) {
      TROUPE_ASSIGN_OR_RETURN(old_text, to_.Read(file.path));
    }
    const absl::StatusOr<Manifest> old = ParseManifest(old_text);
    std::vector<std::string> wanted;
    bool overwrites = false;
    for (const wire::Shard* shard : ShardsOf(*manifest)) {
      const std::string path = JoinPath(folder, shard->file());
      if (old.ok() && Lists(*old, *shard) && SizeOfCopy(path) == shard->bytes()) continue;
      if (!IsBelow(path, folder) || !source_.contains(path) ||
          source_.at(path).size != shard->bytes()) {
        TROUPE_RETURN_IF_ERROR(CheckUnchanged(folder, {file.path, path}));
        return Damaged(from_, path, "it is missing, or not the size that was written");
      }
      wanted.push_back(path);
      overwrites |= old.ok() && Names(*old, shard->file());
    }

    // Otherwise the old checkpoint stays whole until the new manifest takes its place.
    if (overwrites) TROUPE_RETURN_IF_ERROR(Remove(file.path));
    TROUPE_RETURN_IF_ERROR(CopyShards(folder, wanted));
    if (overwrites || old_text != *text) {
      TROUPE_RETURN_IF_ERROR(to_.Write(file.path, *text, Store::Durability::kSurvivesPowerLoss));
    }
    Note(file.path, std::ssize(*text));
    ledger_.Record(file, 0);  // Ours, but not current until it has been swept.
    for (const std::string& path : CopiesIn(folder)) {
      const std::string name = path.substr(folder.size() + 1);
      // With the drafts that a killed copy has left.
      if (name.starts_with(kShardPrefix) && !Names(*manifest, name) && Prunes(file.path))
        TROUPE_RETURN_IF_ERROR(Remove(path));
    }
    ledger_.Record(file, std::ssize(*text));
    return absl::OkStatus();
  }

  std::vector<std::string> CopiesIn(const std::string& folder) const {
    const std::string prefix = folder + "/";
    std::vector<std::string> paths;
    for (auto file = copy_.lower_bound(prefix);
         file != copy_.end() && file->first.starts_with(prefix); ++file) {
      paths.push_back(file->first);
    }
    return paths;
  }

  absl::Status CopyShards(const std::string& folder, std::vector<std::string> paths) {
    if (paths.empty()) return absl::OkStatus();
    for (const std::string& path : paths) {
      const int64_t size = source_.at(path).size;
      TROUPE_RETURN_IF_ERROR(to_.WriteFrom(
          path, [&](Store::Put put) { return Pour(from_, path, 0, size, put); },
          Store::Durability::kSurvivesPowerLoss));
      Note(path, size);
    }
    paths.push_back(JoinPath(folder, kManifestName));
    return CheckUnchanged(folder, paths);
  }

  // `newest` is the latest that both have. The parts of one that was pruned before it had been
  // copied need no such successor: on a slow link, none may come.
  absl::Status PruneCheckpoints(int64_t newest, int64_t offered) {
    std::set<int64_t> gone;
    for (const auto& [path, file] : copy_) {
      const std::optional<int64_t> iteration = IterationOf(path);
      if (!iteration) continue;
      const std::string manifest = ManifestOf(*iteration);
      if (*iteration >= (copy_.contains(manifest) ? newest : offered)) continue;
      // One that the source never had is not the source's to take back.
      const bool foreign = copy_.contains(manifest) && !ledger_.Lists(manifest);
      if (!foreign && !source_.contains(manifest) && Prunes(manifest)) gone.insert(*iteration);
    }
    for (const int64_t iteration : gone) {
      TROUPE_RETURN_IF_ERROR(Remove(ManifestOf(iteration)));
      TROUPE_RETURN_IF_ERROR(to_.Remove(CheckpointFolder(iteration)));
      for (const std::string& path : CopiesIn(CheckpointFolder(iteration))) Forget(path);
    }
    return absl::OkStatus();
  }

  const Store& from_;
  Store& to_;
  const Options options_;
  Ledger ledger_;
  Files copy_;  // Nobody else writes these, so they are surveyed only when in doubt.
  bool knows_copy_ = false;
  bool can_append_ = true;
  std::map<std::string, absl::Time> rewritten_at_;

  // Of the pass under way.
  Files source_;
  bool is_last_ = false;
  absl::Status unsettled_;
  absl::Status damage_;
};

Mirror::Mirror(const Store& from, Store& to, Options options)
    : state_(std::make_unique<State>(from, to, std::move(options))) {}

Mirror::~Mirror() = default;

absl::Status Mirror::Update(bool last) { return state_->Update(last); }

}  // namespace troupe::remote

#include "tools/job/code_copy.h"

#include "runtime/base/status.h"
#include "runtime/config/text.h"
#include "runtime/store/run_files.h"
#include "tools/job/code_files.h"
#include "tools/job/paths.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCodeBytes = uintmax_t{1} << 30;

absl::Status CopyTree(const fs::path& root, const fs::path& run, const fs::path& draft) {
  const std::vector<fs::path> files = ListCode(root, run.parent_path());
  uintmax_t bytes = 0;
  for (const fs::path& file : files)
    bytes += fs::is_symlink(root / file) ? 0 : fs::file_size(root / file);
  if (bytes > kMaxCodeBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("--copycode: ", root.string(), " holds ", bytes >> 20,
                     " MiB, and the limit is 1 GiB; move data out of it, or have git ignore it"));
  }
  fs::remove_all(draft);
  fs::create_directory(draft);
  // The original may have been private only through a folder above it.
  fs::permissions(draft, fs::perms::owner_all);
  for (const fs::path& file : files) {
    fs::create_directories((draft / file).parent_path());
    fs::copy(root / file, draft / file,
             fs::copy_options::copy_symlinks | fs::copy_options::skip_existing);
  }
  return absl::OkStatus();
}

bool IsCopy(const fs::path& folder) {
  std::error_code ignored;
  return folder.filename() == run_files::kCode &&
         fs::exists(folder.parent_path() / run_files::kSupervisorLock, ignored);
}

std::optional<fs::path> CopyHolding(fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (IsCopy(path)) return path;
  }
  return std::nullopt;
}

// Sees that the draft has a file that came from `root`, or from an earlier copy of it, and returns
// its path within the draft. A file from elsewhere gets none.
std::optional<fs::path> AddFile(const fs::path& file, const fs::path& root, const fs::path& draft) {
  const fs::path base = CopyHolding(file).value_or(root);
  if (!IsWithin(file, base)) return std::nullopt;
  fs::path relative = file.lexically_relative(base);
  // Git may ignore it, or it may be a link that leads out of the tree.
  if (!fs::exists(draft / relative)) {
    fs::remove(draft / relative);
    fs::create_directories((draft / relative).parent_path());
    fs::copy_file(fs::exists(root / relative) ? root / relative : file, draft / relative);
  }
  return relative;
}

fs::path AddScript(const fs::path& script, const fs::path& root, const fs::path& draft) {
  if (std::optional<fs::path> relative = AddFile(script, root, draft)) return *std::move(relative);
  fs::path relative = ".launcher" / script.filename();
  fs::create_directories((draft / relative).parent_path());
  fs::copy_file(script, draft / relative, fs::copy_options::overwrite_existing);
  return relative;
}

}  // namespace

std::optional<fs::path> CopyInUse(const std::optional<Launcher>& launcher, const Config& config) {
  if (launcher && IsCopy(launcher->repo_root)) return launcher->repo_root;
  for (const std::string& function : config.reward().functions()) {
    if (std::optional<fs::path> copy = CopyHolding(FileOf(function))) return copy;
  }
  return std::nullopt;
}

void FollowCopy(const fs::path& run, Launcher& launcher) {
  const fs::path old = launcher.repo_root;
  const fs::path copy = run / run_files::kCode;
  std::error_code ignored;
  if (old.filename() != run_files::kCode || fs::exists(old, ignored) || !fs::exists(copy, ignored))
    return;
  if (IsWithin(launcher.script, old))
    launcher.script = copy / fs::path(launcher.script).lexically_relative(old);
  launcher.folder = launcher.repo_root = copy;
}

absl::Status CopyCode(const fs::path& repo_root, const fs::path& run,
                      std::optional<Launcher>& launcher, Config& config) {
  const fs::path copy = run / run_files::kCode;
  // An earlier copy, which may hold the script, stays until this one is whole.
  const fs::path draft = run / ".code";
  try {
    TROUPE_RETURN_IF_ERROR(CopyTree(repo_root, run, draft));
    if (launcher) {
      if (!launcher->script.empty())
        launcher->script = copy / AddScript(launcher->script, repo_root, draft);
      launcher->folder = launcher->repo_root = copy;
    }
    for (std::string& function : *config.mutable_reward()->mutable_functions()) {
      const std::string file = FileOf(function);
      if (const std::optional<fs::path> relative = AddFile(file, repo_root, draft))
        function.replace(0, file.size(), (copy / *relative).string());
    }
    fs::remove_all(copy);
    fs::rename(draft, copy);
    return absl::OkStatus();
  } catch (const fs::filesystem_error& error) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--copycode: cannot copy ", error.path1().string(), ": ", error.code().message()));
  }
}

}  // namespace troupe

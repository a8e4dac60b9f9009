#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/job/job.h"
#include "tools/slurm/options.h"

// Steps in a container, through Pyxis.
namespace troupe::slurm {

// `options` with the container and each mount in the one form that holds in any folder.
absl::StatusOr<Options> ResolveContainer(Options options);

// The image's file and the mounts' sources, of resolved `options`, that this host does not have.
std::vector<std::string> MissingPaths(const Options& options);

// The flags that put a step in the container of resolved `options`, if they name one, with the
// job's folders mounted where they are on the host. A path that Pyxis would misread is refused.
absl::StatusOr<std::vector<std::string>> ContainerFlags(const Options& options,
                                                        const std::filesystem::path& run,
                                                        const Job& job);

// Makes Hugging Face's caches, which must exist to be mounted, and names them in this process's
// environment, since a container has another home.
void ShareHubCache();

// The words that run `troupe` in a step: the image's own, or else this installation's.
std::vector<std::string> TroupeCommand(const Options& options);

}  // namespace troupe::slurm

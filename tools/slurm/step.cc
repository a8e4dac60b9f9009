#include "tools/slurm/step.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/base/variable.h"
#include "runtime/process/child.h"
#include "runtime/rpc/address.h"
#include "tools/job/run_folder.h"

namespace troupe::slurm {
namespace {

constexpr char kVisible[] = "CUDA_VISIBLE_DEVICES";

// Slurm's own names for them, which under cgroups are not the node's numbers.
std::vector<std::string> GrantedGpus() {
  // With none granted, the variable may still hold what it did on the login node.
  const bool any = !Variable("SLURM_STEP_GPUS").empty() || !Variable("SLURM_GPUS_ON_NODE").empty();
  if (!any || Variable(kVisible) == "NoDevFiles") return {};
  return absl::StrSplit(Variable(kVisible), ',', absl::SkipEmpty());
}

// Debian gives a host's own name the address 127.0.1.1, which no other host can reach.
bool IsNameOfLoopback(const std::string& host) {
  if (host.empty() || absl::ascii_isdigit(host[0]) || IsLoopback(host)) return false;
  addrinfo hints{};
  hints.ai_family = AF_INET;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return false;
  const in_addr address = reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr;
  freeaddrinfo(found);
  return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

}  // namespace

std::vector<std::string> StepWords(const std::string& run, std::span<const int> gpus,
                                   std::span<const std::string> role) {
  std::vector<std::string> words = {std::string(kStepVerb), run,
                                    "gpus=" + absl::StrJoin(gpus, ",")};
  words.insert(words.end(), role.begin(), role.end());
  return words;
}

absl::Status BeStep(std::vector<std::string> words) {
  if (words.size() < 2 || !words[1].starts_with("gpus=")) {
    return absl::InvalidArgumentError("this verb is for dispatch_job's own use; see --help");
  }
  // It is meant for the supervisor, but without "B:" Slurm sends it to every step.
  std::signal(SIGUSR1, SIG_IGN);
  if (!IsRun(words[0])) {
    return absl::NotFoundError(absl::StrCat("this node cannot see ", words[0],
                                            "; put --output-root-path on a shared file system"));
  }
  const std::vector<std::string> granted = GrantedGpus();
  std::vector<std::string> shown;
  for (const std::string_view text :
       absl::StrSplit(std::string_view(words[1]).substr(5), ',', absl::SkipEmpty())) {
    size_t position = 0;
    if (!absl::SimpleAtoi(text, &position) || position >= granted.size()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "this step needs GPU ", text, " of the job's, but Slurm gave it ", granted.size()));
    }
    shown.push_back(granted[position]);
  }
  setenv(kVisible, absl::StrJoin(shown, ",").c_str(), /*overwrite=*/1);
  std::cerr << absl::StrCat("Step ", Variable("SLURM_JOB_ID"), ".", Variable("SLURM_STEP_ID"),
                            " has arrived: node=", NodeName(), " pid=", getpid(),
                            " granted_gpus=", granted.size(),
                            " own_gpus=", shown.empty() ? "" : shown[0], "\n");
  if (words.size() == 2) return absl::OkStatus();

  if (words.size() > 4 && words.end()[-2] == "--listen" && IsNameOfLoopback(words.back())) {
    words.back() = "0.0.0.0";
  }
  words[1] = SiblingProgram("troupe");
  std::vector<char*> argv;
  for (std::string& word : std::span(words).subspan(1)) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(argv[0], argv.data());
  return absl::ErrnoToStatus(errno, "cannot run " + words[1]);
}

std::optional<Arrival> FindArrival(std::string_view output) {
  const size_t start = output.find(" has arrived: ");
  const size_t end = output.find('\n', start);
  if (end == std::string_view::npos) return std::nullopt;
  Arrival arrival;
  for (const std::string_view word : absl::StrSplit(output.substr(start, end - start), ' ')) {
    const std::pair<std::string_view, std::string_view> field = absl::StrSplit(word, '=');
    if (field.first == "pid" && !absl::SimpleAtoi(field.second, &arrival.pid)) return std::nullopt;
    if (field.first == "granted_gpus" && !absl::SimpleAtoi(field.second, &arrival.gpus))
      return std::nullopt;
  }
  return arrival;
}

}  // namespace troupe::slurm

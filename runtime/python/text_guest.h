#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "runtime/base/pulse.h"
#include "runtime/python/launcher.h"

namespace troupe {

enum class Split : uint8_t { kTrain, kValidation };

struct ModelFiles {
  std::string folder;
  std::string revision;  // The hub's commit; empty for a folder of the user's.
};

struct TextFacts {
  ModelFiles model;
  std::vector<int32_t> stop_tokens;
  int64_t train_prompts = 0;  // After the held-out and the skipped ones have gone.
  int64_t validation_prompts = 0;
  std::string fingerprint;
  std::string data_revision;         // The commit of training prompts that came from the hub.
  std::vector<std::string> notices;  // Such as how many prompts were skipped.
};

struct Attempt {
  int64_t prompt;  // Its index in the split.
  std::span<const int32_t> tokens;
  bool stopped;    // Its last token is a stop token.
  bool keep_text;  // Asks for the texts in the Grade.
};

struct Grade {
  std::optional<double> reward;  // Finite; or nothing, if a function that has weight failed.
  std::string error;             // Of the first function that failed, weighted or not.
  // "reward/NAME", unweighted, for each function that did not fail; and whatever else they report,
  // as "reward/NAME/KEY".
  std::map<std::string, double> metrics;
  std::string prompt;
  std::string completion;
  std::string answer;
};

// The Python process that holds a language-model job's tokeniser, prompts and rewards. Use it from
// one thread. Bad data, a bad launcher or a missing package is InvalidArgument. A process that dies
// or falls silent is started again, and a download that the network fails is tried again. A call
// that meets either twice is Unavailable.
class TextGuest {
 public:
  struct Options {
    Config config;
    std::optional<Launcher> launcher = {};
    Pulse* pulse = nullptr;  // Optional. It beats while a call is within its deadline.
    const std::atomic<bool>* cancelled = nullptr;  // Optional. Ends a call with Cancelled.
  };

  // The process starts with the first call.
  static std::unique_ptr<TextGuest> Create(Options options);
  virtual ~TextGuest() = default;

  // Downloads what is not cached, and loads no data. A local folder needs no Python.
  virtual absl::StatusOr<ModelFiles> FindModel(bool with_weights) = 0;
  // Runs the launcher, and loads and checks every row and reward. It fetches no weights.
  virtual absl::StatusOr<TextFacts> Inspect() = 0;

  virtual absl::StatusOr<std::vector<std::vector<int32_t>>> Prompts(
      Split split, std::span<const int64_t> indices) = 0;
  // The attempts at one prompt are next to each other.
  virtual absl::StatusOr<std::vector<Grade>> Score(Split split,
                                                   std::span<const Attempt> attempts) = 0;
};

}  // namespace troupe

#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "rollout/envs/environments.h"
#include "runtime/store/descriptor.h"

namespace troupe::evaluate {

// Hands frames to FFmpeg, which picks the format by the file's extension. Call Add for each frame,
// and then Finish. A file that is not finished is removed.
class Encoder {
 public:
  // `usual_rate`, in frames a second, is for frames that have none of their own.
  Encoder(std::filesystem::path file, double usual_rate);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder();

  absl::Status Add(const Frame& frame);
  absl::Status Finish();

 private:
  absl::Status Start(const Frame& first);
  absl::Status AwaitEnd();

  const std::filesystem::path file_;
  const std::filesystem::path draft_;
  const double usual_rate_;
  std::optional<pid_t> ffmpeg_;
  Descriptor feed_;
  int64_t width_ = 0;
  int64_t height_ = 0;
};

}  // namespace troupe::evaluate

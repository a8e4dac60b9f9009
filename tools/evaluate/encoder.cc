#include "tools/evaluate/encoder.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/base/variable.h"
#include "runtime/process/child.h"
#include "runtime/process/event_loop.h"

namespace troupe::evaluate {
namespace {

namespace fs = std::filesystem;

// Long enough for ./run to fetch FFmpeg, the first time.
constexpr absl::Duration kPatience = absl::Minutes(30);

std::string Program() { return VariableOr("TROUPE_FFMPEG", "ffmpeg"); }

}  // namespace

Encoder::Encoder(fs::path file, double usual_rate)
    : file_(std::move(file)),
      draft_(file_.parent_path() / absl::StrCat(".draft-", getpid(), file_.extension().string())),
      usual_rate_(usual_rate) {}

Encoder::~Encoder() {
  if (ffmpeg_) KillAndReap(*ffmpeg_);
  std::error_code ignored;
  fs::remove(draft_, ignored);
}

absl::Status Encoder::Start(const Frame& first) {
  width_ = first.width;
  height_ = first.height;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start FFmpeg");
  }
  feed_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  const timeval patience = absl::ToTimeval(kPatience);
  setsockopt(feed_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));

  const double rate = first.frames_per_second > 0 ? first.frames_per_second : usual_rate_;
  std::vector<std::string> argv = {Program(), "-nostdin", "-y", "-loglevel", "error"};
  argv.insert(argv.end(), {"-f", "rawvideo", "-pixel_format", "rgb24"});
  argv.insert(argv.end(), {"-video_size", absl::StrCat(width_, "x", height_)});
  argv.insert(argv.end(), {"-framerate", absl::StrCat(rate)});
  argv.insert(argv.end(), {"-i", absl::StrCat("pipe:", theirs.get())});
  // Browsers and most players take only this layout of colours, which needs even sides.
  if (absl::AsciiStrToLower(file_.extension().string()) != ".gif") {
    argv.insert(argv.end(), {"-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"});
  }
  argv.push_back("file:" + draft_.string());
  const absl::StatusOr<pid_t> pid = SpawnSharing({.argv = argv}, {theirs.get()});
  if (!pid.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("--video needs FFmpeg, but ",
                                                   pid.status().message(),
                                                   "; install it, or name it in TROUPE_FFMPEG"));
  }
  ffmpeg_ = *pid;
  return absl::OkStatus();
}

absl::Status Encoder::Add(const Frame& frame) {
  if (!ffmpeg_) TROUPE_RETURN_IF_ERROR(Start(frame));
  if (frame.width != width_ || frame.height != height_) {
    return absl::FailedPreconditionError(
        absl::StrCat("the environment's picture changed from ", width_, "x", height_, " to ",
                     frame.width, "x", frame.height, "; have it keep one size"));
  }
  for (std::span left(frame.rgb); !left.empty();) {
    const ssize_t sent = send(feed_.get(), left.data(), left.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) {
      absl::Status status = absl::ErrnoToStatus(errno, "FFmpeg takes no more frames");
      if (errno != EAGAIN) TROUPE_RETURN_IF_ERROR(AwaitEnd());
      return status;
    }
    left = left.subspan(sent);
  }
  return absl::OkStatus();
}

absl::Status Encoder::AwaitEnd() {
  feed_ = Descriptor();
  for (const absl::Time deadline = SteadyNow() + kPatience; SteadyNow() < deadline;) {
    if (const std::optional<Death> death = ReapChild(*ffmpeg_)) {
      ffmpeg_.reset();
      if (death->clean) return absl::OkStatus();
      return absl::AbortedError(absl::StrCat("cannot write ", file_.string(), ": FFmpeg ",
                                             death->how, "; its own message is above"));
    }
    absl::SleepFor(absl::Milliseconds(10));
  }
  return absl::DeadlineExceededError("FFmpeg did not end within " +
                                     absl::FormatDuration(kPatience));
}

absl::Status Encoder::Finish() {
  TROUPE_RETURN_IF_ERROR(AwaitEnd());
  std::error_code error;
  fs::rename(draft_, file_, error);
  return absl::ErrnoToStatus(error.value(), "cannot write " + file_.string());
}

}  // namespace troupe::evaluate

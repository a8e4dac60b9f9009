#include "runtime/collective/nccl.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/stopwatch.h"
#include "runtime/device/buffer.h"
#include "runtime/process/exit.h"

namespace troupe {
namespace {

using nccl::DataType;
using nccl::Result;

constexpr int64_t kStagingBytes = 1 << 21;

bool IsError(Result result) { return result != Result::kSuccess && result != Result::kInProgress; }

std::string Explain(nccl::Api& api, Result result) {
  const std::string_view detail = api.GetLastError(nullptr);
  return absl::StrCat("NCCL: ", api.GetErrorString(result), detail.empty() ? "" : ": ", detail);
}

// Spins through a short wait, naps through a minibatch, and sleeps through a slow rollout.
void Pause(absl::Duration waited) {
  if (waited < absl::Milliseconds(1)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(waited < absl::Seconds(1) ? 100 : 2000));
}

// Only the calling thread touches the communicator, since NCCL's abort may overlap no other call.
// Between calls no NCCL kernel is on the stream, so whoever else waits for it cannot hang on one.
class Nccl final : public Collective {
 public:
  Nccl(nccl::Api& api, Stream& stream, NcclOptions options)
      : api_(api), stream_(stream), options_(std::move(options)) {}
  ~Nccl() override { Release(); }

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }

  absl::Status Connect() override {
    return Call("connect", options_.connect_timeout, [&] {
      nccl::UniqueId id;
      if (options_.id.size() != sizeof(id)) return Fail("the group's id is malformed");
      std::memcpy(&id, options_.id.data(), sizeof(id));
      pinned_ = Buffer<std::byte>(&stream_, kStagingBytes, Stream::Memory::kPinned);
      device_ = Buffer<std::byte>(&stream_, kStagingBytes);
      const nccl::Config config{.blocking = 0};
      returned_ = api_.CommInitRankConfig(&comm_, size(), id, rank(), &config);
      return Await();
    });
  }

  absl::Status AllReduce(std::span<float> values) override {
    return Call("all-reduce", options_.operation_timeout,
                [&] { return Sum(values.data(), values.size(), DataType::kFloat32); });
  }

  // NCCL's own all-gather wants equal parts. So the parts are laid end to end, each rank gives
  // zeros for those of the others, and the bytes are summed, a window at a time.
  absl::Status AllGather(std::span<std::byte> buffer, std::span<const Range> parts) override {
    return Call("all-gather", options_.operation_timeout, [&] {
      int64_t total = 0;
      for (const Range part : parts) total += part.size();
      for (int64_t begin = 0; begin < total; begin += kStagingBytes) {
        const Range window{begin, std::min(total, begin + kStagingBytes)};
        TROUPE_RETURN_IF_ERROR(GatherWindow(buffer, parts, window));
      }
      return absl::OkStatus();
    });
  }

  absl::Status Barrier() override {
    return Call("barrier", absl::InfiniteDuration(), absl::OkStatus);
  }

  void Abort() override { aborted_ = true; }
  bool aborted() const override { return aborted_; }

 private:
  template <typename Body>
  absl::Status Call(std::string_view operation, absl::Duration timeout, Body body) {
    if (!failure_.ok()) return failure_;
    operation_ = operation;
    timeout_ = timeout;
    if (aborted_) return Fail("aborted");
    if (size() > 1 || options_.even_alone) {
      SetInCollective(true);
      absl::Status status = body();
      if (status.ok()) status = Confirm();
      SetInCollective(false);
      TROUPE_RETURN_IF_ERROR(status);
    }
    if (options_.pulse != nullptr) options_.pulse->Beat();
    return absl::OkStatus();
  }

  // An aborted kernel stops waiting but still signals its peers, which can then finish with wrong
  // data and no error. So a call counts only once every rank has said that its own part was clean.
  absl::Status Confirm() {
    uint64_t word = ++calls_;
    std::memcpy(pinned_.data(), &word, sizeof(word));
    TROUPE_RETURN_IF_ERROR(SumStaged(1, DataType::kUint64, sizeof(word)));
    std::memcpy(&word, pinned_.data(), sizeof(word));
    return word == calls_ * size() ? absl::OkStatus() : Fail("another rank gave up");
  }

  absl::Status GatherWindow(std::span<std::byte> buffer, std::span<const Range> parts,
                            Range window) {
    const auto for_each_piece = [&](auto visit) {
      int64_t start = 0;
      for (int owner = 0; owner < size(); start += parts[owner++].size()) {
        const Range piece = Intersect({start, start + parts[owner].size()}, window);
        if (piece.empty()) continue;
        visit(owner, &buffer[parts[owner].begin + piece.begin - start],
              pinned_.data() + (piece.begin - window.begin), piece.size());
      }
    };
    for_each_piece([&](int owner, const std::byte* place, std::byte* staged, int64_t bytes) {
      owner == rank() ? std::memcpy(staged, place, bytes) : std::memset(staged, 0, bytes);
    });
    TROUPE_RETURN_IF_ERROR(SumStaged(window.size(), DataType::kUint8, window.size()));
    for_each_piece([&](int owner, std::byte* place, const std::byte* staged, int64_t bytes) {
      if (owner != rank()) std::memcpy(place, staged, bytes);
    });
    return absl::OkStatus();
  }

  // Sums the start of `pinned_`. A copy of ordinary memory could wait, with no deadline.
  absl::Status SumStaged(size_t count, DataType type, size_t bytes) {
    stream_.Copy(device_.data(), pinned_.data(), bytes);
    TROUPE_RETURN_IF_ERROR(Sum(device_.data(), count, type));
    stream_.Copy(pinned_.data(), device_.data(), bytes);
    return Await();
  }

  absl::Status Sum(void* data, size_t count, DataType type) {
    if (count == 0) return absl::OkStatus();
    stream_.Delegate([=, this](void* handle) {
      // The stream may get to this only as Release drains it.
      if (comm_ == nullptr) return;
      returned_ = api_.AllReduce(data, data, count, type, nccl::RedOp::kSum, comm_, handle);
    });
    return Await();
  }

  absl::Status Await() {
    const Stopwatch stopwatch;
    while (!aborted_) {
      // While a call is in progress the stream may be idle only because its kernel is yet to come.
      Result state = State();
      if (state == Result::kSuccess) {
        const absl::StatusOr<bool> idle = stream_.Poll();
        if (!idle.ok()) return Fail(idle.status().message());
        state = *idle ? State() : Result::kInProgress;  // An error may be what ended the kernel.
      }
      if (state == Result::kSuccess) return absl::OkStatus();
      if (IsError(state)) return Fail(Explain(api_, state));
      const absl::Duration waited = absl::Seconds(stopwatch.Seconds());
      if (waited >= timeout_) {
        return Fail(absl::StrCat("no answer from ",
                                 size() == 2 ? absl::StrCat("rank ", 1 - rank()) : "the others",
                                 " in ", absl::FormatDuration(timeout_)));
      }
      Pause(waited);
    }
    return Fail("aborted");
  }

  Result State() {
    if (IsError(returned_)) return returned_;
    Result state = Result::kSuccess;
    const Result asked = api_.CommGetAsyncError(comm_, &state);
    return IsError(asked) ? asked : state;
  }

  absl::Status Fail(std::string_view cause) {
    failure_ = absl::UnavailableError(
        absl::StrCat(operation_, " failed on rank ", rank(), " of ", size(), ": ", cause));
    Release();
    return failure_;
  }

  // Takes NCCL off the GPU. Even a sound communicator is aborted: to destroy one waits for peers.
  void Release() {
    if (comm_ == nullptr) return;
    const auto give_up = [this](std::string_view why) {
      ExitProcess(absl::InternalError(
          absl::StrCat(failure_.ok() ? "leaving a group" : failure_.message(), "; then ", why,
                       ", so this process exits to free its GPU")));
    };
    std::promise<void> released;
    const std::jthread watchdog([&, done = released.get_future()] {
      const absl::Duration timeout = std::min(options_.abort_timeout, absl::Hours(24 * 365));
      if (done.wait_for(absl::ToChronoMilliseconds(timeout)) == std::future_status::ready) return;
      give_up("NCCL's abort hung for " + absl::FormatDuration(timeout));
    });
    const Result result = api_.CommAbort(std::exchange(comm_, nullptr));
    if (IsError(result)) give_up("the abort failed: " + Explain(api_, result));
    const absl::Status drained = stream_.Synchronize();
    if (!drained.ok()) give_up(absl::StrCat("the GPU stayed broken: ", drained.message()));
    released.set_value();
  }

  void SetInCollective(bool waiting) const {
    if (options_.pulse != nullptr) options_.pulse->in_collective = waiting;
  }

  nccl::Api& api_;
  Stream& stream_;
  const NcclOptions options_;
  Buffer<std::byte> pinned_;
  Buffer<std::byte> device_;
  nccl::Comm* comm_ = nullptr;
  Result returned_ = Result::kSuccess;  // By the last call that started something.
  uint64_t calls_ = 0;

  std::string_view operation_;
  absl::Duration timeout_;  // For each of the operation's waits.
  absl::Status failure_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

absl::StatusOr<std::string> NewNcclId(nccl::Api& api) {
  nccl::UniqueId id{};
  const Result result = api.GetUniqueId(&id);
  if (IsError(result)) {
    return absl::UnavailableError("making the group's id failed: " + Explain(api, result));
  }
  return std::string(id.internal, sizeof(id));
}

std::unique_ptr<Collective> NewNccl(nccl::Api& api, Stream& stream, NcclOptions options) {
  return std::make_unique<Nccl>(api, stream, std::move(options));
}

}  // namespace troupe

#include "rollout/envs/simulation.h"

#include <algorithm>

#include "rollout/envs/step_results.h"
#include "rollout/envs/task_kernels.h"
#include "runtime/base/status.h"
#include "runtime/data/fragment.h"

namespace troupe {

Simulation::Simulation(const EnvironmentKind& kind, const EnvConfig& config,
                       const EnvironmentKeys& keys, Stream* stream, bool renders)
    : kind_(kind), keys_(keys), state_(stream, keys.count * kind.spaces.state_bytes()) {
  block_ = Buffer<std::byte>(stream, LayOut(nullptr, io_));
  LayOut(block_.data(), io_);
  for (int slot = 0; slot < 2 && stream != nullptr; ++slot) {
    staged_[slot] = Buffer<std::byte>(stream, block_.size());
    pinned_[slot] = Buffer<std::byte>(stream, block_.size(), Stream::Memory::kPinned);
  }
  environments_ = kind.make({config, keys, io_, stream, renders});
}

int64_t Simulation::LayOut(std::byte* block, StepBuffers& io) const {
  constexpr int64_t kLine = 64;
  int64_t end = kLine;
  io.step = reinterpret_cast<int64_t*>(block);
  const auto place = [&]<typename T>(T*& array, int64_t width) {
    array = block == nullptr ? nullptr : reinterpret_cast<T*>(block + end);
    end += (CeilDiv(keys_.count * width * sizeof(T), kLine) + 1) * kLine;
  };
  const wire::Spaces& spaces = kind_.spaces;
  place(io.sampled_actions, ActionSize(spaces));
  place(io.log_probs, 1);
  place(io.actions, ActionSize(spaces));
  ForEachResult(kind_, io, place);
  return end;
}

void Simulation::SetStep(Device device, int64_t step) {
  device.Copy(io_.step, &step, sizeof(step));
}

void Simulation::Step(Device device) {
  environments_->Step(device);
  ForEach(device, 1, CountStep{io_.step, 1, io_.step});
}

absl::Status Simulation::Load(Device device, std::string_view state, int64_t step) {
  if (state.empty()) {
    SetStep(device, step);
    environments_->Reset(device);
    return environments_->status();
  }
  if (std::ssize(state) != state_.size())
    return absl::DataLossError("the environments' state has the wrong size");
  std::ranges::copy(std::as_bytes(std::span(state)), state_.host().begin());
  state_.Upload();
  environments_->Load(device, state_.device());
  return absl::OkStatus();
}

absl::StatusOr<std::string> Simulation::Save(Device device) {
  environments_->Save(device, state_.device());
  state_.StartDownload();
  TROUPE_RETURN_IF_ERROR(device.Synchronize());
  return std::string(reinterpret_cast<const char*>(state_.host().data()), state_.size());
}

void Simulation::StartFetch(Device device, int slot) {
  if (device.stream == nullptr) return;
  // A copy within the GPU is quick, and frees the buffers for the next step.
  device.Copy(staged_[slot].data(), block_.data(), block_.size());
  device.stream->StartDownload(slot, pinned_[slot].data(), staged_[slot].data(), block_.size());
}

absl::StatusOr<StepBuffers> Simulation::AwaitFetch(Device device, int slot) {
  TROUPE_RETURN_IF_ERROR(environments_->status());
  if (device.stream == nullptr) return io_;
  TROUPE_RETURN_IF_ERROR(device.stream->AwaitDownload(slot));
  StepBuffers fetched{};
  LayOut(pinned_[slot].data(), fetched);
  return fetched;
}

}  // namespace troupe

#include "rollout/envs/on_host.h"

#include "rollout/envs/step_results.h"
#include "runtime/data/fragment.h"
#include "runtime/device/buffer.h"

namespace troupe {
namespace {

class BesideGpu final : public Environments {
 public:
  BesideGpu(const EnvironmentKind& kind, const EnvironmentSetup& setup)
      : gpu_(setup.io),
        host_(setup.io),
        actions_(setup.keys.count * ActionSize(kind.spaces)),
        state_(setup.keys.count * kind.spaces.state_bytes()) {
    const auto mirror = [&]<typename T>(T*& array, int64_t width) {
      Result& result = results_.emplace_back(
          array, Buffer<std::byte>(nullptr, setup.keys.count * width * sizeof(T)));
      array = reinterpret_cast<T*>(result.host.data());
    };
    ForEachResult(kind, host_, mirror);
    host_.step = &step_;
    host_.actions = actions_.data();
    host_.sampled_actions = host_.log_probs = nullptr;
    inner_ = kind.make({setup.config, setup.keys, host_, nullptr, setup.renders});
  }

  void Reset(Device device) override {
    if (!Fetch(device)) return;
    inner_->Reset(Host(device));
    Send(device);
  }

  void Step(Device device) override {
    device.Copy(actions_.data(), gpu_.actions, actions_.size() * sizeof(float));
    if (!Fetch(device)) return;
    inner_->Step(Host(device));
    Send(device);
  }

  void Save(Device device, std::byte* state) override {
    inner_->Save(Host(device), state_.data());
    device.Copy(state, state_.data(), state_.size());
  }

  void Load(Device device, const std::byte* state) override {
    device.Copy(state_.data(), state, state_.size());
    if (!Fetch(device)) return;
    inner_->Load(Host(device), state_.data());
    Send(device);
  }

  bool captured() const override { return false; }
  std::vector<std::pair<std::string, double>> TakeTimers() override { return inner_->TakeTimers(); }
  void TakeNotes(wire::Fragment& fragment) override { inner_->TakeNotes(fragment); }
  absl::Status status() const override { return inner_->status(); }
  absl::StatusOr<Frame> Render(Device device) override { return inner_->Render(Host(device)); }

 private:
  struct Result {
    void* gpu;
    Buffer<std::byte> host;
  };

  static Device Host(Device device) { return {.pool = device.pool, .pulse = device.pulse}; }

  // A GPU's error is met again at the next wait, which reports it.
  bool Fetch(Device device) {
    device.Copy(&step_, gpu_.step, sizeof(step_));
    return device.Synchronize().ok();
  }

  void Send(Device device) const {
    for (const Result& result : results_)
      device.Copy(result.gpu, result.host.data(), result.host.size());
  }

  const StepBuffers gpu_;
  StepBuffers host_;
  int64_t step_ = 0;
  std::vector<float> actions_;
  std::vector<std::byte> state_;
  std::vector<Result> results_;
  std::unique_ptr<Environments> inner_;
};

}  // namespace

EnvironmentKind OnHost(EnvironmentKind kind) {
  kind.make = [inner = kind](const EnvironmentSetup& setup) -> std::unique_ptr<Environments> {
    if (setup.stream == nullptr) return inner.make(setup);
    return std::make_unique<BesideGpu>(inner, setup);
  };
  return kind;
}

}  // namespace troupe

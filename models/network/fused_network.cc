#include "models/network/fused_network.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/log/check.h"
#include "models/network/aligned_floats.h"
#include "models/network/flush_denormals.h"
#include "models/network/kernels.h"
#include "models/network/packed_mlp.h"

namespace troupe {
namespace fused {
namespace {

// The fewest multiply-adds that repay moving a network's parameters to another core's cache.
constexpr int64_t kTaskWork = 1'000'000;

// Bounds on the partial gradients: their number, and the floats in all of them (32 MiB).
constexpr int64_t kMaxBlocks = 32;
constexpr int64_t kMaxPartialFloats = int64_t{8} << 20;

template <typename Body>
void RunTasks(Device device, int64_t tasks, const Body& body) {
  if (tasks > 1 && device.threads() > 1) return device.pool->Run(tasks, body);
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

// Cuts the rows into blocks for threads, and each block into tiles for the cache.
class FusedNetwork final : public Network {
 public:
  explicit FusedNetwork(const MlpSpec& spec)
      : inputs_(spec.inputs()),
        outputs_(spec.outputs()),
        parameter_count_(spec.ParameterCount()),
        kernels_(BestKernels()),
        mlp_(spec, kernels_),
        max_blocks_(std::clamp<int64_t>(kMaxPartialFloats / mlp_.packed_size(), 2, kMaxBlocks)) {}

  void SetParameters(std::span<const float> parameters) override {
    CHECK_EQ(std::ssize(parameters), parameter_count_);
    mlp_.Pack(parameters.data());
  }

  void Forward(Device device, const float* inputs, int64_t rows, float* outputs) override {
    for (Workspace& workspace : Workspaces(device)) mlp_.ReserveForward(workspace);
    // Several blocks for each thread even out a late start.
    const int64_t blocks =
        device.threads() == 1 ? 1 : Blocks(rows, parameter_count_, int64_t{8} * device.threads());
    RunTasks(device, blocks, [&](int64_t block, int thread) {
      const FlushDenormals flush;
      const Range range = blocks == 1 ? Range{0, rows} : Share(rows, blocks, block);
      for (int64_t row = range.begin; row < range.end; row += mlp_.tile_rows()) {
        mlp_.Forward(inputs + row * inputs_, std::min(mlp_.tile_rows(), range.end - row),
                     workspaces_[thread], outputs + row * outputs_);
      }
    });
  }

  void Backward(Device device, const float* inputs, int64_t rows, Loss loss,
                std::span<float> gradients, float* input_gradients) override {
    const bool wanted = !gradients.empty();
    if (wanted) CHECK_EQ(std::ssize(gradients), parameter_count_);
    for (Workspace& workspace : Workspaces(device)) {
      mlp_.ReserveBackward(workspace, input_gradients != nullptr);
    }
    mlp_.PrepareBackward(input_gradients != nullptr);
    if (wanted && partials_.empty()) {
      partials_ = AlignedFloats::Uninitialized(max_blocks_ * mlp_.packed_size());
    }

    // The blocks fix the order of the sums, so their number must not depend on the device.
    const int64_t blocks = Blocks(rows, 3 * parameter_count_, max_blocks_);
    RunTasks(device, blocks, [&](int64_t block, int thread) {
      float* partial = wanted ? partials_.data() + block * mlp_.packed_size() : nullptr;
      if (wanted) std::fill_n(partial, mlp_.packed_size(), 0.0F);
      const Range range = Share(rows, blocks, block);
      for (int64_t row = range.begin; row < range.end; row += mlp_.tile_rows()) {
        const Range tile = {row, std::min(row + mlp_.tile_rows(), range.end)};
        BackwardTile(inputs, tile, loss, workspaces_[thread], partial, input_gradients);
      }
    });
    if (!wanted) return;
    FoldPartials(device, blocks);
    mlp_.Unpack(partials_.data(), gradients.data());
  }

 private:
  using Workspace = PackedMlp::Workspace;

  std::span<Workspace> Workspaces(Device device) {
    if (std::ssize(workspaces_) < device.threads()) workspaces_.resize(device.threads());
    return std::span(workspaces_).first(device.threads());
  }

  // A power of two, which most thread counts divide. Each block is worth another thread.
  int64_t Blocks(int64_t rows, int64_t work_per_row, int64_t most) const {
    // A block costs passes over arrays the size of the parameters, which take two tiles to repay.
    // A few shorter ones are allowed, so that a wide network's small batch still uses threads.
    constexpr int64_t kShortBlocks = 4;
    constexpr int64_t kShortRows = 64;
    const int64_t repaid =
        std::max(rows / (2 * mlp_.tile_rows()), std::min(rows / kShortRows, kShortBlocks));
    const int64_t blocks = std::min({repaid, rows * work_per_row / kTaskWork, most});
    return static_cast<int64_t>(std::bit_floor(std::max<uint64_t>(blocks, 1)));
  }

  void BackwardTile(const float* inputs, Range tile, Loss loss, Workspace& workspace,
                    float* partial, float* input_gradients) const {
    inputs += tile.begin * inputs_;
    if (input_gradients != nullptr) input_gradients += tile.begin * inputs_;
    {
      const FlushDenormals flush;  // The loss keeps its ordinary arithmetic.
      mlp_.Forward(inputs, tile.size(), workspace, workspace.outputs.data());
    }
    loss(tile, workspace.outputs.data(), workspace.output_gradients.data());
    const FlushDenormals flush;
    mlp_.Backward(inputs, tile.size(), workspace, partial, input_gradients);
  }

  // Adds the blocks' gradients to the first block's, in order.
  void FoldPartials(Device device, int64_t blocks) {
    if (blocks == 1) return;
    constexpr int64_t kChunk = 4096;              // The running sums stay in the first-level cache.
    constexpr int64_t kThreadedFloats = 1 << 20;  // Reading fewer is quicker than waking a thread.
    const int64_t size = mlp_.packed_size();
    if (blocks * size < kThreadedFloats) device = {};
    RunTasks(device, CeilDiv(size, kChunk), [&](int64_t chunk, int /*thread*/) {
      const FlushDenormals flush;
      const int64_t begin = chunk * kChunk;
      kernels_.fold_rows({partials_.data() + begin, size}, blocks, std::min(kChunk, size - begin));
    });
  }

  int64_t inputs_;
  int64_t outputs_;
  int64_t parameter_count_;
  const Kernels& kernels_;
  PackedMlp mlp_;
  int64_t max_blocks_;
  std::vector<Workspace> workspaces_;  // One for each thread.
  AlignedFloats partials_;             // Packed gradients, one for each block.
};

}  // namespace
}  // namespace fused

std::unique_ptr<Network> MakeFusedNetwork(const MlpSpec& spec) {
  return std::make_unique<fused::FusedNetwork>(spec);
}

}  // namespace troupe

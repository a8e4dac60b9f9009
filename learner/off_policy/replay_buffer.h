#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "learner/off_policy/replay_shape.h"
#include "runtime/collective/collective.h"
#include "runtime/data/tensor.h"

namespace troupe::learner {

// The job's newest steps, the same on every learner, in the host's memory. A row is never written
// twice, so a snapshot shares the rows that there are so far, and later batches cannot change it.
class ReplayBuffer {
 public:
  explicit ReplayBuffer(const ReplayShape& shape) : shape_(shape) {}

  const ReplayShape& shape() const { return shape_; }
  int64_t size() const { return std::min(held_, shape_.capacity); }
  int64_t bytes() const { return std::ssize(chunks_) * shape_.chunk_rows * shape_.row_bytes(); }

  // From 0, the oldest, to size() - 1.
  const float* Row(int64_t index) const {
    const int64_t row = held_ - size() + index;
    return chunks_[row / shape_.chunk_rows].rows + row % shape_.chunk_rows * shape_.width();
  }

  // Adds every rank's Share of the job's environments, in an order that the ranks do not affect.
  absl::Status Add(const Trajectories& batch, int64_t job_envs, Collective& collective);

  // Neither copies a full chunk. Load replaces the rows, and takes no tensors for no rows.
  Tensors Share() const;
  absl::Status Load(const Tensors& tensors);

  // The view is a checksum of all that was ever added, by which learners compare their replays.
  void AddViews(TensorViews& views) { views.Add("replay.checksum", {}, &checksum_); }
  void Reset();

 private:
  struct Chunk {
    std::shared_ptr<const void> owner;
    const float* rows;
  };

  void Stage(const Trajectories& batch, float* rows) const;
  void Append(std::span<const float> rows);
  void Evict();

  const ReplayShape shape_;
  std::deque<Chunk> chunks_;  // All but the last are full.
  float* free_ = nullptr;     // The first unwritten row of the last.
  int64_t held_ = 0;          // With those of the first chunk that are too old to be drawn.
  int64_t checksum_ = 0;
  std::vector<float> staged_;  // [environment, step, column]
};

}  // namespace troupe::learner

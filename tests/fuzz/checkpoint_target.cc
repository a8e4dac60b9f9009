// Either file of a checkpoint. A shard's checksum is passed over, so that its parser is reached.

#include <filesystem>

#include "absl/log/check.h"
#include "learner/snapshot.h"
#include "runtime/data/safetensors.h"
#include "runtime/store/checkpoint.h"
#include "tests/fuzz/target.h"
#include "tests/runtime/scratch_folder.h"

namespace troupe::fuzz {
namespace {

constexpr int64_t kMaxLag = 1;

learner::Snapshot SnapshotAt(int64_t version) {
  learner::Snapshot snapshot;
  snapshot.stamp = {2, version};
  for (int64_t held = std::max<int64_t>(0, version - kMaxLag); held <= version; ++held) {
    auto weights = std::make_shared<wire::Weights>();
    weights->mutable_stamp()->set_version(held);
    AddTensor<float>(*weights->mutable_tensors(), "w", {2, 3})[0] = 1;
    snapshot.weights.push_back(weights);
  }
  AddTensor<double>(snapshot.learning, "moment", {2})[1] = 0.5;
  snapshot.env_state.assign(version, 'e');
  snapshot.totals.recent_episodes = static_cast<double>(version);
  return snapshot;
}

bool Refused(const absl::Status& status) {
  CHECK(status.ok() || absl::IsDataLoss(status)) << status;
  return !status.ok();
}

bool ReadAsManifest(std::string_view input) {
  const absl::StatusOr<Manifest> manifest = ParseManifest(input);
  if (Refused(manifest.status())) return false;
  CHECK(!std::filesystem::path(manifest->shard.file()).has_parent_path());
  return true;
}

bool ReadAsShard(std::string_view input) {
  const absl::StatusOr<Tensors> tensors = DecodeSafetensors(input);
  if (Refused(tensors.status())) return false;
  const absl::StatusOr<Tensors> again = DecodeSafetensors(EncodeSafetensors(*tensors));
  CHECK_OK(again.status());
  CHECK(std::ranges::equal(*tensors, *again, {}, &wire::Tensor::SerializeAsString,
                           &wire::Tensor::SerializeAsString));

  const auto snapshot = learner::Unflatten(*tensors, 1, kMaxLag);
  if (Refused(snapshot.status())) return false;
  CHECK_EQ(learner::DescribeShard(*snapshot).weights_checksum(),
           learner::Unflatten(learner::Flatten(*snapshot), 1, kMaxLag)->weights.back()->checksum());
  for (const auto& weights : snapshot->weights) {
    CHECK_OK(Verify(weights->tensors(), weights->checksum()));
    float values[6];
    TensorViews views;
    views.Add("w", {2, 3}, values);
    if (Refused(views.LoadFrom(weights->tensors()))) return false;
  }
  return true;
}

}  // namespace

std::string Name() { return "checkpoint"; }

std::vector<std::string> Seeds() {
  const ScratchFolder scratch;
  const auto store = OpenFolderStore(scratch.path());
  std::vector<std::string> seeds;
  for (const int64_t version : {0, 5}) {
    const learner::Snapshot snapshot = SnapshotAt(version);
    wire::Shard shard = learner::DescribeShard(snapshot);
    CHECK_OK(WriteShard(*store, learner::Flatten(snapshot), shard));
    CHECK_OK(CommitCheckpoint(*store, {shard, 256 * version, "seed = 1\n"}));
    const std::string folder = CheckpointFolder(version);
    const absl::StatusOr<std::vector<std::string>> names = store->List(folder);
    for (const std::string& name : names.value()) {
      seeds.push_back(store->Read(absl::StrCat(folder, "/", name)).value());
    }
  }
  return seeds;
}

bool Read(std::string_view input) { return ReadAsShard(input) || ReadAsManifest(input); }

}  // namespace troupe::fuzz

// An Envelope's bytes, as a learner unpacks them into its batch.

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "runtime/data/fragment.h"
#include "runtime/data/tensor.h"
#include "runtime/protocol/messages.h"
#include "tests/fuzz/target.h"
#include "tests/runtime/random_trajectories.h"

namespace troupe::fuzz {
namespace {

constexpr int64_t kSteps = 3;
constexpr Range kEnvs = {2, 6};

std::vector<wire::Spaces> AllSpaces() { return {SpacesOf(1, 0), SpacesOf(3, 2)}; }

bool Unpack(const wire::Fragment& fragment, const wire::Spaces& spaces) {
  Trajectories batch(spaces, kSteps, kEnvs);
  if (const absl::Status status = UnpackFragment(fragment, batch); !status.ok()) {
    CHECK(absl::IsDataLoss(status)) << status;
    return false;
  }
  // The learner indexes by these without looking.
  CHECK_EQ(batch.final_observations.size(), batch.final_samples.size() * batch.observation_size);
  CHECK_EQ(batch.episode_returns.size(), batch.episode_samples.size());
  CHECK_EQ(batch.episode_lengths.size(), batch.episode_samples.size());
  for (const int64_t sample : batch.final_samples) CHECK(batch.truncated.at(sample) != 0);
  CheckFinite(batch, 0).IgnoreError();

  wire::Fragment again;
  PackFragment(batch, FromWire(fragment.envs()), again);
  for (const wire::Tensor& column : again.columns()) {
    const Shape shape(column.shape().begin(), column.shape().end());
    const auto sent = FindTensorBytes(fragment.columns(), column.name(), column.dtype(), shape);
    CHECK(sent.ok() && *sent == column.data()) << column.name();
  }
  return true;
}

}  // namespace

std::string Name() { return "fragment"; }

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const wire::Spaces& spaces : AllSpaces()) {
    for (const Range envs : {kEnvs, Range{2, 3}, Range{4, 6}}) {
      const auto envelope = NewEnvelope({{wire::ROLLOUT, 1}, 7}, 3);
      PackFragment(RandomTrajectories(spaces, kSteps, kEnvs, seeds.size()), envs,
                   *envelope->mutable_fragment());
      envelope->mutable_fragment()->set_end_state("state");
      seeds.push_back(envelope->SerializeAsString());
    }
  }
  return seeds;
}

bool Read(std::string_view input) {
  // Protobuf logs every name that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  wire::Envelope envelope;
  if (!envelope.ParseFromString(input)) return false;
  return std::ranges::any_of(
      AllSpaces(), [&](const wire::Spaces& spaces) { return Unpack(envelope.fragment(), spaces); });
}

}  // namespace troupe::fuzz

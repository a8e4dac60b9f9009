#include "models/language/fingerprint.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "models/language/architecture.h"
#include "models/language/weight_files.h"
#include "runtime/base/status.h"

namespace troupe::language {
namespace {

constexpr uint64_t kSampleBytes = 4096;

std::string Digest(std::string_view bytes) {
  return absl::StrFormat("%08x", static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
}

// Not config.json's bytes, which each version of transformers spells in its own way.
std::string ShapeOf(const Architecture& model) {
  std::string text = absl::StrFormat("%d %.4g", model.head_size, model.norm_epsilon);
  // Their last digits may differ between hosts.
  for (const float frequency : model.frequencies) absl::StrAppendFormat(&text, " %.3g", frequency);
  for (const Parameter& parameter : model.Parameters())
    absl::StrAppend(&text, " ", parameter.name, " ", absl::StrJoin(parameter.shape, "x"));
  return text;
}

absl::StatusOr<std::string> SamplesOf(const std::string& folder, const Architecture& model) {
  TROUPE_ASSIGN_OR_RETURN(auto tensors, FindWeights(folder, model));
  std::string samples;
  for (auto& [name, tensor] : tensors) {
    const uint64_t bytes = std::min(tensor.bytes, kSampleBytes);
    tensor.offset += (tensor.bytes - bytes) / 2;
    tensor.bytes = bytes;
    samples.resize(samples.size() + bytes);
    TROUPE_RETURN_IF_ERROR(tensor.Read(samples.data() + samples.size() - bytes));
  }
  return samples;
}

}  // namespace

absl::StatusOr<std::string> Fingerprint(const std::string& folder, bool with_weights) {
  TROUPE_ASSIGN_OR_RETURN(const Architecture model, ReadArchitecture(folder));
  std::string shape = Digest(ShapeOf(model));
  if (!with_weights) return shape;
  TROUPE_ASSIGN_OR_RETURN(const std::string samples, SamplesOf(folder, model));
  return absl::StrCat(shape, "-", Digest(samples));
}

absl::Status CheckFingerprint(std::string_view wanted, const std::string& folder,
                              bool with_weights) {
  if (wanted.empty()) return absl::OkStatus();
  const std::string_view shape = wanted.substr(0, wanted.find('-'));
  with_weights = with_weights && shape != wanted;
  TROUPE_ASSIGN_OR_RETURN(const std::string found, Fingerprint(folder, with_weights));
  if (found == (with_weights ? wanted : shape)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      folder, " is not the model that the run began with: its ",
      found.starts_with(shape) ? "weights differ" : "config.json differs", " (its fingerprint is ",
      found, ", and model.fingerprint is ", wanted, "); restore that model, or name a copy of it"));
}

}  // namespace troupe::language

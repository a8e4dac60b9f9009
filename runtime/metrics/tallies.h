#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "proto/wire.pb.h"
#include "runtime/metrics/record.h"

namespace troupe {

// Means to which several processes add.
class Tallies {
 public:
  using Wire = google::protobuf::RepeatedPtrField<wire::Tally>;

  void Add(std::string_view name, double sum, double count = 1) {
    if (count == 0) return;
    auto found = parts_.find(name);
    if (found == parts_.end()) found = parts_.emplace(name, Part{}).first;
    found->second.sum += sum;
    found->second.count += count;
  }

  void Add(const Wire& others) {
    for (const wire::Tally& tally : others) Add(tally.name(), tally.sum(), tally.count());
  }

  std::optional<double> Mean(std::string_view name) const {
    const auto found = parts_.find(name);
    if (found == parts_.end()) return std::nullopt;
    return found->second.sum / found->second.count;
  }

  void AppendTo(Wire& out) const {
    for (const auto& [name, part] : parts_) {
      wire::Tally& tally = *out.Add();
      tally.set_name(name);
      tally.set_sum(part.sum);
      tally.set_count(part.count);
    }
  }

  void AppendMeans(wire::Record& record) const {
    for (const auto& [name, part] : parts_) AddMetric(record, name, part.sum / part.count);
  }

 private:
  struct Part {
    double sum = 0;
    double count = 0;
  };
  std::map<std::string, Part, std::less<>> parts_;
};

}  // namespace troupe

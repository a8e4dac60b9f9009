#pragma once

#include <string_view>

#include "proto/wire.pb.h"

namespace troupe {

// The metrics that the controller reads. docs/runs.md lists them all.
inline constexpr std::string_view kRecentReturnMetric = "episode/recent_return";
inline constexpr std::string_view kIterationSecondsMetric = "time/iteration_seconds";

inline void AddMetric(wire::Record& record, std::string_view name, double value) {
  wire::Record::Metric& metric = *record.add_metrics();
  metric.set_name(name);
  metric.set_value(value);
}

}  // namespace troupe

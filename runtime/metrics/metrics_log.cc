#include "runtime/metrics/metrics_log.h"

#include <bit>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "proto/events.pb.h"
#include "runtime/data/json.h"
#include "runtime/data/tensor.h"
#include "runtime/rpc/address.h"
#include "runtime/store/run_files.h"

namespace troupe {
namespace {

constexpr int64_t kTailBytes = 1 << 20;  // Far more than a line.

// TensorBoard's framing: each of the length and the payload is followed by its masked CRC-32C.
void AppendEvent(tensorboard::Event event, std::string& out) {
  const auto append_checked = [&](std::string_view bytes) {
    const uint32_t masked = std::rotr(Crc32c(bytes), 15) + 0xA282EAD8;
    out.append(bytes).append(reinterpret_cast<const char*>(&masked), sizeof(masked));
  };
  event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  const std::string payload = event.SerializeAsString();
  const uint64_t length = payload.size();
  append_checked({reinterpret_cast<const char*>(&length), sizeof(length)});
  append_checked(payload);
}

}  // namespace

// TensorBoard reads files in the order of their names, so the time is finer than its own seconds.
MetricsLog::MetricsLog(Store& store, int64_t steps_per_iteration)
    : store_(store),
      steps_per_iteration_(steps_per_iteration),
      events_path_(absl::StrCat(run_files::kTensorBoard, "/events.out.tfevents.",
                                absl::FormatTime("%s.%E6f", absl::Now(), absl::UTCTimeZone()), ".",
                                HostName())) {}

absl::Status MetricsLog::Append(std::span<const wire::Record> records) {
  std::string lines;
  for (const wire::Record& record : records) {
    Json line = {{"iteration", record.iteration()},
                 {"env_steps", record.iteration() * steps_per_iteration_}};
    for (const auto& metric : record.metrics()) line[std::string(metric.name())] = metric.value();
    absl::StrAppend(&lines, DumpJson(line), "\n");
  }
  absl::Status status = store_.Append(run_files::kMetrics, lines);
  status.Update(AppendEvents(records));
  return status;
}

absl::Status MetricsLog::AppendEvents(std::span<const wire::Record> records) {
  std::string bytes;
  if (!events_begun_) {
    tensorboard::Event header;
    header.set_file_version("brain.Event:2");
    AppendEvent(header, bytes);
  }
  for (const wire::Record& record : records) {
    tensorboard::Event event;
    event.set_step(record.iteration() * steps_per_iteration_);
    for (const auto& metric : record.metrics()) {
      tensorboard::Summary::Value& value = *event.mutable_summary()->add_value();
      value.set_tag(metric.name());
      value.set_simple_value(static_cast<float>(metric.value()));
    }
    AppendEvent(std::move(event), bytes);
  }
  TROUPE_RETURN_IF_ERROR(store_.Append(events_path_, bytes));
  events_begun_ = true;
  return absl::OkStatus();
}

absl::StatusOr<int64_t> MetricsLog::Rewind(int64_t iteration) {
  for (int64_t size = store_.Size(run_files::kMetrics).value_or(0); size > 0;) {
    const int64_t offset = std::max<int64_t>(0, size - kTailBytes);
    TROUPE_ASSIGN_OR_RETURN(const std::string tail, store_.Read(run_files::kMetrics, offset));
    std::string_view kept = tail;
    while (!kept.empty()) {
      const size_t start = kept.substr(0, kept.size() - 1).rfind('\n') + 1;
      // A line that begins before the tail is read whole on the next pass.
      if (start == 0 && offset > 0 && kept.size() < tail.size()) break;
      const auto last = ReadJson(kept.substr(start),
                                 [](const Json& line) { return IntegerOf(line.at("iteration")); });
      if (kept.back() == '\n' && last.ok() && *last <= iteration) {
        TROUPE_RETURN_IF_ERROR(store_.Truncate(run_files::kMetrics, offset + kept.size()));
        return *last;
      }
      kept = kept.substr(0, start);
    }
    size = offset + std::ssize(kept);
    TROUPE_RETURN_IF_ERROR(store_.Truncate(run_files::kMetrics, size));
  }
  return 0;
}

}  // namespace troupe

#include "rollout/python/crew.h"

#include <cstdlib>

#include "runtime/base/status.h"

namespace troupe::python {
namespace {

constexpr absl::Duration kCloseTimeout = absl::Seconds(5);

Json NoArguments(Range /*rows*/) { return Json::object(); }

}  // namespace

absl::StatusOr<std::unique_ptr<Crew>> Crew::Start(const Orders& orders, Shape shape, Pulse* pulse) {
  std::unique_ptr<Crew> crew(new Crew(orders, shape));
  TROUPE_ASSIGN_OR_RETURN(crew->rows_, SharedRows::Create(orders.description.spaces, shape.envs));
  Guest::Options options = WorkerOptions(orders.config, orders.launcher);
  options.shared = {crew->rows_->descriptor()};
  // Libraries would start a thread for each core, in a process for each core.
  if (!orders.description.batched && std::getenv("OMP_NUM_THREADS") == nullptr)
    options.variables["OMP_NUM_THREADS"] = "1";
  for (int64_t i = 0; i < shape.workers; ++i) {
    crew->workers_.push_back(
        {Share(shape.envs, shape.workers, i), std::make_unique<Guest>(options)});
  }
  const Json request = RequestOf(orders.config, orders.launcher);
  const auto make = [&](Range rows) -> Json {
    return {{"request", request},
            {"count", rows.size()},
            {"renders", shape.renders && rows.begin == 0},
            {"seed", shape.seed + rows.begin}};
  };
  TROUPE_RETURN_IF_ERROR(ExplainStart(crew->Call("make", make, crew->StartDeadline(), pulse)));
  for (const Json& answer : crew->answers_) {
    TROUPE_ASSIGN_OR_RETURN(const Description found, Description::FromJson(answer));
    TROUPE_RETURN_IF_ERROR(CheckSameSpaces(orders.description.spaces, found.spaces));
  }
  const auto attach = [&](Range rows) -> Json {
    return {{"memory", crew->rows_->Describe(rows.begin, rows.size())},
            {"one_episode", shape.one_episode}};
  };
  TROUPE_RETURN_IF_ERROR(ExplainStart(crew->Call("attach", attach, crew->StartDeadline(), pulse)));
  return crew;
}

absl::Status Crew::Reset(int64_t first, std::span<const uint32_t> seeds, Pulse* pulse) {
  first_ = first;
  const auto arguments = [&](Range rows) -> Json {
    const Range used = Intersect(rows, {0, std::ssize(seeds)});
    return {{"first", first + rows.begin},
            {"seeds", used.empty() ? seeds.first(0) : seeds.subspan(used.begin, used.size())}};
  };
  // Many simulators put their start off until the first reset.
  return ExplainStart(Call("reset", arguments, StartDeadline(), pulse));
}

absl::Status Crew::Step(Pulse* pulse) { return Call("step", pulse); }

absl::Status Crew::TakeLogs(wire::Fragment& fragment) {
  TROUPE_RETURN_IF_ERROR(Call("take_logs", nullptr));
  for (const Json& answer : answers_) {
    for (const Json& part : answer) {
      wire::Tally& tally = *fragment.add_tallies();
      tally.set_name(part.at(0).get<std::string>());
      tally.set_sum(part.at(1));
      tally.set_count(part.at(2));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> Crew::Render(Pulse* pulse) {
  Guest& guest = *workers_.front().guest;
  guest.set_pulse(pulse);
  // The first picture may have to start a renderer.
  TROUPE_ASSIGN_OR_RETURN(const Json answer,
                          guest.Call("render", Json::object(), {.total = StartDeadline()}));
  Frame frame = {.width = answer.at("width"),
                 .height = answer.at("height"),
                 .rgb = {},
                 .frames_per_second = answer.at("frames_per_second")};
  frame.rgb.resize(frame.width * frame.height * 3);
  TROUPE_RETURN_IF_ERROR(rows_->ReadFrame(frame.rgb));
  return frame;
}

void Crew::Close() { Call("close", NoArguments, kCloseTimeout, nullptr).IgnoreError(); }

absl::Status Crew::Call(std::string_view method, absl::FunctionRef<Json(Range rows)> arguments,
                        absl::Duration deadline, Pulse* pulse) {
  for (const Worker& worker : workers_)
    TROUPE_RETURN_IF_ERROR(worker.guest->Begin(method, arguments(worker.rows)));
  answers_.clear();
  for (const Worker& worker : workers_) {
    worker.guest->set_pulse(pulse);
    absl::StatusOr<Json> answer = worker.guest->Finish({.total = deadline});
    if (!answer.ok() && first_ && !worker.guest->running()) {
      return Annotate(answer.status(), absl::StrCat("environments ", *first_ + worker.rows.begin,
                                                    " to ", *first_ + worker.rows.end - 1));
    }
    TROUPE_RETURN_IF_ERROR(answer.status());
    answers_.push_back(*std::move(answer));
  }
  return absl::OkStatus();
}

absl::Status Crew::Call(std::string_view method, Pulse* pulse) {
  absl::Status status =
      Call(method, NoArguments, absl::Seconds(orders_.config.faults().progress_timeout_seconds()),
           pulse);
  if (!absl::IsDeadlineExceeded(status)) return status;
  return absl::UnavailableError(
      absl::StrCat(status.message(), " (faults.progress_timeout_seconds), and was ended"));
}

absl::Duration Crew::StartDeadline() const {
  return absl::Seconds(orders_.config.python().startup_timeout_seconds());
}

}  // namespace troupe::python

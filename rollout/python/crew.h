#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "rollout/envs/environments.h"
#include "rollout/python/description.h"
#include "rollout/python/shared_rows.h"
#include "runtime/base/range.h"

namespace troupe::python {

// What all of a job's workers are told.
struct Orders {
  Config config;
  std::optional<Launcher> launcher;
  Description description;
};

// Worker processes that hold a number of environments between them, and step them at once. Use it
// from one thread at a time. An error is InvalidArgument if an environment raised it, Unavailable
// if a worker died or hung, and DeadlineExceeded if one was too slow to start. After any, the crew
// is of no further use. Its processes end with it. Each wait beats `pulse`, which may be null.
class Crew {
 public:
  struct Shape {
    int64_t envs;
    int64_t workers;
    bool one_episode;  // An environment may stand still once its episode has ended.
    bool renders;
    int64_t seed = 0;  // For what the environments draw while they are made.
  };

  // `orders` must outlive it.
  static absl::StatusOr<std::unique_ptr<Crew>> Start(const Orders& orders, Shape shape,
                                                     Pulse* pulse);

  const Shape& shape() const { return shape_; }
  const SharedRows& rows() const { return *rows_; }

  // Starts as many environments as there are seeds. `first` is the job's index of the first.
  absl::Status Reset(int64_t first, std::span<const uint32_t> seeds, Pulse* pulse);
  absl::Status Step(Pulse* pulse);
  absl::Status TakeLogs(wire::Fragment& fragment);
  absl::StatusOr<Frame> Render(Pulse* pulse);
  // Gives the environments a few seconds to let go of what they hold.
  void Close();

 private:
  struct Worker {
    Range rows;
    std::unique_ptr<Guest> guest;
  };

  Crew(const Orders& orders, Shape shape) : orders_(orders), shape_(shape) {}

  // Has all the workers run `method` side by side, and leaves their answers in `answers_`.
  absl::Status Call(std::string_view method, absl::FunctionRef<Json(Range rows)> arguments,
                    absl::Duration deadline, Pulse* pulse);
  // The same with no arguments, and the deadline of a step.
  absl::Status Call(std::string_view method, Pulse* pulse);
  absl::Duration StartDeadline() const;

  const Orders& orders_;
  const Shape shape_;
  std::unique_ptr<SharedRows> rows_;
  std::vector<Worker> workers_;
  std::vector<Json> answers_;
  std::optional<int64_t> first_;  // From the first Reset on.
};

}  // namespace troupe::python

// A plug-in with one environment and two terms. See docs/plugins.md.

#include <troupe/plugin.h>

#include <algorithm>
#include <cmath>

namespace {

using namespace troupe::plugin;

// A puck on a table, to be pushed to the middle and stopped there.
class Puck {
 public:
  struct State {
    double position[2];
    double velocity[2];
  };

  explicit Puck(EnvironmentSetup& setup) : mass_(setup.Number("mass", 1)) {
    if (mass_ <= 0) setup.Refuse("mass", "give a mass above 0");
    setup.AddObservation("position", 2);
    setup.AddObservation("velocity", 2);
    setup.AddAction("force", 2, -1, 1);
    setup.SetTime(50, kSeconds);
  }

  void Reset(State& state, Random& random) const {
    for (double& x : state.position) x = random.Uniform(-1, 1);
  }

  Outcome Step(State& state, View<const float> force, Random& random) const {
    for (int i = 0; i < 2; ++i) {
      state.velocity[i] += kSeconds * (force[i] + 0.05 * random.Normal()) / mass_;
      state.position[i] += kSeconds * state.velocity[i];
    }
    const double distance = std::hypot(state.position[0], state.position[1]);
    return {std::exp(-2 * distance), /*terminated=*/distance > 3};
  }

  void Observe(const State& state, View<float> observation) const {
    std::copy_n(state.position, 2, observation.begin());
    std::copy_n(state.velocity, 2, observation.begin() + 2);
  }

 private:
  static constexpr double kSeconds = 0.1;

  double mass_;
};

// What the joints spend, in watts: a reward, or an observation.
class Power {
 public:
  explicit Power(TermSetup& setup)
      : efforts_(setup.Read("joint_effort")), speeds_(setup.Read("joint_vel")) {}

  void Compute(const Row& row) const {
    for (int i = 0; i < efforts_.size; ++i)
      row.outputs[0] += std::abs(row[efforts_][i] * row[speeds_][i]);
  }

 private:
  Input efforts_;
  Input speeds_;
};

// An observation of a signal through a low-pass filter.
class Smoothed {
 public:
  explicit Smoothed(TermSetup& setup) : signal_(setup.Read(setup.Text("signal", "joint_vel"))) {
    const double seconds = setup.Number("seconds", 0.1);
    if (seconds <= 0) setup.Refuse("seconds", "give a time above 0");
    share_ = static_cast<float>(1 - std::exp(-setup.step_seconds() / seconds));
    setup.SetOutputs(signal_.size);
    setup.SetMemory(signal_.size);
  }

  void Compute(const Row& row) const {
    for (int i = 0; i < signal_.size; ++i)
      row.outputs[i] = row.memory[i] += share_ * (row[signal_][i] - row.memory[i]);
  }

 private:
  Input signal_;
  float share_;
};

}  // namespace

TROUPE_PLUGIN(registry) {
  registry.AddEnvironment<Puck>("Puck-v0");
  registry.AddTerm<Power>("power");
  registry.AddTerm<Smoothed>("smoothed");
}

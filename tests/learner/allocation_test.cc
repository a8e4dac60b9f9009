// A program of its own, because it replaces the global allocator.

#include <algorithm>
#include <cstdlib>
#include <new>
#include <vector>

#include "tests/learner/fixtures.h"
#include "tests/rollout/fixtures.h"
#include "tests/rollout/toy_tasks.h"
#include "tools/self_test/workloads.h"

namespace {

// By thread, since another rank may be between iterations, where it may allocate.
thread_local int64_t allocations = 0;

[[maybe_unused]] void* Allocate(size_t size, size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) std::abort();
  return memory;
}

}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// The standard library's other forms call these, and its deletes call free.
// NOLINTBEGIN(misc-new-delete-overloads)
void* operator new(size_t size) { return Allocate(size, alignof(std::max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return Allocate(size, std::max(static_cast<size_t>(alignment), sizeof(void*)));
}
// NOLINTEND(misc-new-delete-overloads)
#endif

namespace troupe::learner {
namespace {

class StepAllocationTest : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "the sanitizer owns the allocator";
#endif
  }
};

TEST_F(StepAllocationTest, AWarmEnvironmentStepAllocatesNothing) {
  const Config config =
      SmallConfig({"algorithm.steps_per_env=1000", "model.normalize_observations=true"});
  for (const EnvironmentKind& kind : EnvironmentKinds()) {
    std::vector<int64_t> by_step(1000);
    rollout::Rig rig(config, WithHook(kind, [&](Range, int64_t step, const StepBuffers&) {
                       by_step[step] = allocations;
                     }));
    const auto order = rollout::CollectOrder(0, rollout::SomeWeights(config, kind), {0, 7});
    // The lists of episodes grow until they have held a batch with as many.
    ASSERT_OK(rig.actor.Run({}, order));
    EXPECT_GT(by_step.back(), by_step.front()) << kind.id;
    ASSERT_OK(rig.actor.Run({}, order));
    EXPECT_EQ(by_step.back(), by_step.front()) << kind.id;
  }
}

TEST_F(StepAllocationTest, AWarmManagedStepAllocatesNothingInAnyMode) {
  for (const char* name : {"cartpole-managed", "quadrotor-velocity", "every-term"}) {
    for (const char* setting : {"env.mode=reference", "env.mode=kernel", "env.mode=captured",
                                "env.modes.event=captured", "env.timers=true"}) {
      const auto task = Must(self_test::Task::Load(name, {setting}));
      Simulation simulation(task.kind, task.config.env(), {0, Purpose::kReset, 0, 40}, nullptr);
      ASSERT_OK(simulation.Load({}, ""));
      for (int step = 0; step < 2; ++step) simulation.Step({});
      const int64_t before = allocations;
      for (int step = 0; step < 1100; ++step) simulation.Step({});
      EXPECT_EQ(allocations, before) << name << ", " << setting;
    }
  }
}

TEST_F(StepAllocationTest, AWarmMinibatchStepAllocatesNothing) {
  for (const bool continuous : {false, true}) {
    const wire::Spaces spaces = SmallSpaces(continuous);
    // Only the number of steps differs, so the rest of an iteration cancels out.
    const auto warm_iteration = [&](Collective& ring, const std::string& epochs) {
      const Config config = SmallConfig(
          {"algorithm.epochs=" + epochs, "model.normalize_observations=true", "train.max_lag=1",
           "algorithm.normalize_rewards=true", "optimizer.schedule=adaptive"});
      const auto ppo = NewPpo(config, spaces);
      const Trajectories batch =
          ShareOf(RandomBatch(config, spaces, ppo->policy(), 0), spaces, ring);
      int64_t before = 0;
      for (int64_t version = 0; version < 2; ++version) {
        wire::Record record;
        before = allocations;
        EXPECT_TRUE(ppo->Train({}, batch, version, ring, record).ok());
      }
      return allocations - before;
    };
    for (const int learners : {1, 3}) {
      OnRanks(learners, [&](Collective& ring) {
        const int64_t few = warm_iteration(ring, "1");
        EXPECT_GT(few, 0);
        EXPECT_EQ(warm_iteration(ring, "20"), few) << learners << " learners";
      });
    }
  }
}

TEST_F(StepAllocationTest, AWarmOffPolicyUpdateAllocatesNothing) {
  for (const std::string name : {"sac", "td3", "ddpg", "dqn"}) {
    const wire::Spaces spaces = SmallSpaces(name != "dqn");
    const auto warm_iteration = [&](Collective& ring, const std::string& ratio) {
      const Config config = SmallConfigOf(
          name, {"algorithm.updates_per_step=" + ratio, "model.normalize_observations=true"});
      const auto algorithm = Must(MakeAlgorithm(config, spaces));
      algorithm->Initialize();
      const Trajectories batch =
          ShareOf(RandomBatch(config, spaces, algorithm->policy(), 0), spaces, ring);
      int64_t before = 0;
      for (int64_t version = 0; version < 2; ++version) {
        wire::Record record;
        before = allocations;
        EXPECT_TRUE(algorithm->Train({}, batch, version, ring, record).ok());
      }
      return allocations - before;
    };
    for (const int learners : {1, 2}) {
      OnRanks(learners, [&](Collective& ring) {
        EXPECT_EQ(warm_iteration(ring, "0.5"), warm_iteration(ring, "0.1")) << name;
      });
    }
  }
}

}  // namespace
}  // namespace troupe::learner

#include "runtime/device/device.h"

#include <sched.h>

#include <latch>
#include <set>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/base/random.h"
#include "runtime/device/graph.h"
#include "runtime/device/math.h"

namespace troupe {
namespace {

TEST(ThreadPoolTest, RunsEachTaskOnceRoundAfterRound) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    ASSERT_EQ(pool.threads(), threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> calls(round % 12);
      pool.Run(std::ssize(calls), [&](int64_t task, int) { ++calls.at(task); });
      ASSERT_THAT(calls, testing::Each(1));
    }
  }
}

TEST(ThreadPoolTest, TasksThatRunTogetherHaveTheirOwnScratchSpace) {
  ThreadPool pool(4);
  for (int round = 0; round < 20; ++round) {
    // Long enough for the helpers to fall asleep.
    if (round % 2 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::latch together(4);
    std::vector<int> threads(4);
    pool.Run(4, [&](int64_t task, int thread) {
      together.arrive_and_wait();
      threads[task] = thread;
    });
    ASSERT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2, 3));
  }
}

TEST(ThreadPoolTest, CallsNoMoreThreadsThanThereAreTasks) {
  ThreadPool pool(8);
  for (int round = 0; round < 2000; ++round) {
    const int tasks = round % 8 + 1;
    pool.Run(tasks, [&](int64_t, int thread) { EXPECT_LT(thread, tasks); });
  }
}

TEST(ThreadPoolTest, EndsBeforeItsThreadsHaveWoken) {
  for (int round = 0; round < 100; ++round) ThreadPool(3).Run(round % 3, [](int64_t, int) {});
}

TEST(ThreadPoolTest, CountsOnlyTheCoresThatItMayUse) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AvailableCores(), 1);
  }).join();
}

TEST(DeviceTest, ForEachVisitsEachIndexOnce) {
  ThreadPool pool(3);
  for (const Device device : {Device(), Device{&pool}}) {
    for (const int n : {0, 1, 17, 32'767, 32'768, 100'003}) {
      std::vector<int> visits(n + 1);
      ForEach(device, n, [out = visits.data()](int64_t i) { ++out[i]; });
      EXPECT_EQ(std::ranges::count(visits, 1), n);
      EXPECT_EQ(visits.back(), 0);
    }
  }
}

TEST(DeviceTest, AGraphFreezesItsArgumentsButNotTheirMemory) {
  Graph graph;
  int on_host = 0;
  int in_memory = 0;
  std::array<int, 2> seen{};
  for (on_host = 1; on_host <= 5; ++on_host) {
    in_memory = on_host;
    graph.Run({}, [&](Device device) {
      ForEach(device, 1,
              [on_host, from = &in_memory, to = &seen](int64_t) { *to = {on_host, *from}; });
    });
    EXPECT_EQ(seen, (std::array{std::min(on_host, 2), on_host}));
  }
}

TEST(DeviceTest, AMaskPicksRowsAndColumnsGoInOrder) {
  struct Digits : Wide {
    const uint8_t* mask;
    int columns;
    int* out;
    void operator()(int column, int64_t row) const { out[row] = 10 * out[row] + column + 1; }
  };
  for (int n = 0; n < 80; ++n) {
    std::vector<uint8_t> mask(n);
    for (int i = 0; i < n; ++i)
      mask[i] = Random(n, Purpose::kAction, i, 0).Below(3) == 0 ? 1 + i : 0;
    for (const bool plain : {false, true}) {
      std::vector<int> some(n);
      std::vector<int> all(n);
      ForEach({.plain = plain}, n, Digits{{}, mask.data(), 3, some.data()});
      ForEach({.plain = plain}, n, Digits{{}, nullptr, 3, all.data()});
      for (int i = 0; i < n; ++i)
        ASSERT_EQ(std::pair(some[i], all[i]), std::pair(mask[i] != 0 ? 123 : 0, 123));
    }
  }
}

TEST(MathTest, SinAndCosAreWithinTwoUnitsInTheLastPlace) {
  Random random(1, Purpose::kAction, 0, 0);
  for (int i = 0; i < 200'000; ++i) {
    const double x = random.Uniform(-1, 1) * std::pow(10, random.Uniform(-3, 4));
    const double narrow = static_cast<float>(x);
    ASSERT_NEAR(Sin(x), std::sin(x), 0x1p-51) << x;
    ASSERT_NEAR(Cos(x), std::cos(x), 0x1p-51) << x;
    ASSERT_NEAR(Sin<float>(narrow), std::sin(narrow), 0x1p-22) << x;
    ASSERT_NEAR(Cos<float>(narrow), std::cos(narrow), 0x1p-22) << x;
  }
  EXPECT_TRUE(std::isnan(Sin(std::nan(""))));
}

TEST(DeviceTest, ReduceTakesEachTermOnce) {
  for (int n = 0; n < 40; ++n) {
    EXPECT_EQ(Reduce(n, [](int64_t i) { return std::ldexp(1, i); }), std::ldexp(1, n) - 1);
  }
}

}  // namespace
}  // namespace troupe

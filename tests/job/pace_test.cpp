// How fast ranks may go, and which of them is slow.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "job/stragglers.h"
#include "job/threads.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Figures = std::vector<double>;

// The steps, among the first `steps`, at which rank 1 is named. No other may be.
std::vector<int> named_at(const Figures& seconds, const Figures& tokens, int steps,
                          int rest_every = 0) {
  Stragglers stragglers;
  std::vector<int> named;
  for (int step = 1; step <= steps; ++step) {
    const bool rests = rest_every > 0 && step % rest_every == 0;
    for (const int rank :
         stragglers.observe(rests ? Figures(seconds.size(), 1) : seconds, tokens)) {
      EXPECT_EQ(rank, 1);
      named.push_back(step);
    }
  }
  return named;
}

TEST(Stragglers, NamesAPersistentlySlowRankEverMoreRarely) {
  EXPECT_EQ(named_at({1, 2, 1.1}, {100, 100, 100}, 1000), (std::vector{20, 200}));
  EXPECT_EQ(named_at({1, 2}, {100, 100}, 100), std::vector{20});
}

TEST(Stragglers, ExcusesTheRest) {
  EXPECT_TRUE(named_at({1, 2, 1}, {100, 100, 100}, 100, 10).empty()) << "slow only at times";
  EXPECT_TRUE(named_at({1, 2, 1}, {100, 200, 100}, 100).empty()) << "more tokens";
  EXPECT_TRUE(named_at({1, 0.9, 1}, {100, 10, 100}, 100).empty()) << "few tokens, fixed costs";
  EXPECT_TRUE(named_at({0.1, 1, 0.1}, {0, 100, 0}, 100).empty()) << "the only one with data";
  EXPECT_TRUE(named_at({0.001, 0.002}, {100, 100}, 100).empty()) << "no time lost to speak of";
}

class Quota : public testing::Test {
 protected:
  ~Quota() override { fs::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  std::string root = testing::TempDir() + "quota-" + std::to_string(getpid());
};

TEST_F(Quota, IsTheTightestOfAllAncestors) {
  write("/proc/self/cgroup", "0::/job/step/task\n");
  write("/sys/fs/cgroup/job/step/task/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root).cores, 0);
  write("/sys/fs/cgroup/job/step/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root).cores, 2.5);
  EXPECT_EQ(cpu_quota(root).cgroup, "/job");
}

TEST_F(Quota, IsFoundInAContainerWithVersionOne) {
  write("/proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(root).cores, 0);
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(cpu_quota(root).cores, 4);
}

}  // namespace
}  // namespace lockstep

#include "job/watchdog/diagnosis.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr double now = 1000;
constexpr double timeout = 120;
constexpr double long_ago = now - 122;

// Ranks that all answer, and have long waited in the same collective.
WatchedRanks waiting_job(int size, int per_node) {
  WatchedRanks ranks;
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(
        {.host = fmt::format("node{}", 17 + rank / per_node),
         .node = rank / per_node * per_node,
         .last = {{1, 431, fmt::format("GPU {}", rank % per_node), "the update", "all-reduce 1882"},
                  {1882, 1881, "NCCL all-reduce 1882 of 8 fp32 values"}},
         .heard_at = now,
         .advanced_at = long_ago});
  }
  return ranks;
}

std::string diagnose(const WatchedRanks& ranks) {
  return diagnose_stall(ranks, 0, now, timeout, 1);
}

TEST(Diagnosis, NamesTheRankThatIsAtWorkWithoutProgress) {
  WatchedRanks ranks = waiting_job(4, 4);
  ranks[2].last.progress.place = "backward of block 7";
  ranks[2].last.progress.waiting_in = "";
  EXPECT_EQ(diagnose(ranks),
            "rank 2 (node17, GPU 2) has made no progress for 120 s; last seen in step 431, "
            "backward of block 7; 3 ranks wait for it in all-reduce 1882");
}

TEST(Diagnosis, LetsRanksWaitForOneThatAdvances) {
  WatchedRanks ranks = waiting_job(4, 4);
  ranks[0].last.progress.waiting_in = "";
  ranks[0].advanced_at = now - 119;
  EXPECT_EQ(diagnose(ranks), "");
}

TEST(Diagnosis, NamesASilentRankEvenIfItWasWaiting) {
  WatchedRanks ranks = waiting_job(4, 4);
  ranks[3].heard_at = now - 119;
  EXPECT_THAT(diagnose(ranks),
              StartsWith("rank 3 (node17, GPU 3) has made no progress for 120 s (no heartbeat"));
}

TEST(Diagnosis, NamesAWholeNodeAmongAThousandRanks) {
  WatchedRanks ranks = waiting_job(1000, 8);
  for (int rank = 8; rank < 16; ++rank) ranks[rank].heard_at = long_ago + rank / 4.0;
  EXPECT_THAT(diagnose(ranks), StartsWith("ranks 8-15 (node18) have made no progress"));
  EXPECT_THAT(diagnose(ranks), HasSubstr("992 ranks wait for them"));
}

TEST(Diagnosis, BlamesItsOwnNodeWhenAllOthersFallSilent) {
  WatchedRanks ranks = waiting_job(6, 2);
  for (int rank = 2; rank < 6; ++rank) ranks[rank].heard_at = long_ago;
  EXPECT_THAT(diagnose(ranks),
              StartsWith("ranks 0-1 (node17) have made no progress for 120 s (cut off"));
}

TEST(Diagnosis, NamesAGpuThatNeverReachesTheCollective) {
  WatchedRanks ranks = waiting_job(4, 4);
  ranks[1].last.collectives.reached = 1881;
  EXPECT_THAT(diagnose(ranks), StartsWith("rank 1 (node17, GPU 1) has made no progress"));
  EXPECT_THAT(diagnose(ranks), HasSubstr("ranks 0, 2-3 wait in NCCL all-reduce 1882"));
}

TEST(Diagnosis, AdvisesWhenAllAreInsideNccl) {
  EXPECT_THAT(diagnose(waiting_job(4, 4)), HasSubstr("NCCL_P2P_DISABLE=1"));
}

TEST(Diagnosis, ShowsCollectivesThatDoNotMatch) {
  WatchedRanks ranks = waiting_job(3, 4);
  ranks[1].last.collectives.pending = "NCCL all-reduce 1882 of 9 fp32 values";
  EXPECT_THAT(diagnose(ranks), HasSubstr("of 9 fp32 values (step 431, the update) on rank 1"));
}

TEST(Diagnosis, ForgetsRanksThatHaveLeft) {
  WatchedRanks ranks = waiting_job(2, 2);
  ranks[0].advanced_at = now;
  ranks[1].heard_at = long_ago;
  ranks[1].has_left = true;
  EXPECT_EQ(diagnose(ranks), "");
}

TEST(Diagnosis, KeepsAHeartbeatWholeOnTheWire) {
  const Fields message = waiting_job(1, 1)[0].last.to_message();
  EXPECT_EQ(Heartbeat::from_message(unpack(pack(message))).to_message(), message);
  EXPECT_THAT(unpack(pack(message).substr(0, 20)), testing::IsEmpty());
}

TEST(CollectiveLog, ShowsWhereTheFinishedOnesEnd) {
  for (int ticket = 1; ticket <= 900; ++ticket) {
    collective_log::started("MPI", "all-gather", ticket, {nullptr, DType::bf16, 1, ticket});
    if (ticket <= 700) collective_log::finished(ticket);
  }
  const collective_log::Summary summary = collective_log::summary();
  EXPECT_EQ(summary.reached, 900);
  EXPECT_EQ(summary.pending, "MPI all-gather 701 of 701 bf16 values");
  EXPECT_THAT(summary.recent,
              HasSubstr("700 bf16 values in step 0: finished\n  MPI all-gather 701"));
  collective_log::reached(702);
  EXPECT_EQ(collective_log::summary().reached, 702);
}

}  // namespace
}  // namespace lockstep

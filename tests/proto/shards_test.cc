#include "proto/wire/shards.h"

#include <gtest/gtest.h>

#include <random>

namespace gradserve {
namespace {

TEST(Split, GivesEachRowToOneShardAndNoneAnExtraRowTooMany) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const uint32_t shards = 1 + random() % 12;
    const std::array<int64_t, 2> shape = {static_cast<int64_t>(random() % 40),
                                          static_cast<int64_t>(random() % 600)};
    const Split split(std::to_string(trial), shape, shards);
    std::vector<int> holders(shape[0]);
    for (uint32_t shard = 0; shard < shards; ++shard) {
      const RowRange rows = split.RowsOf(shard);
      for (uint64_t row = rows.first; row < rows.first + rows.count; ++row) {
        ++holders.at(row);
        ASSERT_EQ(split.ShardOf(row), shard);
      }
      if (shape[1] >= 256) {
        ASSERT_LE(rows.count, (shape[0] + shards - 1) / shards);
      }
    }
    ASSERT_EQ(holders, std::vector(shape[0], 1));
  }
}

TEST(Split, TakesTheLargestShapes) {
  const Split split("w", std::array<int64_t, 1>{int64_t{1} << 40}, kMaxShards);
  const uint32_t last = split.ShardOf(split.rows() - 1);
  EXPECT_EQ(split.RowsOf(last).first + split.RowsOf(last).count, split.rows());
  EXPECT_EQ(Split("w", std::array<int64_t, 2>{INT64_MAX, 0}, 1).RowsOf(0).count, INT64_MAX);
}

}  // namespace
}  // namespace gradserve

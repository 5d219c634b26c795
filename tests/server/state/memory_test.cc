#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "proto/wire/magnitude.h"
#include "server/state/memory_budget.h"
#include "server/state/payload.h"

namespace gradserve {
namespace {

TEST(MemoryBudget, ServesWaitersInTurnAndBoundsTheirNumber) {
  MemoryBudget memory(100);
  std::vector<Reservation> granted;
  const auto keep = [&](Reservation reservation) { granted.push_back(std::move(reservation)); };
  const std::array<char, 3> waiters{};
  auto held = memory.TryReserve(60);
  EXPECT_FALSE(memory.ReserveInTurn(50, waiters.data(), keep).value());
  EXPECT_FALSE(memory.ReserveInTurn(10, &waiters[1], keep).value()) << "it fits, but comes second";
  EXPECT_TRUE(absl::IsUnavailable(memory.ReserveInTurn(1, &waiters[2], keep).status()));
  EXPECT_TRUE(memory.starved());

  held.reset();
  EXPECT_EQ(granted.size(), 2U);
  EXPECT_EQ(memory.used(), 60U);
  EXPECT_FALSE(memory.Withdraw(waiters.data()));
}

TEST(MemoryBudget, AWaiterThatLeavesUnblocksTheNext) {
  MemoryBudget memory(100);
  const auto held = memory.TryReserve(60);
  const std::array<char, 2> waiters{};
  bool served = false;
  ASSERT_TRUE(memory.ReserveInTurn(50, waiters.data(), [](auto) { FAIL(); }).ok());
  ASSERT_TRUE(memory.ReserveInTurn(10, &waiters[1], [&](auto) { served = true; }).ok());
  EXPECT_TRUE(memory.Withdraw(waiters.data()));
  EXPECT_TRUE(served);
}

TEST(Payload, FindsABadValueHoweverTheBytesAreCut) {
  MemoryBudget memory(1 << 20);
  for (const float odd : {NAN, -INFINITY, std::nextafter(kMaxMagnitude, INFINITY), kMaxMagnitude}) {
    for (size_t piece = 1; piece < 10; ++piece) {
      for (size_t position = 0; position < 40; ++position) {
        std::vector<float> values(40);
        std::iota(values.begin(), values.end(), 0.1F);
        values[position] = odd;
        Payload payload(values.size(), *memory.TryReserve(160));
        for (auto rest = std::as_bytes(std::span(values)); !rest.empty();) {
          const size_t size = std::min(piece, rest.size());
          payload.Append(rest.first(size));
          rest = rest.subspan(size);
        }
        ASSERT_EQ(payload.within_bound(), odd == kMaxMagnitude);
        ASSERT_EQ(payload.FindOutside({0, 40}, -100, 100), position);
      }
    }
  }
}

}  // namespace
}  // namespace gradserve

#include "server/state/dense_state.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

using Floats = std::vector<float>;

Floats Flatten(const std::vector<Segment>& segments) {
  Floats values;
  for (const Segment& part : segments)
    values.insert(values.end(), part.values.begin(), part.values.end());
  return values;
}

// A DenseState beside plain vectors that take the same steps one tensor at a time.
class DenseStateTest : public testing::TestWithParam<size_t> {
 protected:
  struct Plain {
    std::array<Floats, 1 + kSlots> columns;
    uint32_t group;
    uint64_t steps = 0;
  };

  DenseStateTest() {
    for (const char* text : {"adam { lr: 0.1 amsgrad: true }", "sgd { lr: 0.5 }"}) {
      auto optimizer = Parse<v1::Optimizer>(text);
      rules_.push_back(Rule::Make(optimizer).value());
    }
  }

  void Apply(DenseChange change, const Floats& values) {
    Payload payload(values.size(), *memory_.TryReserve(values.size() * sizeof(float)));
    payload.Append(std::as_bytes(std::span(values)));
    DensePlan plan = state_.Plan(std::move(change));
    const size_t planned = plan.growth_bytes + plan.copy_bytes;
    const size_t before = memory_.used();
    const DenseUpdate update =
        state_.Apply(std::move(plan), payload, *memory_.TryReserve(planned), ++version_);
    EXPECT_EQ(memory_.used(), before + planned) << "the plan reserved too much";
    size_t reached = 0;
    EXPECT_TRUE(update.Run(
        pool_, [&](size_t position) { EXPECT_GT(position, std::exchange(reached, position)); }));
  }

  void AppendRandom(size_t count, Floats& values) {
    for (size_t i = 0; i < count; ++i) values.push_back(static_cast<float>(random_() % 201) - 100);
  }

  void Add(const std::vector<size_t>& counts) {
    DenseChange change{.rules = rules_};
    Floats values;
    for (const size_t count : counts) {
      const auto id = static_cast<uint32_t>(plain_.size());
      const uint32_t group = id / 3 % 2;
      change.added.push_back({std::to_string(id), {}, group, {0, count}});
      change.loads.push_back({id, kParameterColumn, values.size()});
      AppendRandom(count, values);
      plain_.push_back({{Floats(values.end() - static_cast<ptrdiff_t>(count), values.end()),
                         Floats(count), Floats(count), Floats(count)},
                        group});
    }
    Apply(std::move(change), values);
  }

  void Step(bool all) {
    DenseChange change;
    Floats values;
    for (uint32_t id = 0; id < plain_.size(); ++id) {
      if (!all && random_() % 3 == 0) continue;
      auto& [columns, group, steps] = plain_[id];
      const size_t source = values.size();
      change.gradients.push_back({id, source});
      AppendRandom(columns[0].size(), values);
      Operands x{.count = columns[0].size(), .gradient = values.data() + source, .step = ++steps};
      x.parameter = {columns[0].data(), columns[0].data()};
      for (size_t slot = 0; slot < kSlots; ++slot) {
        x.slots[slot] = {columns[slot + 1].data(), columns[slot + 1].data()};
      }
      rules_[group]->Update(x);
    }
    Apply(std::move(change), values);
  }

  // Everything that the state holds, and what it should be.
  std::pair<std::vector<Segment>, Floats> Snapshot() const {
    std::pair<std::vector<Segment>, Floats> snapshot;
    for (size_t id = 0; id < plain_.size(); ++id) {
      for (size_t column = 0; column < (plain_[id].group == 0 ? 4 : 1); ++column) {
        state_.Share(column, state_.tensors()[id].range, snapshot.first);
        const Floats& expected = plain_[id].columns[column];
        snapshot.second.insert(snapshot.second.end(), expected.begin(), expected.end());
      }
    }
    return snapshot;
  }

  MemoryBudget memory_{size_t{1} << 30};
  ThreadPool pool_{GetParam()};
  std::mt19937 random_{3};
  Rules rules_;
  DenseState state_;
  std::vector<Plain> plain_;
  uint64_t version_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Threads, DenseStateTest, testing::Values(1, 2, 7));

TEST_P(DenseStateTest, MatchesPlainVectorsAndLeavesSnapshotsAlone) {
  Add({5, 0, 2 * kBlockFloats + 17, 1, kBlockFloats - 30, 1000, 33});
  for (int round = 0; round < 6; ++round) {
    if (round == 3) Add({7, 300});
    const auto held = round % 2 == 0 ? Snapshot() : decltype(Snapshot()){};
    Step(/*all=*/round < 2);
    ASSERT_TRUE(Flatten(held.first) == held.second) << "a snapshot changed in round " << round;
    const auto now = Snapshot();
    ASSERT_TRUE(Flatten(now.first) == now.second) << "in round " << round;
  }
  EXPECT_EQ(memory_.used(), state_.bytes());
}

}  // namespace
}  // namespace gradserve

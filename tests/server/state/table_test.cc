#include "server/state/table.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <thread>

#include "server/optim/initial_row.h"
#include "server/optim/row_batch.h"
#include "tests/support/optimizers.h"

namespace gradserve {
namespace {

using Floats = std::vector<float>;
using Keys = std::vector<uint64_t>;

struct PlainRow {
  uint32_t steps = 0;
  uint32_t idle = 0;
  Floats floats;

  bool operator==(const PlainRow&) const = default;
};
using PlainRows = std::map<uint64_t, PlainRow>;

// A table written the obvious way, which gives each row to the rule alone.
struct PlainTable {
  void Push(const Keys& keys, const Floats& values) {
    const size_t dim = options.dim();
    std::map<uint64_t, Floats> sums;
    for (size_t i = 0; i < keys.size(); ++i) {
      sums[keys[i]].resize(dim);
      for (size_t j = 0; j < dim; ++j) sums[keys[i]][j] += values[i * dim + j];
    }
    for (PlainRows* each : {&rows, &candidates}) {
      for (auto& [key, row] : *each) ++row.idle;
    }
    for (const auto& [key, sum] : sums) {
      if (!rows.contains(key)) {
        candidates[key].idle = 0;
        if (++candidates[key].steps < options.admit_after()) continue;
        candidates.erase(key);
        rows[key].floats = Initial(key);
      }
      Update(rows[key], sum);
    }
    Expire(rows);
    Expire(candidates);
  }

  Floats Initial(uint64_t key) const {
    Floats floats(options.dim());
    InitialRow(options, key, floats.data());
    for (const auto& each : rule.accumulators()) {
      if (each) floats.insert(floats.end(), AccumulatorWidth(each, options.dim()), each->initial);
    }
    return floats;
  }

  void Update(PlainRow& row, const Floats& gradient) const {
    float* next = row.floats.data();
    Operands operands{.count = gradient.size(),
                      .gradient = gradient.data(),
                      .parameter = {next, next},
                      .step = ++row.steps,
                      .row_width = gradient.size()};
    next += gradient.size();
    for (size_t slot = 0; slot < kSlots; ++slot) {
      operands.slots[slot] = {next, next};
      next += AccumulatorWidth(rule.accumulators()[slot], gradient.size());
    }
    rule.Update(operands);
    row.idle = 0;
  }

  void Expire(PlainRows& held) const {
    std::erase_if(held, [&](const auto& entry) {
      return options.expire_after() != 0 && entry.second.idle >= options.expire_after();
    });
    while (options.max_rows() != 0 && held.size() > options.max_rows()) {
      held.erase(
          std::ranges::max_element(held, {}, [](const auto& entry) { return entry.second.idle; }));
    }
  }

  const v1::Table options;
  const Rule& rule;
  PlainRows rows;
  PlainRows candidates;
};

Floats Drain(const RowSnapshots& snapshots) {
  Floats records;
  for (const auto& snapshot : snapshots) {
    for (auto part = snapshot->Next(); !part.empty(); part = snapshot->Next())
      records.insert(records.end(), part.begin(), part.end());
  }
  return records;
}

// One version of a table, which is read later.
struct Taken {
  explicit Taken(const Table& table) {
    table.Describe(described);
    table.Snapshot(snapshots);
  }

  std::pair<PlainRows, PlainRows> Read() const {
    const Floats records = Drain(snapshots);
    EXPECT_EQ(records.size(), RecordFloats(described.dim(), described.held()));
    std::pair<PlainRows, PlainRows> held;
    for (const float* next = records.data(); next != records.data() + records.size();) {
      const bool is_row = held.first.size() < described.held().rows();
      const RowHeader header = *reinterpret_cast<const RowHeader*>(next);
      const float* start = next + kRowHeaderFloats;
      next = start + (is_row ? RecordWidth(described.dim(), described.held()) : 0);
      (is_row ? held.first : held.second)[uint64_t{header.key}] = {
          header.steps, header.age, {start, next}};
    }
    return held;
  }

  v1::Table described;
  RowSnapshots snapshots;
};

class TableTest : public testing::Test {
 protected:
  ~TableTest() override {
    table_.reset();
    EXPECT_EQ(memory_.used(), 0U);
  }

  void Make(const std::string& options, const char* optimizer = "adagrad { lr: 0.5 }") {
    auto parsed = Parse<v1::Optimizer>(optimizer);
    rule_ = Rule::Make(parsed).value();
    const auto table = Parse<v1::Table>("init: INIT_NORMAL scale: 1 seed: 3 " + options);
    table_ = std::make_unique<Table>(table, *rule_, memory_);
    plain_.emplace(PlainTable{table, *rule_});
  }

  void Push(const Keys& keys, bool mirror = true) {
    const size_t dim = table_->options().dim();
    Floats values(keys.size() * dim);
    for (float& value : values) value = static_cast<float>(random_() % 17) - 8.25F;
    Payload payload(values.size(), *memory_.TryReserve(values.size() * sizeof(float)));
    payload.Append(std::as_bytes(std::span(values)));
    const TablePlan plan =
        table_->Plan(SummedRows(keys, dim, payload, 0), TablePlan::Kind::kGradients).value();
    Reservation reservation = *memory_.TryReserve(plan.growth_bytes + plan.copy_bytes);
    EXPECT_TRUE(table_->Apply(plan, *rule_, {}, reservation));
    if (mirror) plain_->Push(keys, values);
  }

  // From the ends of the key space, and with equal low or high halves.
  Keys RandomKeys(size_t count, uint64_t different) {
    Keys keys(count);
    for (uint64_t& key : keys) {
      const uint64_t drawn = random_() % different;
      key = std::array{drawn / 3, ~(drawn / 3), drawn / 3 << 32}[drawn % 3];
    }
    return keys;
  }

  void ExpectSame() {
    ASSERT_TRUE(Taken(*table_).Read() == std::pair(plain_->rows, plain_->candidates));
  }

  // As a checkpoint and a restart do.
  void Reload() {
    const Taken taken(*table_);
    const Floats records = Drain(taken.snapshots);
    table_ = std::make_unique<Table>(plain_->options, *rule_, memory_);
    const float* next = records.data();
    const auto source = [&](std::span<float> into) {
      std::copy_n(std::exchange(next, next + into.size()), into.size(), into.begin());
      return absl::OkStatus();
    };
    ASSERT_TRUE(table_->Load(taken.described.held(), source, *rule_, /*check=*/true).ok());
  }

  MemoryBudget memory_{size_t{4} << 30};
  std::mt19937_64 random_{5};
  std::shared_ptr<const Rule> rule_;
  std::unique_ptr<Table> table_;
  std::optional<PlainTable> plain_;
};

TEST_F(TableTest, EveryRuleGivesARowTheBitsThatItWouldGetAlone) {
  for (const Variant& variant : kVariants) {
    for (const int dim : {1, 3, 16, 37, 300}) {
      SCOPED_TRACE(testing::Message() << variant.name << " " << dim);
      Make("dim: " + std::to_string(dim), variant.optimizer);
      for (int step = 0; step < 8; ++step) Push(RandomKeys(random_() % 100, 90));
      ExpectSame();
    }
  }
}

TEST_F(TableTest, AdmissionAndExpiryMatchThePlainTableAcrossReloads) {
  for (int trial = 0; trial < 60; ++trial) {
    const std::string options = "dim: 2 admit_after: " + std::to_string(1 + random_() % 3) +
                                " expire_after: " + std::to_string(random_() % 3 * 4) +
                                " max_rows: " + std::to_string(random_() % 3 * 25);
    SCOPED_TRACE(options);
    Make(options);
    for (int step = 0; step < 40 && !HasFailure(); ++step) {
      Push(RandomKeys(random_() % 4 == 0 ? 0 : random_() % 70, 150));
      if (random_() % 8 == 0) Reload();
      ExpectSame();
    }
  }
}

TEST_F(TableTest, GrowsAndShrinksThroughManyBlocksAndSegments) {
  Make("dim: 40 expire_after: 6");
  for (int step = 0; step < 10; ++step) Push(RandomKeys(5000, 100'000));
  ExpectSame();
  const size_t largest = table_->bytes();
  for (int step = 0; step < 6; ++step) Push(RandomKeys(100, 100'000));
  ExpectSame();
  EXPECT_LT(table_->bytes(), largest * 2 / 3);
}

TEST_F(TableTest, SmallPushesToALargeTableFindOldKeysAndAddNewOnes) {
  Make("dim: 200");
  for (int step = 0; step < 3; ++step) Push(RandomKeys(15'000, 200'000));
  for (int step = 0; step < 20; ++step) Push(RandomKeys(500, 200'000));
  ExpectSame();
}

TEST_F(TableTest, RowsThatStraddleThePayloadsBlocksArriveWhole) {
  Make("dim: 999");
  Push(RandomKeys(3 * kBlockFloats / 999, 2000));
  ExpectSame();
}

TEST_F(TableTest, ARowCostsAtMostItsFloatsAnd32Bytes) {
  Make("dim: 1");
  for (uint64_t start = 0; start < 1'200'000;) {
    Keys keys(100'000);
    for (uint64_t& key : keys) key = start++;
    Push(keys, /*mirror=*/false);
    // Beside a block each for the records and the index, which may be nearly empty.
    EXPECT_LE(table_->bytes(), start * (2 * sizeof(float) + 32) + 2 * kBlockFloats * sizeof(float));
  }
  EXPECT_EQ(table_->size(), 1'200'000U);
}

TEST_F(TableTest, ALookupStoresNothingAndTellsStoredRowsFromInitialOnes) {
  Make("dim: 3");
  Push({7});
  Payload values = Payload::Scratch(6, *memory_.TryReserve(6 * sizeof(float)));
  std::string found(2, '?');
  table_->Lookup(Keys{8, 7}, values, 0, found.data());
  EXPECT_EQ(found, std::string("\0\1", 2));
  EXPECT_TRUE(std::ranges::equal(values.View({0, 3}), std::span(plain_->Initial(8).data(), 3)));
  EXPECT_TRUE(std::ranges::equal(values.View({3, 3}), std::span(plain_->rows[7].floats).first(3)));
  ExpectSame();
}

TEST_F(TableTest, ASnapshotKeepsItsVersionWhileAnotherThreadSteps) {
  Make("dim: 30 expire_after: 3 admit_after: 2");
  for (int round = 0; round < 6; ++round) {
    const Taken early(*table_);
    const Taken late(*table_);
    const std::pair expected(plain_->rows, plain_->candidates);
    std::jthread reader([&] { EXPECT_TRUE(early.Read() == expected); });
    for (int step = 0; step < 3; ++step) Push(RandomKeys(round % 3 == 2 ? 50 : 6000, 9000));
    EXPECT_TRUE(late.Read() == expected);
  }
}

TEST_F(TableTest, RecordsOfAnotherWidthAreRefused) {
  Make("dim: 1");
  const auto records = Parse<v1::TableRecords>("rows: 1 accumulators { width: 1000000 }");
  const auto source = [](std::span<float>) { return absl::OkStatus(); };
  EXPECT_TRUE(absl::IsInvalidArgument(table_->Load(records, source, *rule_, /*check=*/false)));
}

TEST(InitialRow, HasItsDistributionAndDependsOnTheSeedAndTheKey) {
  for (const auto& [init, deviation, kurtosis] :
       {std::tuple("INIT_UNIFORM", 2 / std::sqrt(3.0), 1.8), std::tuple("INIT_NORMAL", 2.0, 3.0)}) {
    auto table = Parse<v1::Table>(std::string("dim: 5 scale: 2 seed: 1 init: ") + init);
    constexpr size_t kRows = 40'000;
    Floats values(5 * kRows);
    for (uint64_t key = 0; key < kRows; ++key) InitialRow(table, key, &values[5 * key]);
    const auto mean = [&](const auto& of) {
      double sum = 0;
      for (size_t i = 0; i + 5 < values.size(); ++i) sum += of(&values[i]);
      return sum / static_cast<double>(values.size());
    };
    EXPECT_NEAR(mean([](const float* x) { return *x; }), 0, 0.02);
    EXPECT_NEAR(mean([](const float* x) { return *x * *x; }), deviation * deviation, 0.05);
    EXPECT_NEAR(mean([](const float* x) { return std::pow(*x, 4); }) / std::pow(deviation, 4),
                kurtosis, 0.1);
    for (const int apart : {1, 4, 5})
      EXPECT_NEAR(mean([=](const float* x) { return *x * x[apart]; }), 0, 0.04);

    Floats other(5);
    table.set_seed(2);
    InitialRow(table, 0, other.data());
    EXPECT_EQ(std::ranges::find_first_of(other, std::span(values).first(50)), other.end());
  }
}

}  // namespace
}  // namespace gradserve

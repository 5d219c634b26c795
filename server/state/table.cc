#include "server/state/table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "server/optim/copy_floats.h"
#include "server/optim/initial_row.h"
#include "server/optim/row_batch.h"

namespace gradserve {
namespace {

constexpr uint32_t kWaiting = kNoRow - 1;
constexpr uint32_t kMostSteps = INT32_MAX;

Expiry ExpiryOf(const v1::Table& options, uint64_t shards = 1) {
  return {options.expire_after(),
          static_cast<uint32_t>((options.max_rows() + shards - 1) / shards)};
}

// Calls `visit(i)` for each of `rows`, with the first `floats` of those ahead on their way to
// cache.
void VisitRows(const RowStore& store, std::span<const uint32_t> rows, size_t floats,
               const auto& visit) {
  const size_t bytes = std::min<size_t>((kRowHeaderFloats + floats) * sizeof(float), 2048);
  const size_t ahead = std::clamp<size_t>(8192 / bytes, 4, 32);
  constexpr size_t kAtOnce = 128;
  std::array<const char*, kAtOnce> starts;
  for (size_t first = 0; first < rows.size(); first += kAtOnce) {
    const size_t count = std::min(kAtOnce, rows.size() - first);
    for (size_t i = 0; i < count; ++i) {
      const uint32_t row = rows[first + i];
      starts[i] = row < kWaiting ? reinterpret_cast<const char*>(&store.header(row))
                                 : reinterpret_cast<const char*>(&starts);
    }
    // A prefetch holds the core up until its page is translated. Back to back, those waits overlap.
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(starts[i], 0, /*locality=*/2);
    for (size_t i = 0; i < count + ahead; ++i) {
      if (i < count && bytes > 32) {
        for (size_t offset = 0; offset < bytes; offset += 64)
          __builtin_prefetch(starts[i] + offset);
        __builtin_prefetch(starts[i] + bytes - 1);
      }
      if (i >= ahead) visit(first + i - ahead);
    }
  }
}

}  // namespace

Table::Table(v1::Table options, const Rule& rule, MemoryBudget& memory, uint32_t shards)
    : options_(std::move(options)),
      memory_(memory),
      accumulators_(rule.accumulators()),
      rows_(RowWidth(rule, options_.dim()), ExpiryOf(options_, shards), memory),
      candidates_(0, ExpiryOf(options_, shards), memory) {}

bool Table::Suits(const Rule& rule) const {
  const auto used = [](const auto& accumulator) { return accumulator.has_value(); };
  return std::ranges::equal(accumulators_, rule.accumulators(), {}, used, used);
}

void Table::Describe(v1::Table& table) const {
  table = options_;
  v1::TableRecords& held = *table.mutable_held();
  held.set_rows(rows_.size());
  held.set_candidates(candidates_.size());
  for (const auto& accumulator : accumulators_) {
    if (!accumulator) continue;
    v1::TableRecords::Accumulator& described = *held.add_accumulators();
    described.set_name(std::string(accumulator->name));
    described.set_width(AccumulatorWidth(accumulator, options_.dim()));
  }
}

absl::StatusOr<TablePlan> Table::Plan(SummedRows pushed, TablePlan::Kind kind) const {
  if (ExpiryOf(options_).any()) pushed.SortByKey();
  TablePlan plan{kind, std::move(pushed)};
  const std::span<const uint64_t> keys = plan.pushed.keys();
  plan.rows = rows_.index().Guess(keys);
  // In a large table, reading a record is the dear part. With memory to spare, take every key to be
  // new, and leave that to Apply, which can work meanwhile.
  const size_t most_growth = rows_.GrowthFor(keys.size());
  if (options_.admit_after() <= 1 && !ExpiryOf(options_).any() &&
      most_growth < rows_.bytes() / 16 && memory_.CouldFit(rows_.bytes() / 4).ok()) {
    plan.added = keys.size();
  } else {
    CountNewKeys(plan);
  }
  if (std::max(rows_.size(), candidates_.size()) + keys.size() > kMaxRows) {
    return absl::ResourceExhaustedError(absl::StrCat("expected at most ", kMaxRows, " rows"));
  }
  plan.growth_bytes = rows_.GrowthFor(plan.added) + candidates_.GrowthFor(plan.new_candidates);
  plan.copy_bytes = rows_.CopiesFor(keys.size(), plan.added) +
                    candidates_.CopiesFor(keys.size(), plan.new_candidates);
  return plan;
}

void Table::CountNewKeys(TablePlan& plan) const {
  const bool admits_all = options_.admit_after() <= 1 || plan.kind != TablePlan::Kind::kGradients;
  VisitRows(rows_, plan.rows, 0, [&](size_t i) {
    const uint64_t key = plan.pushed.keys()[i];
    plan.rows[i] = rows_.index().Confirm(key, plan.rows[i]);
    if (plan.rows[i] != kNoRow) return;
    const uint32_t candidate = admits_all ? kNoRow : candidates_.index().Find(key);
    const uint32_t pushes = candidate == kNoRow ? 1 : candidates_.header(candidate).steps + 1;
    if (admits_all || pushes >= options_.admit_after()) {
      ++plan.added;
    } else {
      plan.rows[i] = kWaiting;
      plan.new_candidates += candidate == kNoRow ? 1 : 0;
    }
  });
}

bool Table::Apply(const TablePlan& plan, const Rule& rule, const Operands& scalars,
                  Reservation& reservation) {
  if (options_.admit_after() > 1) CountCandidates(plan, reservation);
  rows_.Begin(plan.added, reservation);
  bool in_range = true;
  if (!plan.rows.empty()) {
    const size_t dim = options_.dim();
    const std::span<const uint64_t> keys = plan.pushed.keys();
    const std::vector<float> fresh =
        plan.added > 0 ? InitialAccumulators(rule) : std::vector<float>();
    RowBatch batch(rule, dim, scalars);
    VisitRows(rows_, plan.rows, rows_.record_floats() - kRowHeaderFloats, [&](size_t i) {
      if (plan.rows[i] == kWaiting) return;
      uint32_t row = rows_.index().Confirm(keys[i], plan.rows[i]);
      if (row == kNoRow) {
        if (i + 16 < keys.size()) rows_.index().Prefetch(keys[i + 16]);
        row = rows_.Add(keys[i], reservation);
        InitialRow(options_, keys[i], rows_.values(row));
        std::ranges::copy(fresh, rows_.values(row) + dim);
      } else if (plan.kind == TablePlan::Kind::kValuesOfNewRows) {
        return;
      } else {
        rows_.Touch(row, reservation);
      }
      if (plan.kind == TablePlan::Kind::kGradients) {
        RowHeader& header = rows_.header(row);
        header.steps += header.steps < kMostSteps ? 1 : 0;
        batch.Add(rows_.values(row), plan.pushed[i], header.steps);
      } else {
        std::copy_n(plan.pushed[i], dim, rows_.values(row));
      }
    });
    in_range = batch.Finish();
  }
  rows_.End(reservation);
  return in_range;
}

void Table::CountCandidates(const TablePlan& plan, Reservation& reservation) {
  candidates_.Begin(plan.new_candidates, reservation);
  for (size_t i = 0; i < plan.rows.size(); ++i) {
    if (plan.rows[i] < kWaiting) continue;
    const uint64_t key = plan.pushed.keys()[i];
    uint32_t candidate = candidates_.index().Find(key);
    if (plan.rows[i] == kNoRow) {
      if (candidate != kNoRow) candidates_.Remove(candidate, reservation);
      continue;
    }
    if (candidate == kNoRow) candidate = candidates_.Add(key, reservation);
    candidates_.Touch(candidate, reservation);
    ++candidates_.header(candidate).steps;
  }
  candidates_.End(reservation);
}

std::vector<float> Table::InitialAccumulators(const Rule& rule) const {
  std::vector<float> values;
  for (const auto& accumulator : rule.accumulators()) {
    if (!accumulator) continue;
    values.insert(values.end(), AccumulatorWidth(accumulator, options_.dim()),
                  accumulator->initial);
  }
  return values;
}

void Table::Lookup(std::span<const uint64_t> keys, Payload& values, size_t position,
                   char* found) const {
  const size_t dim = options_.dim();
  const std::vector<uint32_t> rows = rows_.index().Guess(keys);
  std::vector<float> initial(dim);
  VisitRows(rows_, rows, dim, [&](size_t i) {
    const uint32_t row = rows_.index().Confirm(keys[i], rows[i]);
    const bool stored = row != kNoRow;
    found[i] = stored ? 1 : 0;
    if (!stored) InitialRow(options_, keys[i], initial.data());
    const float* from = stored ? rows_.values(row) : initial.data();
    const Range to{position + i * dim, dim};
    const bool narrow = dim <= 16 && to.offset_in_block() + dim <= kBlockFloats;
    narrow ? CopyFloats(from, dim, values.Mutable(to).data()) : values.CopyFrom(from, to);
  });
}

void Table::Snapshot(RowSnapshots& snapshots) const {
  for (const RowStore* store : {&rows_, &candidates_}) {
    if (store->size() != 0) snapshots.push_back(store->Snapshot());
  }
}

absl::Status Table::Load(const v1::TableRecords& records, const FloatSource& source,
                         const Rule& rule, bool check) {
  if (std::max(records.rows(), records.candidates()) > kMaxRows ||
      (!records.accumulators().empty() &&
       RecordWidth(options_.dim(), records) != RowWidth(rule, options_.dim()))) {
    return absl::InvalidArgumentError("its records are too many, or of the wrong width");
  }
  GS_ASSIGN_OR_RETURN(Reservation reservation,
                      memory_.Reserve(rows_.GrowthFor(records.rows()) +
                                      candidates_.GrowthFor(records.candidates())));
  const auto fill = [&](RowStore& store, size_t count, size_t width,
                        std::span<const float> defaults) -> absl::Status {
    store.Begin(count, reservation);
    std::vector<float> batch;
    while (store.size() < count) {
      batch.resize(std::min(count - store.size(), kBlockFloats / 4 / width) * width);
      GS_RETURN_IF_ERROR(source(batch));
      if (check) GS_RETURN_IF_ERROR(CheckRecords(batch, width, rule));
      if (!store.Load(batch, width, defaults, reservation)) {
        return absl::InvalidArgumentError("its records hold a key twice");
      }
    }
    store.FinishLoading();
    return absl::OkStatus();
  };
  GS_RETURN_IF_ERROR(
      fill(rows_, records.rows(), kRowHeaderFloats + RecordWidth(options_.dim(), records),
           records.accumulators().empty() ? InitialAccumulators(rule) : std::vector<float>()));
  return fill(candidates_, records.candidates(), kRowHeaderFloats, {});
}

absl::Status Table::CheckRecords(std::span<const float> records, size_t width,
                                 const Rule& rule) const {
  for (; !records.empty(); records = records.subspan(width)) {
    const auto& header = reinterpret_cast<const RowHeader&>(records[0]);
    std::span<const float> rest = records.subspan(kRowHeaderFloats, width - kRowHeaderFloats);
    bool valid = header.steps <= kMostSteps;
    const auto take = [&](size_t count, float min, float max) {
      if (rest.empty()) return;
      for (const float value : rest.first(count)) valid &= value >= min && value <= max;
      rest = rest.subspan(count);
    };
    take(options_.dim(), -kMaxMagnitude, kMaxMagnitude);
    for (const auto& each : rule.accumulators()) {
      if (each) take(AccumulatorWidth(each, options_.dim()), each->min, each->max);
    }
    if (valid) continue;
    return WithReason(absl::InvalidArgumentError(absl::StrCat(
                          "key ", uint64_t{header.key}, " has a NaN, or a value out of range")),
                      v1::REASON_BAD_VALUE);
  }
  return absl::OkStatus();
}

}  // namespace gradserve

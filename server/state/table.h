// A keyed table: rows with their accumulators beside them, and the keys that wait for admission.
// Not thread-safe, but its snapshots may be read anywhere.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/optim/rule.h"
#include "server/state/row_store.h"
#include "server/state/summed_rows.h"

namespace gradserve {

inline constexpr size_t kMaxRows = 4'000'000'000;

// Fills its argument with the next floats of some data.
using FloatSource = std::function<absl::Status(std::span<float>)>;

// One step of a table, with the memory that it takes.
struct TablePlan {
  enum class Kind { kGradients, kValues, kValuesOfNewRows };

  Kind kind = Kind::kGradients;
  SummedRows pushed;
  std::vector<uint32_t> rows;  // For each key: a guess at its row, or a mark that it must wait.
  size_t added = 0;            // At most.
  size_t new_candidates = 0;
  size_t growth_bytes = 0;
  size_t copy_bytes = 0;
};

class Table {
 public:
  // `options` have their defaults filled in. Every `rule` that is passed later must have the same
  // accumulators as this one. One of several `shards` keeps its share of `max_rows`.
  Table(v1::Table options, const Rule& rule, MemoryBudget& memory, uint32_t shards = 1);

  const v1::Table& options() const { return options_; }
  size_t size() const { return rows_.size(); }
  size_t bytes() const { return rows_.bytes() + candidates_.bytes(); }
  bool Suits(const Rule& rule) const;
  void Describe(v1::Table& table) const;

  absl::StatusOr<TablePlan> Plan(SummedRows pushed, TablePlan::Kind kind) const;
  // Of `scalars`, only the gradient's scale and the rate's factor are used. False if a parameter
  // saturated.
  bool Apply(const TablePlan& plan, const Rule& rule, const Operands& scalars,
             Reservation& reservation);

  // Writes a row for each key from `position` on, and sets `found`.
  void Lookup(std::span<const uint64_t> keys, Payload& values, size_t position, char* found) const;

  // Appends what holds the records that Describe counts now.
  void Snapshot(RowSnapshots& snapshots) const;
  // Fills a new table. `records` lists all of its accumulators, or none. With `check`, refuses
  // values that the rule could not have stored.
  absl::Status Load(const v1::TableRecords& records, const FloatSource& source, const Rule& rule,
                    bool check);

 private:
  void CountNewKeys(TablePlan& plan) const;
  void CountCandidates(const TablePlan& plan, Reservation& reservation);
  std::vector<float> InitialAccumulators(const Rule& rule) const;
  absl::Status CheckRecords(std::span<const float> records, size_t width, const Rule& rule) const;

  const v1::Table options_;
  MemoryBudget& memory_;
  const Accumulators accumulators_;
  RowStore rows_;
  RowStore candidates_;  // `steps` counts their pushes.
};

}  // namespace gradserve

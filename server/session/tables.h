// A session's keyed tables by name, and the checks on requests about them. Not thread-safe.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradserve/v1/calls.pb.h"
#include "server/session/groups.h"
#include "server/session/payload_cursor.h"
#include "server/state/table.h"

namespace gradserve {

// A change that has been validated.
struct TableChange {
  // New tables, and those that take an old one's place. They hold their memory already.
  std::map<std::string, std::unique_ptr<Table>> installed;
  std::map<std::string, TablePlan> plans;
};

class Tables {
 public:
  using Map = std::map<std::string, std::unique_ptr<Table>>;

  // `shard` must outlive it.
  explicit Tables(const v1::Shard& shard) : shard_(shard) {}

  const Map& all() const { return tables_; }
  Table* Find(const std::string& name) const;
  size_t bytes() const;
  size_t row_count() const;

  // A table's rows have no room for an accumulator that comes into use.
  absl::Status CheckRules(const Groups& groups) const;
  // Fails on a key that another shard holds.
  absl::Status CheckKeys(const v1::Rows& rows) const;
  // Appends a phrase if the session lacks `given`, or has it with other options.
  absl::Status Compare(const v1::Table& given, std::vector<std::string>& differences) const;

  // `groups` already has the edit's settings, and `cursor` is past its tensors.
  absl::StatusOr<TableChange> ValidateEdit(const v1::EditRequest& edit, PayloadCursor& cursor,
                                           const Groups& groups, MemoryBudget& memory) const;
  // A step ages every table, so it needs a plan for each that can expire.
  absl::StatusOr<TableChange> PlanStep(std::map<std::string, SummedRows> gradients) const;

  // False if a parameter saturated.
  bool Apply(TableChange change, const Groups& groups, const Operands& scalars,
             Reservation& reservation);

 private:
  const v1::Shard& shard_;
  Map tables_;
};

const Rule& RuleOf(const Table& table, const Groups& groups);

// What the name in a v1::Rows stands for: a table, or else a tensor.
struct RowOwner {
  const Table* table = nullptr;
  uint32_t tensor = 0;
  size_t width = 0;
};

// Checks the width of `rows`, and its keys.
absl::StatusOr<RowOwner> FindOwner(const v1::Rows& rows, const DenseState& state,
                                   const Tables& tables);

}  // namespace gradserve

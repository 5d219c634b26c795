#include "server/session/tables.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/checksum.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/differences.h"
#include "server/session/limits.h"

namespace gradserve {
namespace {

absl::StatusOr<v1::Table> WithDefaults(v1::Table table) {
  const std::string& name = table.name();
  GS_RETURN_IF_ERROR(CheckName("table", name));
  table.clear_held();
  table.DiscardUnknownFields();
  if (table.init() == v1::INIT_UNSPECIFIED) table.set_init(v1::INIT_ZEROS);
  if (!table.has_scale()) table.set_scale(0.01);
  if (!table.has_seed()) table.set_seed(Checksum(std::as_bytes(std::span(name))));
  table.set_admit_after(std::max(table.admit_after(), 1U));
  if (table.dim() == 0 || table.dim() > kMaxDim) {
    return Invalid("table", name, "has dim ", table.dim(), "; expected 1 to ", kMaxDim);
  }
  if (!v1::Init_IsValid(table.init()))
    return Invalid("table", name, "has an init that this server lacks");
  if (!(table.scale() >= 1e-20 && table.scale() <= 1e6)) {
    return Invalid("table", name, "has scale ", table.scale(),
                   "; expected a number in [1e-20, 1e+06]");
  }
  if (std::max(table.admit_after(), table.expire_after()) > RowStore::kOldest) {
    return Invalid("table", name, "has an admit_after or expire_after past ", RowStore::kOldest);
  }
  return table;
}

std::vector<std::pair<const char*, std::string>> OptionsOf(const v1::Table& table) {
  return {{"dim", absl::StrCat(table.dim())},
          {"group", Quote(table.group())},
          {"init", absl::AsciiStrToLower(v1::Init_Name(table.init()).substr(5))},
          {"scale", NumberText(table.scale())},
          {"seed", absl::StrCat(table.seed())},
          {"admit_after", absl::StrCat(table.admit_after())},
          {"expire_after", absl::StrCat(table.expire_after())},
          {"max_rows", absl::StrCat(table.max_rows())}};
}

absl::Status Elsewhere(const v1::Rows& rows, uint64_t key) {
  return absl::InvalidArgumentError(
      absl::StrCat("key ", key, " of ", Quote(rows.name()), " belongs to another shard"));
}

// A new table with the options of `old`, and these records.
absl::StatusOr<std::unique_ptr<Table>> Refill(const Table& old, const v1::TableRecords& records,
                                              PayloadCursor& cursor, const Rule& rule,
                                              MemoryBudget& memory, uint32_t shards) {
  v1::Table held;
  old.Describe(held);
  const auto text = [](const auto& accumulator) { return accumulator.SerializeAsString(); };
  if (!records.accumulators().empty() &&
      !std::ranges::equal(records.accumulators(), held.held().accumulators(), {}, text, text)) {
    return absl::InvalidArgumentError("its records have other accumulators than its rule");
  }
  // Checked here too, so that RecordFloats cannot overflow.
  if (std::max(records.rows(), records.candidates()) > kMaxRows ||
      (records.candidates() != 0 && held.admit_after() == 1)) {
    return absl::InvalidArgumentError("its records have more rows or candidates than it can");
  }
  GS_ASSIGN_OR_RETURN(const FloatSource source, cursor.TakeRaw(RecordFloats(held.dim(), records)));
  auto table = std::make_unique<Table>(old.options(), rule, memory, shards);
  GS_RETURN_IF_ERROR(table->Load(records, source, rule, /*check=*/true));
  return table;
}

}  // namespace

const Rule& RuleOf(const Table& table, const Groups& groups) {
  return *groups.rules()[*groups.Find(table.options().group())];
}

Table* Tables::Find(const std::string& name) const {
  const auto found = tables_.find(name);
  return found != tables_.end() ? found->second.get() : nullptr;
}

size_t Tables::bytes() const {
  size_t bytes = 0;
  for (const auto& [name, table] : tables_) bytes += table->bytes();
  return bytes;
}

size_t Tables::row_count() const {
  size_t count = 0;
  for (const auto& [name, table] : tables_) count += table->size();
  return count;
}

absl::Status Tables::CheckRules(const Groups& groups) const {
  for (const auto& [name, table] : tables_) {
    if (table->Suits(RuleOf(*table, groups))) continue;
    return absl::FailedPreconditionError(
        "table " + Quote(name) +
        " cannot gain or lose an accumulator, as when momentum moves to or from 0");
  }
  return absl::OkStatus();
}

absl::Status Tables::CheckKeys(const v1::Rows& rows) const {
  if (shard_.count() == 0) return absl::OkStatus();
  for (const uint64_t key : rows.keys()) {
    if (ShardOfKey(key, shard_.count()) != shard_.index()) return Elsewhere(rows, key);
  }
  return absl::OkStatus();
}

absl::Status Tables::Compare(const v1::Table& given, std::vector<std::string>& differences) const {
  GS_ASSIGN_OR_RETURN(const v1::Table options, WithDefaults(given));
  const Table* held = Find(given.name());
  if (held == nullptr) {
    differences.push_back("table " + Quote(given.name()) + " is not in the session");
    return absl::OkStatus();
  }
  const auto theirs = OptionsOf(options);
  const auto ours = OptionsOf(held->options());
  for (size_t i = 0; i < ours.size(); ++i) {
    if (theirs[i].second == ours[i].second) continue;
    differences.push_back(absl::StrCat(ours[i].first, " of table ", Quote(given.name()), " is ",
                                       theirs[i].second, ", but the session has ", ours[i].second));
  }
  return absl::OkStatus();
}

absl::StatusOr<TableChange> Tables::ValidateEdit(const v1::EditRequest& edit, PayloadCursor& cursor,
                                                 const Groups& groups, MemoryBudget& memory) const {
  TableChange change;
  for (const v1::Table& given : edit.tables()) {
    if (Find(given.name()) != nullptr) {
      std::vector<std::string> differences;
      GS_RETURN_IF_ERROR(Compare(given, differences));
      if (!differences.empty()) return MismatchError(differences);
      continue;
    }
    GS_ASSIGN_OR_RETURN(const v1::Table options, WithDefaults(given));
    const absl::StatusOr<uint32_t> group = groups.Find(given.group());
    if (!group.ok()) return Annotate(group.status(), "table " + Quote(given.name()));
    if (tables_.size() + change.installed.size() == kMaxTables) {
      return absl::ResourceExhaustedError(absl::StrCat("expected at most ", kMaxTables, " tables"));
    }
    auto table =
        std::make_unique<Table>(options, *groups.rules()[*group], memory, ShardCount(shard_));
    if (!change.installed.emplace(given.name(), std::move(table)).second) {
      return Invalid("table", given.name(), "is listed twice");
    }
  }

  const auto find = [&](const std::string& name) -> absl::StatusOr<const Table*> {
    if (change.plans.contains(name)) return Invalid("table", name, "is listed twice");
    const auto added = change.installed.find(name);
    const Table* table = added != change.installed.end() ? added->second.get() : Find(name);
    if (table == nullptr) return absl::InvalidArgumentError("no table " + Quote(name));
    return table;
  };
  for (const v1::Rows& rows : edit.load_rows()) {
    GS_ASSIGN_OR_RETURN(const Table* table, find(rows.name()));
    const size_t dim = table->options().dim();
    GS_RETURN_IF_ERROR(CheckWidth(rows, dim));
    GS_RETURN_IF_ERROR(CheckKeys(rows));
    GS_ASSIGN_OR_RETURN(SummedRows values, cursor.TakeRows("table", rows, dim));
    if (std::cmp_less(values.size(), rows.keys_size())) {
      return Invalid("table", rows.name(), "is given two values for one key");
    }
    using Kind = TablePlan::Kind;
    const Kind kind = edit.only_new_rows() ? Kind::kValuesOfNewRows : Kind::kValues;
    GS_ASSIGN_OR_RETURN(TablePlan plan, table->Plan(std::move(values), kind));
    change.plans.emplace(rows.name(), std::move(plan));
  }
  for (const v1::TableRecords& records : edit.records()) {
    GS_ASSIGN_OR_RETURN(const Table* old, find(records.table()));
    auto table = Refill(*old, records, cursor, RuleOf(*old, groups), memory, ShardCount(shard_));
    if (!table.ok()) return Annotate(table.status(), "table " + Quote(records.table()));
    change.installed[records.table()] = *std::move(table);
  }
  return change;
}

absl::StatusOr<TableChange> Tables::PlanStep(std::map<std::string, SummedRows> gradients) const {
  TableChange change;
  for (const auto& [name, table] : tables_) {
    const v1::Table& options = table->options();
    auto rows = gradients.extract(name);
    if (!rows && options.expire_after() == 0 && options.max_rows() == 0) continue;
    auto plan =
        table->Plan(rows ? std::move(rows.mapped()) : SummedRows(), TablePlan::Kind::kGradients);
    if (!plan.ok()) return Annotate(plan.status(), "table " + Quote(name));
    change.plans.emplace(name, *std::move(plan));
  }
  return change;
}

bool Tables::Apply(TableChange change, const Groups& groups, const Operands& scalars,
                   Reservation& reservation) {
  for (auto& entry : change.installed) tables_[entry.first] = std::move(entry.second);
  bool in_range = true;
  for (const auto& [name, plan] : change.plans) {
    Table& table = *Find(name);
    in_range &= table.Apply(plan, RuleOf(table, groups), scalars, reservation);
  }
  return in_range;
}

absl::StatusOr<RowOwner> FindOwner(const v1::Rows& rows, const DenseState& state,
                                   const Tables& tables) {
  RowOwner owner{tables.Find(rows.name())};
  if (owner.table != nullptr) {
    GS_RETURN_IF_ERROR(tables.CheckKeys(rows));
    owner.width = owner.table->options().dim();
  } else if (const std::optional<uint32_t> id = state.Find(rows.name())) {
    const DenseTensor& tensor = state.tensors()[owner.tensor = *id];
    if (tensor.shape.empty())
      return NoSuchRow(tensor.name, {}, rows.keys().empty() ? 0 : rows.keys(0));
    for (const uint64_t row : rows.keys()) {
      if (row - tensor.rows.first < tensor.rows.count) continue;
      return std::cmp_less(row, tensor.shape[0]) ? Elsewhere(rows, row)
                                                 : NoSuchRow(tensor.name, tensor.shape, row);
    }
    owner.width = FloatsInRow(tensor.shape);
  } else {
    std::vector<DenseTensor> known;
    for (const auto& [name, table] : tables.all()) known.push_back({name});
    return NoSuchTensor(rows.name(), known.empty() ? state.tensors() : known, "table or tensor");
  }
  GS_RETURN_IF_ERROR(CheckWidth(rows, owner.width));
  return owner;
}

}  // namespace gradserve

#include "server/session/validate.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/differences.h"
#include "server/session/limits.h"
#include "server/session/payload_cursor.h"

namespace gradserve {
namespace {

absl::Status CheckShape(const char* kind, const v1::Tensor& given, const DenseTensor& held) {
  if (given.shape().empty() || std::ranges::equal(given.shape(), held.shape)) {
    return absl::OkStatus();
  }
  return WrongShape(kind, held.name, ShapeOf(given), held.shape);
}

class EditValidator {
 public:
  EditValidator(PayloadCursor& cursor, const DenseState& state, const Groups& groups,
                const v1::Shard& shard)
      : cursor_(cursor), state_(state), groups_(groups), shard_(shard) {}

  absl::Status Add(const v1::Tensor& given) {
    GS_RETURN_IF_ERROR(CheckName("tensor", given.name(), kMaxTensorNameBytes));
    if (!given.accumulator().empty()) {
      return Invalid("tensor", given.name(), "names an accumulator; expected its initial values");
    }
    const absl::StatusOr<size_t> count = ElementCount(ShapeOf(given));
    if (!count.ok()) return Invalid("tensor", given.name(), count.status().message());
    const absl::StatusOr<uint32_t> group = groups_.Find(given.group());
    if (!group.ok()) return Annotate(group.status(), "tensor " + Quote(given.name()));
    if (const auto& first = groups_.rules()[*group]->accumulators()[0]; first && first->one_a_row) {
      return Invalid("tensor", given.name(), "has a rule that is for tables; give it another");
    }
    const Split split(given.name(), ShapeOf(given), ShardCount(shard_));
    DenseTensor tensor{given.name(), {given.shape().begin(), given.shape().end()}, *group};
    tensor.rows = split.RowsOf(shard_.index());
    tensor.range.count = tensor.rows.count * split.width();

    for (const std::string& alias : given.aliases()) {
      GS_RETURN_IF_ERROR(CheckName("tensor", alias, kMaxTensorNameBytes));
      tensor.aliases.push_back(alias);
    }

    const std::optional<uint32_t> existing = state_.Find(given.name());
    const auto id = static_cast<uint32_t>(state_.tensors().size() + change_.added.size());
    if (!ids_.emplace(given.name(), existing.value_or(id)).second) {
      return Invalid("tensor", given.name(), "is listed twice");
    }
    if (existing) {
      const DenseTensor& held = state_.tensors()[*existing];
      std::vector<std::string> differences;
      CompareTensor(given, held, groups_, /*may_move=*/true, differences);
      if (!differences.empty()) return MismatchError(differences);
      if (*group != held.group && groups_.rules()[*group]->takes_gradients()) {
        change_.moves.push_back({*existing, *group});
        moved_to_[*existing] = *group;
      }
      return given.zeros() ? absl::OkStatus() : cursor_.Take("tensor", tensor).status();
    }
    if (id == kMaxTensors) {
      return absl::ResourceExhaustedError(
          absl::StrCat("expected at most ", kMaxTensors, " tensors"));
    }
    change_.added.push_back(std::move(tensor));
    return Fill(given, id, kParameterColumn, -kMaxMagnitude, kMaxMagnitude);
  }

  absl::Status Load(const v1::Tensor& given) {
    const auto added = ids_.find(given.name());
    GS_ASSIGN_OR_RETURN(const uint32_t id,
                        added != ids_.end() ? added->second : FindTensor(state_, given.name()));
    GS_RETURN_IF_ERROR(CheckShape("tensor", given, Tensor(id)));
    if (!loaded_.emplace(id, given.accumulator()).second) {
      return Invalid("tensor", given.name(), "is listed twice");
    }
    if (given.accumulator().empty()) {
      return Fill(given, id, kParameterColumn, -kMaxMagnitude, kMaxMagnitude);
    }
    const uint32_t group = moved_to_.contains(id) ? moved_to_[id] : Tensor(id).group;
    const Accumulators& accumulators = groups_.rules()[group]->accumulators();
    std::string names;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      const std::optional<Accumulator>& accumulator = accumulators[slot];
      if (!accumulator) continue;
      if (accumulator->name == given.accumulator()) {
        return Annotate(Fill(given, id, ColumnOf(slot), accumulator->min, accumulator->max),
                        given.accumulator());
      }
      names.append(names.empty() ? "" : ", ").append(accumulator->name);
    }
    return Invalid("tensor", given.name(), "has no accumulator ", Quote(given.accumulator()),
                   "; it has ", names.empty() ? "none" : names);
  }

  DenseChange Finish() && { return std::move(change_); }

 private:
  const DenseTensor& Tensor(uint32_t id) const {
    const size_t held = state_.tensors().size();
    return id < held ? state_.tensors()[id] : change_.added[id - held];
  }

  absl::Status Fill(const v1::Tensor& given, uint32_t id, size_t column, float min, float max) {
    DenseChange::Load load{id, column, std::nullopt, std::nullopt};
    if (given.steps() > kMaxSteps) {
      return Invalid("tensor", given.name(), "has ", given.steps(),
                     " steps; expected at most 2^62");
    }
    if (given.has_steps()) load.steps = given.steps();
    if (!given.zeros()) {
      GS_ASSIGN_OR_RETURN(load.source, cursor_.Take("tensor", Tensor(id), min, max));
    }
    change_.loads.push_back(load);
    return absl::OkStatus();
  }

  PayloadCursor& cursor_;
  const DenseState& state_;
  const Groups& groups_;
  const v1::Shard& shard_;
  DenseChange change_;
  absl::flat_hash_map<std::string, uint32_t> ids_;
  absl::flat_hash_map<uint32_t, uint32_t> moved_to_;
  absl::flat_hash_set<std::pair<uint32_t, std::string>> loaded_;
};

}  // namespace

absl::StatusOr<uint32_t> FindTensor(const DenseState& state, const std::string& name) {
  if (const std::optional<uint32_t> id = state.Find(name)) return *id;
  return NoSuchTensor(name, state.tensors());
}

absl::Status CheckTensorId(const DenseState& state, uint32_t id) {
  if (id < state.tensors().size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("no tensor has id ", id, "; expected one below ", state.tensors().size()));
}

absl::StatusOr<StepChange> ValidateStep(const v1::StepRequest& step, const Payload& payload,
                                        const DenseState& state, const Tables& tables) {
  if (step.has_weight() && !(step.weight() >= kMinWeight && step.weight() <= kMaxWeight)) {
    return absl::InvalidArgumentError(absl::StrCat("the weight is ", step.weight(),
                                                   "; expected a number in [", kMinWeight, ", ",
                                                   kMaxWeight, "]"));
  }
  StepChange change;
  std::vector<DenseChange::Gradient>& gradients = change.dense.gradients;
  gradients.reserve(step.tensor_ids_size() + step.gradients_size());
  PayloadCursor cursor(payload);
  const auto take = [&](uint32_t id) -> absl::Status {
    GS_ASSIGN_OR_RETURN(const size_t source, cursor.Take("gradient", state.tensors()[id]));
    gradients.push_back({id, source});
    return absl::OkStatus();
  };
  for (const uint32_t id : step.tensor_ids()) {
    GS_RETURN_IF_ERROR(CheckTensorId(state, id));
    GS_RETURN_IF_ERROR(take(id));
  }
  for (const v1::Tensor& given : step.gradients()) {
    GS_ASSIGN_OR_RETURN(const uint32_t id, FindTensor(state, given.name()));
    GS_RETURN_IF_ERROR(CheckShape("gradient", given, state.tensors()[id]));
    if (given.zeros() || !given.accumulator().empty()) {
      return Invalid("gradient", given.name(), "sets zeros or accumulator; expected values");
    }
    GS_RETURN_IF_ERROR(take(id));
  }

  constexpr auto kId = &DenseChange::Gradient::tensor;
  if (!std::ranges::is_sorted(gradients, {}, kId)) std::ranges::sort(gradients, {}, kId);
  if (const auto twice = std::ranges::adjacent_find(gradients, {}, kId); twice != gradients.end()) {
    return Invalid("gradient", state.tensors()[twice->tensor].name, "is listed twice");
  }

  absl::flat_hash_set<std::string> sparse;
  for (const v1::Rows& given : step.rows()) {
    GS_ASSIGN_OR_RETURN(const RowOwner owner, FindOwner(given, state, tables));
    if (!sparse.insert(given.name()).second ||
        (owner.table == nullptr && std::ranges::binary_search(gradients, owner.tensor, {}, kId))) {
      return Invalid("gradient", given.name(), "is listed twice");
    }
    GS_ASSIGN_OR_RETURN(SummedRows rows, cursor.TakeRows("gradient", given, owner.width));
    if (owner.table != nullptr) {
      change.tables.emplace(given.name(), std::move(rows));
    } else {
      change.dense.row_gradients.push_back({owner.tensor, std::move(rows)});
    }
  }
  GS_RETURN_IF_ERROR(cursor.Finish());
  return change;
}

absl::StatusOr<DenseChange> ValidateEdit(const v1::EditRequest& edit, PayloadCursor& cursor,
                                         const DenseState& state, const Groups& groups,
                                         const v1::Shard& shard) {
  if (edit.step() > kMaxSteps) {
    return absl::InvalidArgumentError(
        absl::StrCat("the step is ", edit.step(), "; expected at most 2^62"));
  }
  EditValidator validator(cursor, state, groups, shard);
  for (const v1::Tensor& tensor : edit.add()) GS_RETURN_IF_ERROR(validator.Add(tensor));
  for (const v1::Tensor& tensor : edit.load()) GS_RETURN_IF_ERROR(validator.Load(tensor));
  return std::move(validator).Finish();
}

absl::Status CheckNamesApart(const v1::EditRequest& edit, const DenseState& state,
                             const Tables& tables) {
  absl::flat_hash_set<std::string> added;
  for (const v1::Table& table : edit.tables()) {
    if (state.Find(table.name())) return Invalid("table", table.name(), "has a tensor's name");
    added.insert(table.name());
  }
  for (const v1::Tensor& tensor : edit.add()) {
    if (added.contains(tensor.name()) || tables.Find(tensor.name()) != nullptr) {
      return Invalid("tensor", tensor.name(), "has a table's name");
    }
  }
  return absl::OkStatus();
}

absl::Status LocateFault(const Call& call, const DenseState& state) {
  const v1::StepRequest& step = call.request.step();
  std::vector<uint32_t> ids(step.tensor_ids().begin(), step.tensor_ids().end());
  for (const v1::Tensor& given : step.gradients()) {
    ids.push_back(state.Find(given.name()).value_or(UINT32_MAX));
  }
  size_t end = 0;
  for (const uint32_t id : ids) {
    if (id >= state.tensors().size()) break;
    end += state.tensors()[id].range.count * sizeof(float);
    if (end > call.payload.received_bytes()) {
      return Annotate(call.fault, "gradient " + Quote(state.tensors()[id].name));
    }
  }
  return call.fault;
}

}  // namespace gradserve

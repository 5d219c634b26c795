#include "server/session/model.h"

#include <algorithm>
#include <cmath>

#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/optim/schedule.h"
#include "server/session/controls.h"
#include "server/session/differences.h"

namespace gradserve {
namespace {

// The order of the sum depends on the request alone.
double GradientNorm(const StepChange& change, const Model& model, const Payload& payload) {
  const DenseState& state = model.state();
  double squares = 0;
  for (const auto& [id, rows] : change.dense.row_gradients) {
    if (state.RuleOf(state.tensors()[id]).takes_gradients()) squares += rows.SumOfSquares();
  }
  for (const auto& [name, rows] : change.tables) {
    if (RuleOf(*model.tables().Find(name), model.groups()).takes_gradients())
      squares += rows.SumOfSquares();
  }
  for (const auto& [id, source] : change.dense.gradients) {
    const DenseTensor& tensor = state.tensors()[id];
    if (!state.RuleOf(tensor).takes_gradients()) continue;
    ForEachPart({source, tensor.range.count},
                [&](Range part) { squares += SumOfSquares(payload.View(part)); });
  }
  return std::sqrt(squares);
}

}  // namespace

Model::~Model() { memory_.AddState(-static_cast<ptrdiff_t>(state_.bytes() + description_bytes_)); }

absl::StatusOr<Model::Prepared> Model::Prepare(const storage::Record& record,
                                               const Payload& payload) const {
  if (record.has_step()) return PrepareStep(record.step(), payload);
  if (record.has_edit()) return PrepareEdit(record.edit(), payload);
  return Prepared();
}

absl::StatusOr<StepChange> Model::CheckStep(const v1::StepRequest& step, const Payload& payload,
                                            std::optional<Groups>& groups) const {
  if (step.has_set()) {
    if (HasControls(step.set())) {
      return absl::InvalidArgumentError("a step can set only optimizers' options; use Edit");
    }
    GS_ASSIGN_OR_RETURN(groups, groups_.With(step.set(), /*may_add=*/false));
    GS_RETURN_IF_ERROR(tables_.CheckRules(*groups));
  }
  return ValidateStep(step, payload, state_, tables_);
}

absl::StatusOr<Model::Prepared> Model::PrepareStep(const v1::StepRequest& step,
                                                   const Payload& payload) const {
  Prepared prepared;
  GS_ASSIGN_OR_RETURN(StepChange change, CheckStep(step, payload, prepared.groups));
  change.dense.rate_factor = RateFactor(controls_.schedule(), step_);
  const double clip_norm = controls_.clip_norm();
  const bool sharded = shard_.count() != 0;
  if ((clip_norm != 0 && !sharded) || norm_wanted_)
    prepared.gradient_norm = GradientNorm(change, *this, payload);
  if (clip_norm != 0) {  // As torch.nn.utils.clip_grad_norm_.
    if (sharded && !(step.has_gradient_norm() && step.gradient_norm() >= 0))
      return absl::InvalidArgumentError(
          "is a shard that clips; expected a gradient_norm from 0 up");
    const double norm = sharded ? step.gradient_norm() : *prepared.gradient_norm;
    change.dense.gradient_scale = static_cast<float>(std::min(1.0, clip_norm / (norm + 1e-6)));
  }
  GS_ASSIGN_OR_RETURN(prepared.tables, tables_.PlanStep(std::move(change.tables)));
  GS_RETURN_IF_ERROR(Reserve(std::move(change.dense), payload, prepared));
  return prepared;
}

absl::StatusOr<Model::Prepared> Model::PrepareEdit(const v1::EditRequest& edit,
                                                   const Payload& payload) const {
  Prepared prepared;
  GS_ASSIGN_OR_RETURN(prepared.controls, MergeControls(controls_, edit.set()));
  if (shard_.count() != 0 && prepared.controls->mode().has_sync() &&
      prepared.controls->clip_norm() != 0) {
    return absl::InvalidArgumentError(
        "cannot combine shards, Sync mode and clip_norm, since no server sees the whole of a "
        "round's mean; clip on the workers, or use another mode or one server");
  }
  GS_ASSIGN_OR_RETURN(prepared.groups, groups_.With(edit.set(), /*may_add=*/true));
  GS_RETURN_IF_ERROR(tables_.CheckRules(*prepared.groups));
  GS_RETURN_IF_ERROR(CheckNamesApart(edit, state_, tables_));
  PayloadCursor cursor(payload);
  GS_ASSIGN_OR_RETURN(DenseChange change,
                      ValidateEdit(edit, cursor, state_, *prepared.groups, shard_));
  GS_ASSIGN_OR_RETURN(prepared.tables,
                      tables_.ValidateEdit(edit, cursor, *prepared.groups, memory_));
  GS_RETURN_IF_ERROR(cursor.Finish());
  // Names and settings take memory too. These are generous guesses, and are never given back.
  size_t bytes = 4096 * (prepared.groups->rules().size() - groups_.rules().size());
  bytes += 3 * (prepared.controls->note().size() -
                std::min(prepared.controls->note().size(), longest_note_));
  for (const auto& [name, table] : prepared.tables.installed)
    bytes += tables_.Find(name) == nullptr ? 4096 : 0;
  for (const DenseTensor& tensor : change.added) {
    bytes += 512 + 3 * tensor.name.size();
    for (const std::string& alias : tensor.aliases) bytes += 64 + 2 * alias.size();
  }
  prepared.description_bytes = bytes;
  GS_RETURN_IF_ERROR(Reserve(std::move(change), payload, prepared));
  return prepared;
}

absl::Status Model::Reserve(DenseChange change, const Payload& payload, Prepared& prepared) const {
  if (prepared.groups) change.rules = prepared.groups->rules();
  size_t added = 0;
  for (const DenseTensor& tensor : change.added) added += tensor.range.count * sizeof(float);
  // Planning takes time in proportion to the size, so turn an absurd one away first.
  GS_RETURN_IF_ERROR(memory_.CouldFit(added));
  const DensePlan& plan = prepared.plan = state_.Plan(std::move(change));
  size_t growth = plan.growth_bytes + prepared.description_bytes;
  size_t copies = plan.copy_bytes;
  size_t rows = 0;
  for (const auto& [name, table] : prepared.tables.plans) {
    growth += table.growth_bytes;
    copies += table.copy_bytes;
    rows = 2 * payload.bytes();  // A push like this one, and as many rows looked up.
  }
  if (growth != 0) {
    // A session needs room for one gradient to take a step, and for a round's sum beside it.
    const bool sums = (prepared.controls ? *prepared.controls : controls_).mode().has_sync();
    const size_t gradient = added + state_.parameter_count() * sizeof(float) + rows;
    GS_RETURN_IF_ERROR(memory_.CouldFit(growth + gradient * (sums ? 2 : 1)));
  }
  std::optional<Reservation> memory = memory_.TryReserve(growth + copies);
  if (!memory) return absl::AbortedError(NoRoomError(growth + copies).message());
  prepared.memory = *std::move(memory);
  return absl::OkStatus();
}

DenseUpdate Model::Apply(const storage::Record& record, Prepared prepared, const Payload& payload) {
  history_.Advance(record.new_epoch());
  forming_ = false;
  if (record.has_join()) workers_.Join(record.join());
  if (record.has_forget()) workers_.all().erase(record.forget());
  if (Worker* leaver = record.has_leave() ? workers_.Find(record.leave()) : nullptr) {
    leaver->member = false;
  }
  for (const v1::Identity& identity : record.contributors()) {
    if (Worker* worker = workers_.Find(identity.worker())) {
      worker->sequence = identity.sequence();
      if (!record.has_step()) continue;
      ++worker->clock;
      worker->pushed_at = step_ + 1;
    }
  }
  if (record.has_step()) CountStep(record);
  if (prepared.gradient_norm) {
    gradient_norm_ = prepared.gradient_norm;
    norm_wanted_ = false;
  }
  if (record.has_edit()) CountEdit(record, prepared);
  return Write(std::move(prepared), payload);
}

void Model::CountStep(const storage::Record& record) {
  stepped_at_ = ++version_;
  ++step_;
  workers_.PassFirstRound();
  if (record.step().has_loss()) loss_ = record.step().loss();
  last_pusher_ = record.contributors().empty() ? "" : record.contributors(0).worker();
}

void Model::CountEdit(const storage::Record& record, const Prepared& prepared) {
  const v1::EditRequest& edit = record.edit();
  const TableChange& tables = prepared.tables;
  if (!prepared.plan.change.loads.empty() || !tables.installed.empty() || !tables.plans.empty())
    ++version_;
  if (edit.has_step()) step_ = edit.step();
  if (!edit.records().empty() ||
      std::ranges::any_of(edit.load(), [](const auto& t) { return t.accumulator().empty(); })) {
    diverged_ = false;
  }
  if (prepared.controls->mode().kind_case() != mode().kind_case()) {
    workers_.Restart(record.contributors().empty() ? "" : record.contributors(0).worker());
  }
}

DenseUpdate Model::Write(Prepared prepared, const Payload& payload) {
  if (prepared.groups) groups_ = *std::move(prepared.groups);
  if (prepared.controls) controls_ = *std::move(prepared.controls);
  longest_note_ = std::max(longest_note_, controls_.note().size());
  description_bytes_ += prepared.description_bytes;
  if (prepared.description_bytes != 0)
    descriptions_.Merge(prepared.memory.Split(prepared.description_bytes));
  memory_.AddState(static_cast<ptrdiff_t>(prepared.plan.growth_bytes + prepared.description_bytes));
  const DenseChange& change = prepared.plan.change;
  const Operands scalars{.gradient_scale = change.gradient_scale,
                         .rate_factor = change.rate_factor};
  const bool in_range =
      tables_.Apply(std::move(prepared.tables), groups_, scalars, prepared.memory);
  DenseUpdate update =
      state_.Apply(std::move(prepared.plan), payload, std::move(prepared.memory), version_);
  update.in_range &= in_range;
  return update;
}

const Rule& Model::RuleNamed(const std::string& name) const {
  const Table* table = tables_.Find(name);
  return table != nullptr ? RuleOf(*table, groups_)
                          : state_.RuleOf(state_.tensors()[*state_.Find(name)]);
}

absl::Status Model::CheckJoinable(const v1::OpenRequest& open) const {
  std::vector<std::string> differences;
  GS_ASSIGN_OR_RETURN(const Groups given, Groups().With(open.settings(), /*may_add=*/true));
  groups_.Compare(given, open.scheduled(), differences);
  CompareControls(open.settings(), controls_, first_controls_, differences);
  for (const v1::Table& table : open.tables())
    GS_RETURN_IF_ERROR(tables_.Compare(table, differences));

  std::vector<bool> listed(state_.tensors().size());
  for (const v1::Tensor& tensor : open.tensors()) {
    if (const std::optional<uint32_t> id = state_.Find(tensor.name())) {
      listed[*id] = true;
      CompareTensor(tensor, state_.tensors()[*id], groups_, /*may_move=*/false, differences);
    } else {
      differences.push_back("tensor " + Quote(tensor.name()) + " is not in the session");
    }
  }
  // A script that restarts has not yet reached the point where it added the later tensors.
  for (size_t id = 0; id < first_tensor_count_ && !open.tensors().empty(); ++id) {
    if (listed[id]) continue;
    differences.push_back("the session also has tensor " + Quote(state_.tensors()[id].name));
  }
  if (differences.empty()) return absl::OkStatus();
  return Annotate(
      MismatchError(differences,
                    "Use another session name, or discard this one with if_exists=\"replace\" or "
                    "`gradserve rm`. To keep it and change an option, use `gradserve set`"),
      "cannot join");
}

}  // namespace gradserve

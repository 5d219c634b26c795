// How a Model comes to be, and how it is described and saved.
#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "server/optim/schedule.h"
#include "server/session/model.h"

namespace gradserve {

absl::StatusOr<std::unique_ptr<Model>> Model::Create(const v1::OpenRequest& open,
                                                     const Payload& payload, MemoryBudget& memory,
                                                     const v1::Shard& shard) {
  const bool sharded = shard.ByteSizeLong() != 0;
  if (sharded && (shard.count() < 2 || shard.count() > kMaxShards ||
                  shard.index() >= shard.count() || shard.incarnation() == 0)) {
    return absl::InvalidArgumentError(absl::StrCat("cannot be ", ShardText(shard),
                                                   "; expected an index below a count of 2 to ",
                                                   kMaxShards, ", and an incarnation"));
  }
  std::unique_ptr<Model> model(new Model(open.session(), shard, memory));
  v1::EditRequest edit;
  *edit.mutable_set() = open.settings();
  GS_ASSIGN_OR_RETURN(Prepared first, model->PrepareEdit(edit, {}));
  model->Write(std::move(first), {});
  model->first_controls_ = model->controls_;

  // Merging would bring back an option that was dropped with a change of mode.
  if (open.set().has_mode()) model->controls_.clear_mode();
  *edit.mutable_set() = open.set();
  *edit.mutable_add() = open.tensors();
  *edit.mutable_load() = open.load();
  *edit.mutable_tables() = open.tables();
  *edit.mutable_records() = open.records();
  edit.set_step(open.step());
  GS_ASSIGN_OR_RETURN(Prepared filled, model->PrepareEdit(edit, payload));
  model->Write(std::move(filled), payload);
  model->step_ = open.step();
  model->first_tensor_count_ = open.tensors_size();
  model->incarnation_ = sharded ? shard.incarnation() : RandomId();
  model->forming_ = sharded;
  model->history_.Advance(RandomId());
  model->creator_ = open.worker();
  if (open.role() != v1::ROLE_READER) {
    GS_ASSIGN_OR_RETURN(const auto join, model->workers_.PlanJoin(open.worker()));
    model->workers_.Join(join);
  }
  return model;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(CheckpointReader& reader, MemoryBudget& memory) {
  const storage::Image& image = reader.image();
  v1::OpenRequest open;
  open.set_session(image.name());
  open.set_role(v1::ROLE_READER);
  *open.mutable_settings() = image.first_settings();
  *open.mutable_set() = image.settings();
  *open.mutable_tensors() = image.tensors();
  *open.mutable_tables() = image.tables();
  for (v1::Tensor& tensor : *open.mutable_tensors()) tensor.set_zeros(true);
  if (image.changed_at_size() != image.tensors_size()) {
    return absl::DataLossError("the checkpoint's description is inconsistent");
  }
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Model> model, Create(open, {}, memory, image.shard()));
  for (const Segment& segment : model->state_.ShareAll()) {  // Nobody else holds them yet.
    GS_RETURN_IF_ERROR(
        reader.Read({const_cast<float*>(segment.values.data()), segment.values.size()}));
  }
  for (const v1::Table& saved : image.tables()) {
    Table& table = *model->tables_.Find(saved.name());
    const absl::Status loaded =
        table.Load(saved.held(), std::bind_front(&CheckpointReader::Read, &reader),
                   RuleOf(table, model->groups_), /*check=*/false);
    if (absl::IsInvalidArgument(loaded)) return Damaged(reader.path(), "a table is inconsistent");
    GS_RETURN_IF_ERROR(loaded);
  }
  GS_RETURN_IF_ERROR(reader.Finish());

  for (int id = 0; id < image.changed_at_size(); ++id) {
    model->state_.SetChangedAt(id, image.changed_at(id));
  }
  model->incarnation_ = image.incarnation();
  model->history_.Load(image);
  model->version_ = image.version();
  model->step_ = image.step();
  model->stepped_at_ = image.stepped_at();
  model->diverged_ = image.diverged();
  model->forming_ = image.forming();
  if (image.has_loss()) model->loss_ = image.loss();
  model->creator_ = image.creator();
  model->last_pusher_ = image.last_pusher();
  model->first_tensor_count_ = image.first_tensor_count();
  model->workers_.Load(image);
  return model;
}

void Model::Supersede(const Model* present) {
  version_ = stepped_at_ = std::max(version_, present != nullptr ? present->version_ : 0) + 1;
  for (uint32_t id = 0; id < state_.tensors().size(); ++id) state_.SetChangedAt(id, version_);
  if (present != nullptr && present->incarnation_ == incarnation_) workers_ = present->workers_;
  history_ = {};
  history_.Advance(RandomId());
}

Checkpoint Model::Save() const {
  Checkpoint checkpoint{.data = state_.ShareAll()};
  storage::Image& image = checkpoint.image;
  image.set_name(name_);
  image.set_incarnation(incarnation_);
  history_.Save(image);
  image.set_version(version_);
  image.set_step(step_);
  image.set_stepped_at(stepped_at_);
  image.set_diverged(diverged_);
  if (shard_.count() != 0) *image.mutable_shard() = shard_;
  image.set_forming(forming_);
  if (loss_) image.set_loss(*loss_);
  *image.mutable_settings() = Settings();
  *image.mutable_first_settings() = Settings(/*first=*/true);
  for (uint32_t id = 0; id < state_.tensors().size(); ++id) {
    DescribeTensor(id, *image.add_tensors());
    image.add_changed_at(state_.tensors()[id].changed_at);
  }
  for (const auto& [name, table] : tables_.all()) {
    table->Describe(*image.add_tables());
    table->Snapshot(checkpoint.tables);
  }
  image.set_first_tensor_count(first_tensor_count_);
  workers_.Save(image);
  image.set_creator(creator_);
  image.set_last_pusher(last_pusher_);
  return checkpoint;
}

v1::Settings Model::Settings(bool first) const {
  v1::Settings settings = first ? first_controls_ : controls_;
  groups_.Describe(settings, first);
  return settings;
}

void Model::Describe(v1::SessionInfo& info, bool brief) const {
  info.set_name(name_);
  info.set_incarnation(incarnation_);
  *info.mutable_epoch() = history_.now();
  info.set_version(version_);
  info.set_step(step_);
  *info.mutable_settings() = Settings();
  info.set_tensor_count(state_.tensors().size());
  info.set_parameter_count(state_.parameter_count());
  info.set_connected_workers(workers_.CountConnected());
  info.set_bytes(bytes());
  info.set_row_count(tables_.row_count());
  info.set_diverged(diverged_);
  if (shard_.count() != 0) *info.mutable_shard() = shard_;
  info.set_forming(forming_);
  if (loss_) info.set_loss(*loss_);
  if (gradient_norm_) info.set_gradient_norm(*gradient_norm_);
  for (const auto& [group, optimizer] : GroupsOf(info.settings())) {
    if (const std::optional<double> rate = RateOf(optimizer); rate && !info.has_rate()) {
      info.set_rate(*rate * RateFactor(controls_.schedule(), step_));
    }
  }
  if (brief) return info.mutable_settings()->clear_note();
  for (const auto& [name, table] : tables_.all()) table->Describe(*info.add_tables());
  for (uint32_t id = 0; id < state_.tensors().size(); ++id) {
    DescribeTensor(id, *info.add_tensors());
  }
  DescribeWorkers(info);
}

void Model::DescribeTensor(uint32_t id, v1::Tensor& tensor) const {
  const DenseTensor& held = state_.tensors()[id];
  tensor.set_id(id);
  tensor.set_name(held.name);
  tensor.mutable_shape()->Add(held.shape.begin(), held.shape.end());
  tensor.set_group(groups_.name(held.group));
  tensor.set_steps(held.steps);
  for (const std::string& alias : held.aliases) tensor.add_aliases(alias);
}

void Model::DescribeWorkers(v1::SessionInfo& info) const {
  for (const auto& [id, worker] : workers_.all()) {
    v1::WorkerInfo& described = *info.add_workers();
    described.set_id(id);
    described.set_connected(worker.connection != kNoConnection);
    described.set_sequence(worker.sequence);
    described.set_staleness(worker.staleness);
    described.set_lag(step_ - std::min(step_, worker.pushed_at.value_or(step_)));
  }
}

}  // namespace gradserve

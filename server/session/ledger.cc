#include "server/session/ledger.h"

#include <spdlog/spdlog.h>

#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

// Large updates are worth sharing out, and sending as they go.
bool Run(
    const DenseUpdate& update, ThreadPool& pool,
    const std::function<void(size_t)>& progress = [](size_t) {}) {
  size_t floats = 0;
  for (const DenseUpdate::Piece& piece : update.pieces) floats += piece.operands.count;
  if (floats > kInlineFloats) return update.Run(pool, progress);
  // This may be the network thread, which can send nothing until it returns.
  return floats >= 2 * DenseUpdate::kPieceFloats ? update.Run(pool, [](size_t) {}) : update.Run();
}

Rebuilder RebuilderOf(std::unique_ptr<Model>& model, Resources resources) {
  return {
      [&model, resources](CheckpointReader& reader) -> absl::Status {
        model.reset();
        GS_ASSIGN_OR_RETURN(model, Model::Load(reader, resources.memory));
        return absl::OkStatus();
      },
      [&model, resources](const storage::Record& record, const Payload& payload) -> absl::Status {
        GS_ASSIGN_OR_RETURN(Model::Prepared prepared, model->Prepare(record, payload));
        const DenseUpdate update = model->Apply(record, std::move(prepared), payload);
        if (!Run(update, resources.pool)) model->MarkDiverged();
        return absl::OkStatus();
      }};
}

}  // namespace

absl::StatusOr<Ledger> Ledger::Create(std::unique_ptr<Model> model, Resources resources) {
  std::shared_ptr<Journal> journal;
  if (resources.store != nullptr) {
    GS_ASSIGN_OR_RETURN(journal, resources.store->Create(model->Save()));
  } else if (model->Settings().durability() == v1::DURABILITY_FSYNC) {
    return absl::FailedPreconditionError(
        "cannot have durability fsync, because the server has no data directory");
  }
  return Ledger(std::move(model), std::move(journal), resources);
}

absl::StatusOr<Ledger> Ledger::Recover(const std::string& name, Resources resources) {
  std::unique_ptr<Model> model;
  GS_ASSIGN_OR_RETURN(auto journal, resources.store->Recover(name, RebuilderOf(model, resources)));
  if (model->name() != name) {
    return absl::DataLossError("its directory holds the session " + Quote(model->name()));
  }
  Ledger ledger(std::move(model), std::move(journal), resources);
  ledger.restarted_ = true;
  return ledger;
}

absl::StatusOr<Ledger> Ledger::Restore(const std::string& name, const std::string& tag,
                                       const Model* present, Resources resources) {
  std::unique_ptr<Model> model;
  const Rebuilder rebuilder = RebuilderOf(model, resources);
  if (tag.empty()) {
    GS_RETURN_IF_ERROR(resources.store->Salvage(name, rebuilder));
  } else {
    GS_ASSIGN_OR_RETURN(CheckpointReader reader, resources.store->OpenTag(name, tag));
    GS_RETURN_IF_ERROR(rebuilder.load(reader));
  }
  if (model->name() != name) {
    return absl::FailedPreconditionError("those files hold the session " + Quote(model->name()));
  }
  model->Supersede(present);
  return Create(std::move(model), resources);
}

absl::StatusOr<DenseUpdate> Ledger::Commit(storage::Record& record, const Payload& payload) {
  GS_ASSIGN_OR_RETURN(Model::Prepared prepared, model_->Prepare(record, payload));
  if (restarted_) record.set_new_epoch(RandomId());
  if (journal_) GS_RETURN_IF_ERROR(journal_->Append(record, payload));
  restarted_ = false;
  return model_->Apply(record, std::move(prepared), payload);
}

void Ledger::Answer(std::span<Waiter> waiters, DenseUpdate update, Payload* spent,
                    std::span<const std::string> missing) {
  // A lookup copies its rows, so they must be final by then.
  if (std::ranges::any_of(waiters, &Selection::copies_tensors, &Waiter::selection)) {
    update = {.in_range = Run(update, resources_.pool)};
  }
  for (Waiter& waiter : waiters) {
    Reply reply;
    v1::StepResponse& response = *reply.header.mutable_step();
    response.set_outcome(waiter.outcome);
    if (const Worker* worker =
            model_->mode().has_stale() ? model_->workers().Find(waiter.identity.worker()) : nullptr)
      response.set_clock(worker->clock);
    for (const std::string& worker : missing) response.add_missing(worker);
    Snapshot(waiter.selection, *response.mutable_snapshot(), reply);
    waiter.replier->Begin(std::move(reply));
  }
  const bool in_range = Run(update, resources_.pool, [waiters](size_t position) {
    for (Waiter& waiter : waiters) waiter.replier->Progress(waiter.selection.FloatsBelow(position));
  });
  if (!in_range && !model_->diverged()) {
    model_->MarkDiverged();
    spdlog::warn("session {} has diverged at step {}", Quote(model_->name()), model_->step());
  }
  update = {};
  if (spent != nullptr) *spent = {};
  for (const Waiter& waiter : waiters) EndWhenSafe(waiter.replier);
}

void Ledger::Acknowledge(const std::shared_ptr<Replier>& replier, Reply reply) {
  replier->Begin(std::move(reply));
  EndWhenSafe(replier);
}

void Ledger::EndWhenSafe(const std::shared_ptr<Replier>& replier) {
  if (!journal_) return replier->End(model_->diverged());
  journal_->WhenSafe([replier, diverged = model_->diverged()](const absl::Status& safe) {
    safe.ok() ? replier->End(diverged) : replier->Fail(safe);
  });
}

void Ledger::Snapshot(Selection& selection, v1::Snapshot& snapshot, Reply& reply) const {
  snapshot.set_version(model_->version());
  snapshot.set_step(model_->step());
  *snapshot.mutable_epoch() = model_->history().now();
  selection.Take(*model_, snapshot, reply);
}

std::optional<Clock::time_point> Ledger::Maintain(Clock::time_point now) {
  if (!journal_) return std::nullopt;
  const std::optional<Clock::time_point> due = journal_->NextCheckpoint(model_->bytes());
  if (!due || *due > now) return due;
  journal_->StartCheckpoint(model_->Save(), [](const absl::Status&) {});
  return journal_->NextCheckpoint(model_->bytes());
}

}  // namespace gradserve

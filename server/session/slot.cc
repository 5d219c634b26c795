#include "server/session/slot.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

absl::Status NoSuchSession() { return absl::NotFoundError("does not exist on this server"); }

absl::Status CheckShard(const v1::Shard& held, const v1::Shard& wanted) {
  if (held.count() == wanted.count() && held.index() == wanted.index()) {
    return held.incarnation() == wanted.incarnation() ? absl::OkStatus() : ReplacedError();
  }
  return WithReason(absl::FailedPreconditionError(absl::StrCat(
                        "is ", held.count() == 0 ? "whole" : ShardText(held), " on this server; ",
                        wanted.count() == 0 ? "give the addresses of all its shards"
                                            : "expected " + ShardText(wanted))),
                    v1::REASON_WRONG_SHARD);
}

}  // namespace

void Slot::Recover() {
  absl::StatusOr<Ledger> ledger = Ledger::Recover(name_, resources_);
  if (!ledger.ok()) return MarkDamaged(ledger.status());
  session_ = std::make_unique<Session>(*std::move(ledger));
  spdlog::info("session {} recovered at step {}", Quote(name_), session_->model().step());
}

void Slot::MarkDamaged(const absl::Status& cause) {
  session_.reset();
  const bool broken = absl::IsDataLoss(cause) || absl::IsOutOfRange(cause);
  damage_ = WithReason(absl::DataLossError(absl::StrCat(
                           "is not served: ", cause.message(), ". Its files are kept. ",
                           broken ? "Put back a copy of them" : "Mend that",
                           " and restart the server, or use "
                           "`gradserve restore` with a tag or with --salvage, or `gradserve rm`")),
                       v1::REASON_DAMAGED);
  spdlog::error("session {} {}", Quote(name_), std::string(damage_.message()));
}

absl::Status Slot::Handle(Call& call, Clock::time_point now) {
  const v1::ExchangeRequest& request = call.request;
  if (!session_ || !request.has_step()) GS_RETURN_IF_ERROR(call.fault);
  if (request.has_open() && damage_.ok()) return Open(call, now);
  if (empty()) return NoSuchSession();
  if (session_ && (request.has_shard() || !request.has_describe()))
    GS_RETURN_IF_ERROR(CheckShard(session_->model().shard(), request.shard()));
  if (request.has_remove()) return Remove(call);
  if (request.has_restore()) return Restore(call, now);
  if (request.checkpoint().delete_tag()) return DeleteTag(call);
  if (session_) return session_->Handle(call, now);
  return request.has_describe() ? DescribeDamage(call) : damage_;
}

absl::Status Slot::Open(Call& call, Clock::time_point now) {
  v1::OpenRequest& open = *call.request.mutable_open();
  if (!v1::IfExists_IsValid(open.if_exists()) || !v1::Role_IsValid(open.role())) {
    return absl::InvalidArgumentError("if_exists or role has a value that this server lacks");
  }
  if (open.worker().empty()) open.set_worker(NewWorkerId());
  const bool may_create = MayCreate(open);
  if (session_) {
    const Model& model = session_->model();
    const v1::Shard& shard = call.request.shard();
    // What is left of another attempt to create the shards gives way, once its maker has gone.
    const bool unfinished = model.forming() && may_create && shard.count() != 0 &&
                            shard.incarnation() != model.incarnation();
    const bool resent = model.creator() == open.worker();
    if (!unfinished && (resent || open.if_exists() <= v1::IF_EXISTS_JOIN)) {
      GS_RETURN_IF_ERROR(CheckShard(model.shard(), shard));
      GS_RETURN_IF_ERROR(model.CheckJoinable(open));
      return session_->Handle(call, now);
    }
    if (!unfinished && open.if_exists() == v1::IF_EXISTS_ERROR)
      return absl::AlreadyExistsError("already exists");
    if (shard.count() == 0) GS_RETURN_IF_ERROR(CheckShard(model.shard(), shard));
    if (!may_create) return absl::InvalidArgumentError("replacing it takes settings and values");
    if (const size_t working = session_->CountConnected(); working > 0) {
      return WithReason(absl::FailedPreconditionError(absl::StrCat(
                            "cannot be replaced while workers are connected: it has ", working)),
                        v1::REASON_IN_USE);
    }
  }
  if (!may_create) return NoSuchSession();
  GS_ASSIGN_OR_RETURN(auto model,
                      Model::Create(open, call.payload, resources_.memory, call.request.shard()));
  GS_RETURN_IF_ERROR(Install(Ledger::Create(std::move(model), resources_), now));
  const DenseState& state = session_->model().state();
  spdlog::info("session {} created: {} tensors, {} parameters, {}", Quote(name_),
               state.tensors().size(), state.parameter_count(),
               BytesText(session_->model().bytes()));
  return session_->Handle(call, now);
}

absl::Status Slot::Install(absl::StatusOr<Ledger> ledger, Clock::time_point now) {
  if (IsInDoubt(ledger.status())) MarkDamaged(ledger.status());
  GS_RETURN_IF_ERROR(ledger.status());
  session_.reset();
  session_ = std::make_unique<Session>(*std::move(ledger));
  session_->StartLeases(now);
  damage_ = absl::OkStatus();
  return absl::OkStatus();
}

absl::Status Slot::Restore(Call& call, Clock::time_point now) {
  const v1::RestoreRequest& restore = call.request.restore();
  if (resources_.store == nullptr) return InMemoryError();
  if (restore.salvage() != restore.tag().empty()) {
    return absl::InvalidArgumentError("expected either a tag or salvage");
  }
  if (restore.salvage() && session_) return absl::FailedPreconditionError("is not damaged");
  const Model* present = session_ ? &session_->model() : nullptr;
  GS_RETURN_IF_ERROR(Install(Ledger::Restore(name_, restore.tag(), present, resources_), now));
  spdlog::warn("session {} went back to step {}", Quote(name_), session_->model().step());
  Reply reply;
  session_->Describe(*reply.header.mutable_restore()->mutable_info(), /*brief=*/true);
  call.replier->Send(std::move(reply));
  return absl::OkStatus();
}

absl::Status Slot::Remove(Call& call) {
  absl::Status removed =
      resources_.store != nullptr ? resources_.store->Remove(name_) : absl::OkStatus();
  if (!removed.ok() && !IsInDoubt(removed)) return removed;
  session_.reset();
  damage_ = absl::OkStatus();
  spdlog::info("session {} removed", Quote(name_));
  GS_RETURN_IF_ERROR(removed);
  Reply reply;
  reply.header.mutable_remove();
  call.replier->Send(std::move(reply));
  return absl::OkStatus();
}

absl::Status Slot::DeleteTag(Call& call) {
  if (resources_.store == nullptr) return InMemoryError();
  GS_RETURN_IF_ERROR(resources_.store->RemoveTag(name_, call.request.checkpoint().tag()));
  Reply reply;
  reply.header.mutable_checkpoint();
  call.replier->Send(std::move(reply));
  return absl::OkStatus();
}

absl::Status Slot::DescribeDamage(Call& call) {
  Reply reply;
  v1::SessionInfo& info = *reply.header.mutable_describe()->mutable_info();
  info.set_name(name_);
  info.set_damage(std::string(damage_.message()));
  for (const std::string& tag : resources_.store->Tags(name_)) info.add_tags(tag);
  call.replier->Send(std::move(reply));
  return absl::OkStatus();
}

}  // namespace gradserve

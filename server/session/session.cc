#include "server/session/session.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/limits.h"
#include "server/session/validate.h"

namespace gradserve {

Session::Session(std::string name, Resources resources)
    : name_(std::move(name)), resources_(resources), incarnation_(RandomId()) {}

Session::~Session() { resources_.memory.AddState(-static_cast<ptrdiff_t>(state_.bytes())); }

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Call& call, Resources resources) {
  v1::OpenRequest& open = *call.request.mutable_open();
  if (open.worker().empty()) open.set_worker(NewWorkerId());
  GS_RETURN_IF_ERROR(CheckName("worker", open.worker()));
  v1::EditRequest edit;
  *edit.mutable_set() = open.settings();
  *edit.mutable_add() = open.tensors();
  *edit.mutable_load() = open.load();
  edit.set_step(open.step());

  std::unique_ptr<Session> session(new Session(open.session(), resources));
  GS_ASSIGN_OR_RETURN(Prepared prepared, session->PrepareEdit(edit, call));
  session->Apply(std::move(prepared), call.payload);
  session->step_ = open.step();
  session->mode_ = open.settings().mode();
  session->creator_ = open.worker();
  session->first_tensor_count_ = open.tensors_size();
  return session;
}

absl::Status Session::CheckJoinable(const v1::OpenRequest& open) const {
  std::vector<std::string> differences;
  GS_ASSIGN_OR_RETURN(const Groups given, Groups().With(open.settings(), /*may_add=*/true));
  groups_.Compare(given, open.scheduled(), differences);
  if (open.settings().has_mode() && ModeText(open.settings().mode()) != ModeText(mode_)) {
    differences.push_back(absl::StrCat("the mode is ", ModeText(open.settings().mode()),
                                       ", but the session has ", ModeText(mode_)));
  }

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
  return differences.empty() ? absl::OkStatus()
                             : Annotate(MismatchError(differences), "cannot join");
}

absl::Status Session::Join(Call& call) {
  const v1::OpenRequest& open = call.request.open();
  Reply reply;
  v1::OpenResponse& response = *reply.header.mutable_open();
  response.mutable_identity()->set_incarnation(incarnation_);
  if (open.role() != v1::ROLE_READER) {
    const std::string worker = open.worker().empty() ? NewWorkerId() : open.worker();
    GS_RETURN_IF_ERROR(workers_.Join(worker, call));
    response.mutable_identity()->set_worker(worker);
    spdlog::debug("session {}: worker {} joined", Quote(name_), Quote(worker));
  }
  response.set_created(open.worker() == creator_);
  Describe(*response.mutable_info(), /*brief=*/false);
  call.payload = {};
  call.replier->Send(std::move(reply), diverged_);
  return absl::OkStatus();
}

absl::Status Session::Handle(Call& call) {
  switch (call.request.call_case()) {
    case v1::ExchangeRequest::kStep:
      return Step(call);
    case v1::ExchangeRequest::kPull:
      return Pull(call);
    case v1::ExchangeRequest::kEdit:
      return Edit(call);
    case v1::ExchangeRequest::kClose:
      return Close(call);
    default:
      GS_RETURN_IF_ERROR(CheckIncarnation(call.request.describe().incarnation()));
      Reply reply;
      Describe(*reply.header.mutable_describe()->mutable_info(), call.request.describe().brief());
      call.replier->Send(std::move(reply), diverged_);
      return absl::OkStatus();
  }
}

absl::Status Session::Step(Call& call) {
  const v1::StepRequest& step = call.request.step();
  GS_RETURN_IF_ERROR(CheckIncarnation(step.identity().incarnation()));
  GS_ASSIGN_OR_RETURN(Workers::Worker* const worker, workers_.Identify(step.identity(), call));
  GS_ASSIGN_OR_RETURN(Selection selection,
                      Selection::Make(step.reply(), state_, call.max_reply_bytes));

  Reply reply;
  v1::StepResponse& response = *reply.header.mutable_step();
  DenseUpdate update;
  if (worker != nullptr && worker->sequence == step.identity().sequence()) {
    response.set_outcome(v1::OUTCOME_REPEATED);
  } else {
    GS_RETURN_IF_ERROR(CheckSolo(step.identity().worker()));
    GS_ASSIGN_OR_RETURN(Prepared prepared, PrepareStep(step, call));
    last_pusher_ = step.identity().worker();
    if (worker != nullptr) {
      worker->sequence = step.identity().sequence();
      worker->staleness = step.has_based_on() ? version_ - std::min(version_, step.based_on()) : 0;
    }
    ++version_;
    ++step_;
    if (step.has_loss()) loss_ = step.loss();
    update = Apply(std::move(prepared), call.payload);
    response.set_outcome(v1::OUTCOME_APPLIED);
  }
  reply.data = Snapshot(selection, *response.mutable_snapshot());
  call.replier->Begin(std::move(reply));

  const auto send_early = [&](size_t position) {
    call.replier->Progress(selection.FloatsBelow(position));
  };
  const bool in_range = call.heavy() ? update.Run(resources_.pool, send_early) : update.Run();
  if (!in_range && !std::exchange(diverged_, true)) {
    spdlog::warn("session {} has diverged at step {}", Quote(name_), step_);
  }
  // Freed before the worker can send more, so that its next push reuses this memory.
  update = {};
  call.payload = {};
  call.replier->End(diverged_);
  return absl::OkStatus();
}

absl::Status Session::Pull(Call& call) {
  const v1::PullRequest& pull = call.request.pull();
  GS_RETURN_IF_ERROR(CheckIncarnation(pull.identity().incarnation()));
  GS_ASSIGN_OR_RETURN(Selection selection,
                      Selection::Make(pull.reply(), state_, call.max_reply_bytes));
  Reply reply;
  v1::PullResponse& response = *reply.header.mutable_pull();
  reply.data = Snapshot(selection, *response.mutable_snapshot());
  if (pull.reply().accumulators()) groups_.Describe(*response.mutable_settings());
  call.replier->Send(std::move(reply), diverged_);
  return absl::OkStatus();
}

absl::Status Session::Edit(Call& call) {
  const v1::EditRequest& edit = call.request.edit();
  GS_RETURN_IF_ERROR(CheckIncarnation(edit.identity().incarnation()));
  GS_ASSIGN_OR_RETURN(Workers::Worker* const worker, workers_.Identify(edit.identity(), call));
  Reply reply;
  v1::EditResponse& response = *reply.header.mutable_edit();
  if (worker != nullptr && worker->sequence == edit.identity().sequence()) {
    response.set_outcome(v1::OUTCOME_REPEATED);
  } else {
    if (edit.has_if_version() && edit.if_version() != version_) {
      return WithReason(
          absl::FailedPreconditionError(
              absl::StrCat("has moved on to version ", version_, "; expected ", edit.if_version())),
          v1::REASON_MOVED_ON);
    }
    if (!edit.load().empty()) GS_RETURN_IF_ERROR(CheckSolo(edit.identity().worker()));
    if (edit.set().has_mode() && workers_.CountConnected() > (worker != nullptr ? 1 : 0)) {
      return WithReason(
          absl::FailedPreconditionError("cannot change its mode while other workers are connected"),
          v1::REASON_IN_USE);
    }
    GS_ASSIGN_OR_RETURN(Prepared prepared, PrepareEdit(edit, call));
    if (edit.set().has_mode()) mode_ = edit.set().mode();
    if (worker != nullptr) worker->sequence = edit.identity().sequence();
    if (!prepared.plan.change.loads.empty()) ++version_;
    if (edit.has_step()) step_ = edit.step();
    if (std::ranges::any_of(edit.load(), [](const auto& t) { return t.accumulator().empty(); })) {
      diverged_ = false;
    }
    Apply(std::move(prepared), call.payload);
    response.set_outcome(v1::OUTCOME_APPLIED);
  }
  Describe(*response.mutable_info(), /*brief=*/edit.add().empty());
  call.payload = {};
  call.replier->Send(std::move(reply), diverged_);
  return absl::OkStatus();
}

absl::Status Session::Close(Call& call) {
  const v1::Identity& identity = call.request.close().identity();
  GS_RETURN_IF_ERROR(CheckIncarnation(identity.incarnation()));
  workers_.Forget(identity.worker());
  Reply reply;
  reply.header.mutable_close();
  call.replier->Send(std::move(reply), diverged_);
  return absl::OkStatus();
}

absl::StatusOr<Session::Prepared> Session::PrepareStep(const v1::StepRequest& step,
                                                       const Call& call) const {
  std::optional<Groups> groups;
  if (step.has_set()) {
    GS_ASSIGN_OR_RETURN(groups, groups_.With(step.set(), /*may_add=*/false));
  }
  GS_ASSIGN_OR_RETURN(DenseChange change, ValidateStep(step, call, state_));
  return Prepare(std::move(change), std::move(groups));
}

absl::StatusOr<Session::Prepared> Session::PrepareEdit(const v1::EditRequest& edit,
                                                       const Call& call) const {
  GS_ASSIGN_OR_RETURN(Groups groups, groups_.With(edit.set(), /*may_add=*/true));
  GS_ASSIGN_OR_RETURN(DenseChange change, ValidateEdit(edit, call, state_, groups));
  // Planning takes time in proportion to the size, so turn an absurd one away first.
  size_t added = 0;
  for (const DenseTensor& tensor : change.added) added += tensor.range.count * sizeof(float);
  GS_RETURN_IF_ERROR(resources_.memory.CouldFit(added));
  return Prepare(std::move(change), std::move(groups));
}

absl::StatusOr<Session::Prepared> Session::Prepare(DenseChange change,
                                                   std::optional<Groups> groups) const {
  if (groups) change.rules = groups->rules();
  size_t parameters = state_.parameter_count();
  for (const DenseTensor& tensor : change.added) parameters += tensor.range.count;
  DensePlan plan = state_.Plan(std::move(change));
  if (plan.growth_bytes != 0) {
    // A session with no room left for one gradient could never take a step.
    GS_RETURN_IF_ERROR(resources_.memory.CouldFit(plan.growth_bytes + parameters * sizeof(float)));
  }
  const size_t bytes = plan.growth_bytes + plan.copy_bytes;
  std::optional<Reservation> memory = resources_.memory.TryReserve(bytes);
  if (!memory) return absl::AbortedError(NoRoomError(bytes).message());
  return Prepared{std::move(groups), std::move(plan), *std::move(memory)};
}

DenseUpdate Session::Apply(Prepared prepared, const Payload& payload) {
  if (prepared.groups) groups_ = *std::move(prepared.groups);
  resources_.memory.AddState(static_cast<ptrdiff_t>(prepared.plan.growth_bytes));
  return state_.Apply(std::move(prepared.plan), payload, std::move(prepared.memory), version_);
}

absl::Status Session::CheckSolo(const std::string& worker) const {
  if (!mode_.has_solo() || worker == last_pusher_ || !workers_.IsConnected(last_pusher_)) {
    return absl::OkStatus();
  }
  return WithReason(absl::FailedPreconditionError(absl::StrCat(
                        "is being trained by worker ", Quote(last_pusher_),
                        ". More workers change the algorithm, so give all of them a mode: Async. "
                        "If that worker's machine has just gone, it is dropped within 30 s")),
                    v1::REASON_IN_USE);
}

absl::Status Session::CheckIncarnation(uint64_t incarnation) const {
  if (incarnation == 0 || incarnation == incarnation_) return absl::OkStatus();
  return WithReason(absl::FailedPreconditionError("was replaced after it was opened here"),
                    v1::REASON_REPLACED);
}

std::vector<Segment> Session::Snapshot(Selection& selection, v1::Snapshot& snapshot) const {
  snapshot.set_version(version_);
  snapshot.set_step(step_);
  return selection.Take(state_, groups_, snapshot);
}

void Session::Describe(v1::SessionInfo& info, bool brief) const {
  info.set_name(name_);
  info.set_incarnation(incarnation_);
  info.set_version(version_);
  info.set_step(step_);
  groups_.Describe(*info.mutable_settings());
  *info.mutable_settings()->mutable_mode() = mode_;
  info.set_tensor_count(state_.tensors().size());
  info.set_parameter_count(state_.parameter_count());
  info.set_connected_workers(workers_.CountConnected());
  info.set_bytes(state_.bytes());
  info.set_diverged(diverged_);
  if (loss_) info.set_loss(*loss_);
  if (brief) return;
  for (uint32_t id = 0; id < state_.tensors().size(); ++id) {
    DescribeTensor(id, state_, groups_, *info.add_tensors());
  }
  workers_.Describe(info);
}

}  // namespace gradserve

#include "server/session/session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/options.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "server/session/validate.h"

namespace gradserve {
namespace {

absl::Status Refused(v1::Reason reason, const auto&... parts) {
  return WithReason(absl::FailedPreconditionError(absl::StrCat(parts...)), reason);
}

void Hear(Worker& worker, const Call& call, uint64_t step, Clock::time_point now) {
  if (!worker.pushed_at) worker.pushed_at = step;
  worker.heard_at = now;
  // A copy from an abandoned stream may arrive after the one that was resent on a newer stream.
  if (call.connection <= worker.connection) return;
  worker.connection = call.connection;
  call.replier->Attach(call.session());
}

}  // namespace

absl::Status InMemoryError() {
  return absl::FailedPreconditionError(
      "has no checkpoints, because the server has no data directory");
}

absl::Status ReplacedError() {
  return Refused(v1::REASON_REPLACED, "was replaced after it was opened here");
}

Session::~Session() {
  // Sent again, each gets the error that fits whatever has taken this session's place.
  pacer_.Dismiss(absl::UnavailableError("is going away"));
  if (Journal* journal = ledger_.journal()) journal->Abandon();
}

void Session::StartLeases(Clock::time_point now) {
  suspended_ = false;
  pacer_.Start(now);
}

absl::Status Session::Handle(Call& call, Clock::time_point now) {
  switch (call.request.call_case()) {
    case v1::ExchangeRequest::kStep:
      return Step(call, now);
    case v1::ExchangeRequest::kOpen:
      return Join(call, now);
    case v1::ExchangeRequest::kPull:
      return Pull(call);
    case v1::ExchangeRequest::kEdit:
      return Edit(call, now);
    case v1::ExchangeRequest::kClose:
      return Close(call);
    case v1::ExchangeRequest::kHeartbeat:
      return Heartbeat(call, now);
    case v1::ExchangeRequest::kCheckpoint:
      return TakeCheckpoint(call);
    default:
      return Report(call, now);
  }
}

absl::Status Session::Report(Call& call, Clock::time_point now) {
  const v1::DescribeRequest& describe = call.request.describe();
  GS_RETURN_IF_ERROR(CheckIncarnation(describe.incarnation()));
  if (describe.watch()) watched_until_ = now + std::chrono::minutes(2);
  Reply reply;
  v1::SessionInfo& info = *reply.header.mutable_describe()->mutable_info();
  Describe(info, describe.brief(), describe.watch());
  if (Journal* journal = ledger_.journal(); journal != nullptr && describe.watch()) {
    info.set_checkpoint_age(
        std::max(std::chrono::duration<double>(now - journal->saved_at()).count(), 0.0));
  }
  call.replier->Send(std::move(reply), model().diverged());
  return absl::OkStatus();
}

absl::Status Session::Join(Call& call, Clock::time_point now) {
  const v1::OpenRequest& open = call.request.open();
  Reply reply;
  v1::OpenResponse& response = *reply.header.mutable_open();
  v1::Identity& identity = *response.mutable_identity();
  if (open.role() != v1::ROLE_READER) {
    Workers& workers = ledger_.model().workers();
    if (workers.Find(open.worker()) == nullptr) {
      storage::Record record;
      GS_ASSIGN_OR_RETURN(*record.mutable_join(), workers.PlanJoin(open.worker()));
      GS_RETURN_IF_ERROR(ledger_.Commit(record).status());
    }
    Worker& worker = *workers.Find(open.worker());
    Hear(worker, call, model().step(), now);
    worker.hung = false;
    GS_RETURN_IF_ERROR(pacer_.Rejoin(open.worker()));
    identity.set_worker(open.worker());
    if (model().mode().has_stale()) response.set_clock(worker.clock);
  } else if (model().forming() && open.worker() == model().creator() && call.connection > maker_) {
    maker_ = call.connection;
    call.replier->Attach(call.session());
  }
  identity.set_incarnation(model().incarnation());
  *identity.mutable_seen() = model().history().now();
  response.set_created(open.worker() == model().creator());
  response.set_lease(std::chrono::duration<double>(ledger_.resources().lease).count());
  Describe(*response.mutable_info(), /*brief=*/false);
  call.payload = {};
  if (open.role() == v1::ROLE_READER) {
    call.replier->Send(std::move(reply), model().diverged());
  } else {
    ledger_.Acknowledge(call.replier, std::move(reply));
  }
  return absl::OkStatus();
}

absl::Status Session::Step(Call& call, Clock::time_point now) {
  const v1::StepRequest& step = call.request.step();
  if (suspended_ && IsPaced(model().mode()))
    return absl::UnavailableError("the server is stopping");
  if (absl::Status known = CheckHistory(step.identity()); !known.ok()) {
    // The other shards may hold this push for as long as it takes this one to catch up.
    if (model().shard().count() != 0 && ReasonOf(known) == v1::REASON_WENT_BACK)
      pacer_.SetAside(step.identity().worker());
    return known;
  }
  GS_ASSIGN_OR_RETURN(Worker* const worker, Identify(step.identity(), call, now));
  GS_RETURN_IF_ERROR(CheckSolo(step.identity().worker()));
  if (now < watched_until_ && now >= next_measure_) {
    ledger_.model().MeasureNextGradient();
    next_measure_ = now + std::chrono::milliseconds(900);
  }
  absl::Status status =
      call.fault.ok() ? pacer_.Push(call, worker, now) : LocateFault(call, model().state());
  const bool will_return = absl::IsAborted(status) || absl::IsUnavailable(status);
  if (!status.ok() && !will_return) pacer_.Excuse(step, now);
  return status;
}

absl::Status Session::Pull(Call& call) {
  const v1::PullRequest& pull = call.request.pull();
  GS_RETURN_IF_ERROR(CheckHistory(pull.identity()));
  GS_ASSIGN_OR_RETURN(Selection selection,
                      Selection::Make(pull.reply(), model(), call.max_reply_bytes));
  Reply reply;
  v1::PullResponse& response = *reply.header.mutable_pull();
  ledger_.Snapshot(selection, *response.mutable_snapshot(), reply);
  if (pull.with_settings()) {
    *response.mutable_settings() = model().Settings();
    *response.mutable_first_settings() = model().Settings(/*first=*/true);
  }
  call.replier->Send(std::move(reply), model().diverged());
  return absl::OkStatus();
}

absl::Status Session::Edit(Call& call, Clock::time_point now) {
  const v1::EditRequest& edit = call.request.edit();
  GS_RETURN_IF_ERROR(CheckHistory(edit.identity()));
  GS_ASSIGN_OR_RETURN(const Worker* const worker, Identify(edit.identity(), call, now));
  const bool repeated = worker != nullptr && worker->sequence == edit.identity().sequence();
  if (!repeated) {
    GS_RETURN_IF_ERROR(CheckEdit(edit, worker));
    storage::Record record;
    *record.mutable_edit() = edit;
    AddContributor(edit.identity(), record);
    GS_RETURN_IF_ERROR(ledger_.Commit(record, call.payload).status());
  }
  Reply reply;
  v1::EditResponse& response = *reply.header.mutable_edit();
  response.set_outcome(repeated ? v1::OUTCOME_REPEATED : v1::OUTCOME_APPLIED);
  model().Describe(*response.mutable_info(), /*brief=*/edit.add().empty() && edit.tables().empty());
  call.payload = {};
  ledger_.Acknowledge(call.replier, std::move(reply));
  return absl::OkStatus();
}

absl::Status Session::CheckEdit(const v1::EditRequest& edit, const Worker* editor) {
  if (edit.has_if_version() && edit.if_version() != model().version()) {
    return MovedOnError(model().version(), edit.if_version());
  }
  const size_t own = editor != nullptr && editor->connection != kNoConnection ? 1 : 0;
  const v1::Mode::KindCase kind = edit.set().mode().kind_case();
  if (kind != v1::Mode::KIND_NOT_SET && kind != model().mode().kind_case() &&
      (model().workers().CountConnected() > own || !pacer_.idle())) {
    return Refused(v1::REASON_IN_USE, "cannot change its mode while other workers are connected");
  }
  const bool overwrites =
      !edit.load().empty() || !edit.load_rows().empty() || !edit.records().empty();
  return overwrites ? CheckSolo(edit.identity().worker()) : absl::OkStatus();
}

absl::Status Session::Close(Call& call) {
  const v1::Identity& identity = call.request.close().identity();
  GS_RETURN_IF_ERROR(CheckIncarnation(identity.incarnation()));
  if (model().workers().Find(identity.worker()) != nullptr) {
    storage::Record record;
    record.set_forget(identity.worker());
    GS_RETURN_IF_ERROR(ledger_.Commit(record).status());
  }
  Reply reply;
  reply.header.mutable_close();
  call.replier->Send(std::move(reply), model().diverged());
  return absl::OkStatus();
}

absl::Status Session::Heartbeat(Call& call, Clock::time_point now) {
  const v1::Identity& identity = call.request.heartbeat().identity();
  GS_RETURN_IF_ERROR(CheckIncarnation(identity.incarnation()));
  GS_ASSIGN_OR_RETURN(Worker* const worker, FindWorker(identity.worker()));
  Hear(*worker, call, model().step(), now);
  GS_RETURN_IF_ERROR(pacer_.Rejoin(identity.worker()));
  Reply reply;
  reply.header.mutable_heartbeat();
  call.replier->Send(std::move(reply), model().diverged());
  return absl::OkStatus();
}

absl::Status Session::TakeCheckpoint(Call& call) {
  if (ledger_.journal() == nullptr) return InMemoryError();
  const std::string& tag = call.request.checkpoint().tag();
  auto done = [replier = call.replier, name = model().name(), step = model().step(),
               diverged = model().diverged()](const absl::Status& saved) {
    if (!saved.ok()) return Refuse(*replier, name, saved);
    Reply reply;
    reply.header.mutable_checkpoint()->set_step(step);
    replier->Send(std::move(reply), diverged);
  };
  if (tag.empty()) {
    ledger_.journal()->StartCheckpoint(model().Save(), done);
  } else {
    ledger_.resources().store->SaveTag(tag, model().Save(), done);
  }
  return absl::OkStatus();
}

void Session::Disconnect(ConnectionId connection) {
  if (suspended_) return;
  if (connection == maker_) maker_ = kNoConnection;
  for (auto& [id, worker] : ledger_.model().workers().all()) {
    if (worker.connection != connection) continue;
    worker.connection = kNoConnection;
    pacer_.Leave(id);
  }
}

std::optional<Clock::time_point> Session::Advance(Clock::time_point now) {
  if (suspended_) return std::nullopt;
  const std::optional<Clock::time_point> wait = pacer_.Advance(now);
  return Earliest(wait, ledger_.Maintain(now));
}

void Session::Suspend() {
  suspended_ = true;
  pacer_.Dismiss(absl::UnavailableError("the server is stopping"));
}

absl::Status Session::Flush() {
  Journal* journal = ledger_.journal();
  return journal != nullptr ? journal->Flush([this] { return model().Save(); }) : absl::OkStatus();
}

void Session::Describe(v1::SessionInfo& info, bool brief, bool workers) const {
  model().Describe(info, brief);
  if (brief && workers) model().DescribeWorkers(info);
  info.set_connected_workers(CountConnected());
  info.set_dropped(pacer_.dropped());
  pacer_.MarkAwaited(info);
  if (Store* store = ledger_.resources().store; store != nullptr && !brief) {
    for (const std::string& tag : store->Tags(model().name())) info.add_tags(tag);
  }
}

absl::Status Session::CheckIncarnation(uint64_t seen) const {
  return seen == 0 || seen == model().incarnation() ? absl::OkStatus() : ReplacedError();
}

absl::Status Session::CheckHistory(const v1::Identity& identity) const {
  GS_RETURN_IF_ERROR(CheckIncarnation(identity.incarnation()));
  if (model().history().Includes(identity.seen())) return absl::OkStatus();
  return Refused(v1::REASON_WENT_BACK, "has gone back to step ", model().step(),
                 ", after a restore or a crash, and has lost changes that were seen here");
}

absl::Status Session::CheckSolo(const std::string& id) const {
  const std::string& pusher = model().last_pusher();
  if (!model().mode().has_solo() || id == pusher) return absl::OkStatus();
  const Worker* other = model().workers().Find(pusher);
  if (other == nullptr || other->connection == kNoConnection) return absl::OkStatus();
  return Refused(v1::REASON_IN_USE, "is being trained by worker ", Quote(pusher),
                 ". More workers change the algorithm, so give all of them a mode: Sync, Stale or "
                 "Async. If that worker's machine has just gone, it is dropped within the lease");
}

absl::StatusOr<Worker*> Session::FindWorker(const std::string& id) {
  if (Worker* worker = ledger_.model().workers().Find(id)) return worker;
  return Refused(v1::REASON_UNKNOWN_WORKER, "does not know worker ", Quote(id),
                 "; open the session again under a new id");
}

absl::StatusOr<Worker*> Session::Identify(const v1::Identity& identity, const Call& call,
                                          Clock::time_point now) {
  if (identity.worker().empty() != (identity.sequence() == 0)) {
    return absl::InvalidArgumentError(
        "expected a worker id and a sequence number from 1 up, or neither");
  }
  if (identity.worker().empty()) return nullptr;
  GS_ASSIGN_OR_RETURN(Worker* const worker, FindWorker(identity.worker()));
  if (identity.sequence() < worker->sequence) {
    return Refused(v1::REASON_UNSPECIFIED, "worker ", Quote(identity.worker()),
                   " sent sequence number ", identity.sequence(), "; expected at least ",
                   worker->sequence);
  }
  Hear(*worker, call, model().step(), now);
  return worker;
}

}  // namespace gradserve

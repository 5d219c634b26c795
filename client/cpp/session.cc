#include "client/cpp/session.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "client/cpp/encode.h"
#include "client/cpp/places.h"
#include "client/cpp/shards/check.h"
#include "proto/wire/options.h"
#include "proto/wire/rows.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::client {
namespace {

absl::Status AskFor(std::span<const Lookup> lookups, Request& request) {
  for (const Lookup& lookup : lookups)
    GS_RETURN_IF_ERROR(Encode(lookup, *MutableSelection(request.header).add_lookups()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::FromOpen(std::unique_ptr<Router> router,
                                                           const v1::ExchangeResponse& opened,
                                                           v1::Encoding wire) {
  std::unique_ptr<Session> session(new Session);
  session->router_ = std::move(router);
  session->compressor_ = Compressor(wire);
  session->name_ = opened.open().info().name();
  session->identity_ = opened.open().identity();
  session->created_ = opened.open().created();
  session->based_on_ = session->version_ = opened.open().info().version();
  session->step_ = opened.open().info().step();
  GS_RETURN_IF_ERROR(session->StartOver(opened));
  return session;
}

absl::Status Session::StartOver(const v1::ExchangeResponse& opened) {
  *identity_.mutable_seen() = opened.open().identity().seen();
  lease_ = Seconds(opened.open().lease());
  diverged_ = opened.diverged();
  layout_ = {};
  compressor_ = Compressor(compressor_.wire());
  return Learn(opened.open().info());
}

// The session may have lost this worker, and tensors, along with its changes.
absl::Status Session::Rejoin(const Interrupt& interrupt) {
  Request request;
  v1::OpenRequest& open = *request.header.mutable_open();
  open.set_session(name_);
  open.set_join_only(true);
  open.set_worker(identity_.worker());
  open.set_role(identity_.worker().empty() ? v1::ROLE_READER : v1::ROLE_WORKER);
  GS_ASSIGN_OR_RETURN(const v1::ExchangeResponse opened, router_->Call(request, interrupt));
  return StartOver(opened);
}

absl::StatusOr<Tensors> Session::Step(std::span<const Input> gradients, const StepOptions& options,
                                      const Interrupt& interrupt) {
  Request request;
  GS_RETURN_IF_ERROR(PrepareStep(gradients, options, request, interrupt));
  return Fetch(request, options.lookups, interrupt);
}

absl::Status Session::StepInto(std::span<const Input> gradients, std::span<const Output> out,
                               const StepOptions& options, const Interrupt& interrupt) {
  Request request;
  GS_RETURN_IF_ERROR(PrepareStep(gradients, options, request, interrupt));
  if (options.observe) {
    request.observe = [&](size_t place, size_t offset, std::span<const std::byte> piece) {
      if (place < filled_.size()) options.observe(filled_[place], offset, piece);
    };
  }
  return FetchInto(request, out, options.lookups, interrupt);
}

absl::StatusOr<Tensors> Session::Pull(const PullOptions& options, const Interrupt& interrupt) {
  Request request;
  v1::Selection& selection = PreparePull(options, request);
  for (const std::string& name : options.names) selection.add_names(name);
  selection.set_accumulators(options.accumulators);
  GS_RETURN_IF_ERROR(Refusal(AskFor(options.lookups, request)));
  return Fetch(request, options.lookups, interrupt);
}

absl::Status Session::PullInto(std::span<const Output> out, const PullOptions& options,
                               const Interrupt& interrupt) {
  Request request;
  PreparePull(options, request);
  GS_RETURN_IF_ERROR(Refusal(AskFor(options.lookups, request)));
  return FetchInto(request, out, options.lookups, interrupt);
}

absl::Status Session::LookupInto(std::span<const Lookup> lookups, const Interrupt& interrupt) {
  return PullInto({}, {.lookups = lookups}, interrupt);
}

absl::StatusOr<TableCopy> Session::PullTable(const std::string& name, const Interrupt& interrupt) {
  Request request;
  v1::Selection& selection = PreparePull({}, request);
  selection.set_none(true);
  selection.add_tables(name);
  TableCopy copy;
  request.place = [&](const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    if (SnapshotOf(reply).tables_size() != 1) return MalformedReply();
    copy.table = SnapshotOf(reply).tables(0);
    copy.records.resize(RecordFloats(copy.table.dim(), copy.table.held()));
    return Places{copy.records};
  };
  GS_RETURN_IF_ERROR(Call(request, interrupt).status());
  return copy;
}

absl::StatusOr<Shape> Session::RowShape(const std::string& name, const Interrupt& interrupt) {
  if (!layout_.RowShape(name)) GS_RETURN_IF_ERROR(Describe(interrupt).status());
  if (std::optional<Shape> shape = layout_.RowShape(name)) return *std::move(shape);
  return Refusal(
      absl::InvalidArgumentError("no table, or tensor with rows, is named " + Quote(name)));
}

absl::Status Session::PullTo(bool accumulators,
                             const std::function<absl::Status(const v1::PullResponse&)>& begin,
                             const Consumer& consume, const Interrupt& interrupt) {
  Request request{.consume = consume};
  PreparePull({}, request).set_accumulators(accumulators);
  request.header.mutable_pull()->mutable_reply()->set_all_tables(true);
  request.header.mutable_pull()->set_with_settings(true);
  request.place = [&](const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    GS_RETURN_IF_ERROR(begin(reply.pull()));
    return Places();
  };
  return Call(request, interrupt).status();
}

absl::StatusOr<v1::SessionInfo> Session::Apply(const Edit& edit, const Interrupt& interrupt) {
  Request request;
  GS_RETURN_IF_ERROR(Sign(*request.header.mutable_edit()->mutable_identity()));
  GS_RETURN_IF_ERROR(Encode(name_, edit, request));
  GS_ASSIGN_OR_RETURN(const v1::ExchangeResponse reply, Call(request, interrupt));
  GS_RETURN_IF_ERROR(Learn(reply.edit().info()));
  return reply.edit().info();
}

absl::StatusOr<v1::SessionInfo> Session::Describe(const Interrupt& interrupt) {
  Request request;
  request.header.mutable_describe()->set_session(name_);
  request.header.mutable_describe()->set_incarnation(identity_.incarnation());
  GS_ASSIGN_OR_RETURN(v1::ExchangeResponse reply, Call(request, interrupt));
  GS_RETURN_IF_ERROR(Learn(reply.describe().info()));
  return std::move(*reply.mutable_describe()->mutable_info());
}

void Session::Close() {
  heartbeat_.reset();
  if (router_ && !identity_.worker().empty()) {
    Request request;
    request.header.mutable_close()->set_session(name_);
    *request.header.mutable_close()->mutable_identity() = identity_;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    // If this fails, the server sees the stream end instead.
    router_
        ->Call(request, {[&] { return std::chrono::steady_clock::now() > deadline; }},
               Effort::kIfConnected)
        .IgnoreError();
  }
  router_.reset();
}

absl::Status Session::PrepareStep(std::span<const Input> gradients, const StepOptions& options,
                                  Request& request, const Interrupt& interrupt) {
  v1::StepRequest& step = *request.header.mutable_step();
  step.set_session(name_);
  GS_RETURN_IF_ERROR(Sign(*step.mutable_identity()));
  step.set_skip(options.skip);
  step.set_based_on(options.based_on.value_or(based_on_));
  if (options.weight) step.set_weight(*options.weight);
  if (options.loss) step.set_loss(*options.loss);
  if (options.set) *step.mutable_set() = *options.set;
  if (options.changed_since) step.mutable_reply()->set_changed_since(*options.changed_since);

  return Excuse(request, AddGradients(gradients, options, request, interrupt), interrupt);
}

absl::Status Session::AddGradients(std::span<const Input> gradients, const StepOptions& options,
                                   Request& request, const Interrupt& interrupt) {
  v1::StepRequest& step = *request.header.mutable_step();
  GS_ASSIGN_OR_RETURN(const std::vector<uint32_t> ids, Resolve("gradient", gradients, interrupt));
  step.mutable_tensor_ids()->Add(ids.begin(), ids.end());
  request.data.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    request.data.push_back({{gradients[i].data, layout_.entries()[ids[i]].count}});
  }
  for (const Rows& rows : options.rows) {
    GS_RETURN_IF_ERROR(AskIfUnknown(rows.name, interrupt));
    GS_RETURN_IF_ERROR(Refusal(Encode(rows, *step.add_rows())));
    request.data.push_back({rows.values});
  }
  GS_RETURN_IF_ERROR(Refusal(AskFor(options.lookups, request)));
  compressor_.Compress(layout_, request);
  if (!router_ || !router_->sharded()) return absl::OkStatus();
  for (const Lookup& lookup : options.lookups)
    GS_RETURN_IF_ERROR(AskIfUnknown(lookup.name, interrupt));
  return Refusal(CheckPush(layout_, request));
}

absl::Status Session::AskIfUnknown(const std::string& name, const Interrupt& interrupt) {
  return layout_.IsTrained(name).has_value() ? absl::OkStatus() : Describe(interrupt).status();
}

v1::Selection& Session::PreparePull(const PullOptions& options, Request& request) const {
  v1::PullRequest& pull = *request.header.mutable_pull();
  pull.set_session(name_);
  *pull.mutable_identity() = identity_;

  if (options.if_newer_than) pull.mutable_reply()->set_if_newer_than(*options.if_newer_than);
  return *pull.mutable_reply();
}

absl::Status Session::Sign(v1::Identity& identity) {
  if (identity_.worker().empty()) {
    return Refusal(absl::FailedPreconditionError("was opened as a reader, and cannot be changed"));
  }
  identity_.set_sequence(identity_.sequence() + 1);
  identity = identity_;
  return absl::OkStatus();
}

template <typename Float>
absl::StatusOr<std::vector<uint32_t>> Session::Resolve(const char* kind,
                                                       std::span<const View<Float>> views,
                                                       const Interrupt& interrupt) {
  std::vector<uint32_t> ids;
  ids.reserve(views.size());
  for (const View<Float>& view : views) {
    std::optional<uint32_t> id = layout_.Find(view.name, ids.empty() ? 0 : ids.back() + 1);
    if (!id || !layout_.entries()[*id].trained.has_value()) {
      GS_RETURN_IF_ERROR(Describe(interrupt).status());
      id = layout_.Find(view.name, 0);
    }
    if (!id && layout_.RowShape(view.name)) {
      return Refusal(
          absl::InvalidArgumentError(Quote(view.name) + " is a table; expected its rows by key"));
    }
    if (!id) return Refusal(NoSuchTensor(view.name, layout_.entries()));
    const Layout::Entry& entry = layout_.entries()[*id];
    if (view.shape != entry.shape) {
      return Refusal(WrongShape(kind, view.name, view.shape, entry.shape));
    }
    if (view.data == nullptr && entry.count != 0) {
      return Refusal(
          absl::InvalidArgumentError(absl::StrCat(kind, " ", Quote(view.name), " has no memory")));
    }
    ids.push_back(*id);
  }
  return ids;
}

absl::StatusOr<Tensors> Session::Fetch(Request& request, std::span<const Lookup> lookups,
                                       const Interrupt& interrupt) {
  MutableSelection(request.header).set_known_tensors(layout_.entries().size());
  Tensors tensors;
  request.place = [&](const v1::ExchangeResponse& reply) {
    return PlaceAfresh(SnapshotOf(reply), layout_, recycler_, tensors);
  };
  GS_RETURN_IF_ERROR(CallWithLookups(request, lookups, interrupt));
  return tensors;
}

absl::Status Session::FetchInto(Request& request, std::span<const Output> out,
                                std::span<const Lookup> lookups, const Interrupt& interrupt) {
  const absl::StatusOr<std::vector<uint32_t>> resolved = Resolve("output", out, interrupt);
  GS_RETURN_IF_ERROR(Excuse(request, resolved.status(), interrupt));
  const std::vector<uint32_t>& ids = *resolved;
  std::vector<const Output*> by_id(layout_.entries().size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (std::exchange(by_id[ids[i]], &out[i]) == nullptr) continue;
    return Excuse(request, Refusal(Invalid("output", out[i].name, "is listed twice")), interrupt);
  }
  v1::Selection& selection = MutableSelection(request.header);
  selection.set_known_tensors(by_id.size());
  selection.set_none(ids.empty());
  selection.mutable_tensor_ids()->Add(ids.begin(), ids.end());
  request.place = [&](const v1::ExchangeResponse& reply) {
    return PlaceInto(SnapshotOf(reply), layout_, out, by_id, filled_);
  };
  return CallWithLookups(request, lookups, interrupt);
}

absl::Status Session::CallWithLookups(Request& request, std::span<const Lookup> lookups,
                                      const Interrupt& interrupt) {
  if (lookups.empty()) return Call(request, interrupt).status();
  request.place = [lookups, place_tensors = std::move(request.place)](
                      const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    GS_ASSIGN_OR_RETURN(Places places, place_tensors(reply));
    GS_RETURN_IF_ERROR(PlaceLookups(SnapshotOf(reply), lookups, places));
    return places;
  };
  return Call(request, interrupt).status();
}

absl::StatusOr<v1::ExchangeResponse> Session::Call(Request& request, const Interrupt& interrupt) {
  if (!router_) return Refusal(absl::FailedPreconditionError("has been closed"));
  absl::StatusOr<v1::ExchangeResponse> reply = router_->Call(request, interrupt);
  if (ReasonOf(reply.status()) == v1::REASON_WENT_BACK) GS_RETURN_IF_ERROR(Rejoin(interrupt));
  GS_RETURN_IF_ERROR(reply.status());
  diverged_ = reply->diverged();
  if (reply->has_step() || reply->has_pull()) {
    version_ = SnapshotOf(*reply).version();
    // A look at the state, or at some rows beside the tensors, leaves the caller's model as old as
    // it was.
    const v1::Selection& asked = request.header.pull().reply();
    const bool only_looks = asked.accumulators() || asked.all_tables() || !asked.tables().empty() ||
                            (asked.none() && !layout_.entries().empty());
    if (!only_looks) based_on_ = version_;
    step_ = SnapshotOf(*reply).step();
    *identity_.mutable_seen() = SnapshotOf(*reply).epoch();
  }
  if (reply->has_edit()) *identity_.mutable_seen() = reply->edit().info().epoch();
  if (reply->has_step()) {
    outcome_ = reply->step().outcome();
    if (outcome_ != v1::OUTCOME_DROPPED && outcome_ != v1::OUTCOME_SKIPPED)
      compressor_.Commit(request.header.step());
    missing_.assign(reply->step().missing().begin(), reply->step().missing().end());
  }
  return reply;
}

absl::Status Session::Excuse(const Request& refused, absl::Status cause,
                             const Interrupt& interrupt) {
  if (!router_ || !paced_ || !refused.header.has_step() || !absl::IsInvalidArgument(cause))
    return cause;
  Request request;
  v1::StepRequest& skip = *request.header.mutable_step();
  skip.set_session(name_);
  *skip.mutable_identity() = identity_;
  skip.set_based_on(refused.header.step().based_on());
  skip.set_skip(true);
  skip.mutable_reply()->set_none(true);
  router_->Call(request, interrupt, Effort::kIfConnected).IgnoreError();
  return cause;
}

absl::Status Session::Learn(const v1::SessionInfo& info) {
  paced_ = IsPaced(info.settings().mode());
  // In every mode, since an idle gRPC answers the server's pings too late for more than a few
  // streams.
  if (!heartbeat_ && !identity_.worker().empty()) {
    v1::HeartbeatRequest beat;
    beat.set_session(name_);
    *beat.mutable_identity() = identity_;
    heartbeat_ = std::make_unique<Heartbeat>(*router_, std::move(beat), lease_);
  }
  return layout_.Learn(info);
}

absl::Status Session::Refusal(const absl::Status& cause) const { return InSession(cause, name_); }

}  // namespace gradserve::client

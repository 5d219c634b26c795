#include "client/cpp/session.h"

#include <chrono>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "proto/wire/shape.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::client {
namespace {

using Places = std::vector<std::span<float>>;

const v1::Snapshot& SnapshotOf(const v1::ExchangeResponse& reply) {
  return reply.has_step() ? reply.step().snapshot() : reply.pull().snapshot();
}

absl::Status UnexpectedTensor() {
  return absl::InternalError("the server sent a tensor that was not asked for");
}

// Views of the snapshot's tensors with no memory yet, and their sizes.
absl::Status ListViews(const v1::Snapshot& snapshot, const Layout& layout,
                       std::vector<Input>& views, std::vector<size_t>& counts) {
  views.reserve(snapshot.tensor_ids_size() + snapshot.tensors_size());
  for (const uint32_t id : snapshot.tensor_ids()) {
    if (id >= layout.entries().size()) return UnexpectedTensor();
    const Layout::Entry& entry = layout.entries()[id];
    views.emplace_back(entry.name, entry.shape, nullptr).group = entry.group;
    counts.push_back(entry.count);
  }
  for (const v1::Tensor& tensor : snapshot.tensors()) {
    Input& view = views.emplace_back(tensor.name(),
                                     Shape(tensor.shape().begin(), tensor.shape().end()), nullptr);
    view.group = tensor.group();
    view.accumulator = tensor.accumulator();
    view.steps = tensor.steps();
    GS_ASSIGN_OR_RETURN(counts.emplace_back(), ElementCount(view.shape));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::FromOpen(std::unique_ptr<Link> link,
                                                           const v1::ExchangeResponse& opened) {
  std::unique_ptr<Session> session(new Session);
  session->link_ = std::move(link);
  session->name_ = opened.open().info().name();
  session->identity_ = opened.open().identity();
  session->created_ = opened.open().created();
  session->based_on_ = session->version_ = opened.open().info().version();
  session->step_ = opened.open().info().step();
  GS_RETURN_IF_ERROR(session->Adopt(opened));
  return session;
}

absl::Status Session::Adopt(const v1::ExchangeResponse& opened) {
  *identity_.mutable_seen() = opened.open().identity().seen();
  lease_ = Seconds(opened.open().lease());
  diverged_ = opened.diverged();
  layout_ = {};
  return Absorb(opened.open().info());
}

// The session may have lost this worker, and tensors, along with its changes.
absl::Status Session::Rejoin(const Interrupt& interrupt) {
  Request request;
  v1::OpenRequest& open = *request.header.mutable_open();
  open.set_session(name_);
  open.set_join_only(true);
  open.set_worker(identity_.worker());
  open.set_role(identity_.worker().empty() ? v1::ROLE_READER : v1::ROLE_WORKER);
  GS_ASSIGN_OR_RETURN(const v1::ExchangeResponse opened, link_->Call(request, interrupt));
  return Adopt(opened);
}

absl::StatusOr<Tensors> Session::Step(std::span<const Input> gradients, const StepOptions& options,
                                      const Interrupt& interrupt) {
  Request request;
  GS_RETURN_IF_ERROR(PrepareStep(gradients, options, request, interrupt));
  return Fetch(request, *request.header.mutable_step()->mutable_reply(), options.lookups,
               interrupt);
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
  return FetchInto(request, *request.header.mutable_step()->mutable_reply(), out, options.lookups,
                   interrupt);
}

absl::StatusOr<Tensors> Session::Pull(const PullOptions& options, const Interrupt& interrupt) {
  Request request;
  v1::Selection& selection = PreparePull(options, request);
  for (const std::string& name : options.names) selection.add_names(name);
  selection.set_accumulators(options.accumulators);
  return Fetch(request, selection, options.lookups, interrupt);
}

absl::Status Session::PullInto(std::span<const Output> out, const PullOptions& options,
                               const Interrupt& interrupt) {
  Request request;
  return FetchInto(request, PreparePull(options, request), out, options.lookups, interrupt);
}

absl::Status Session::LookupInto(std::span<const Lookup> lookups, const Interrupt& interrupt) {
  const uint64_t of_tensors = based_on_;
  GS_RETURN_IF_ERROR(PullInto({}, {.lookups = lookups}, interrupt));
  if (!layout_.entries().empty()) based_on_ = of_tensors;
  return absl::OkStatus();
}

absl::StatusOr<TableCopy> Session::PullTable(const std::string& name, const Interrupt& interrupt) {
  Request request;
  v1::Selection& selection = PreparePull({}, request);
  selection.set_none(true);
  selection.add_tables(name);
  TableCopy copy;
  request.place = [&](const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    if (SnapshotOf(reply).tables_size() != 1) return UnexpectedTensor();
    copy.table = SnapshotOf(reply).tables(0);
    copy.records.resize(RecordFloats(copy.table.dim(), copy.table.held()));
    return Places{copy.records};
  };
  const uint64_t of_tensors = based_on_;
  GS_RETURN_IF_ERROR(Call(request, interrupt).status());
  based_on_ = of_tensors;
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
  GS_RETURN_IF_ERROR(Absorb(reply.edit().info()));
  return reply.edit().info();
}

absl::StatusOr<v1::SessionInfo> Session::Describe(const Interrupt& interrupt) {
  Request request;
  request.header.mutable_describe()->set_session(name_);
  request.header.mutable_describe()->set_incarnation(identity_.incarnation());
  GS_ASSIGN_OR_RETURN(v1::ExchangeResponse reply, Call(request, interrupt));
  GS_RETURN_IF_ERROR(Absorb(reply.describe().info()));
  return std::move(*reply.mutable_describe()->mutable_info());
}

void Session::Close() {
  heartbeat_.reset();
  if (link_ && !identity_.worker().empty()) {
    Request request;
    request.header.mutable_close()->set_session(name_);
    *request.header.mutable_close()->mutable_identity() = identity_;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    // If this fails, the server sees the stream end instead.
    link_->CallIfConnected(request, {[&] { return std::chrono::steady_clock::now() > deadline; }})
        .IgnoreError();
  }
  link_.reset();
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

  const absl::StatusOr<std::vector<uint32_t>> resolved = Resolve("gradient", gradients, interrupt);
  if (!resolved.ok()) return Excuse(request, resolved.status(), interrupt);
  const std::vector<uint32_t>& ids = *resolved;
  step.mutable_tensor_ids()->Add(ids.begin(), ids.end());
  request.data.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    request.data.emplace_back(gradients[i].data, layout_.entries()[ids[i]].count);
  }
  for (const Rows& rows : options.rows) {
    const absl::Status encoded = Encode(rows, *step.add_rows());
    if (!encoded.ok()) return Excuse(request, Refusal(encoded), interrupt);
    request.data.push_back(rows.values);
  }
  return absl::OkStatus();
}

v1::Selection& Session::PreparePull(const PullOptions& options, Request& request) const {
  v1::PullRequest& pull = *request.header.mutable_pull();
  pull.set_session(name_);
  *pull.mutable_identity() = identity_;
  if (options.changed_since) pull.mutable_reply()->set_changed_since(*options.changed_since);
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
    if (!id) {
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

absl::StatusOr<Tensors> Session::Fetch(Request& request, v1::Selection& selection,
                                       std::span<const Lookup> lookups,
                                       const Interrupt& interrupt) {
  selection.set_known_tensors(layout_.entries().size());
  Tensors tensors;
  request.place = [&](const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    std::vector<Input> views;
    std::vector<size_t> counts;
    GS_RETURN_IF_ERROR(ListViews(SnapshotOf(reply), layout_, views, counts));
    GS_RETURN_IF_ERROR(layout_.Learn(SnapshotOf(reply).tensors()));
    const size_t total = std::accumulate(counts.begin(), counts.end(), size_t{0});
    std::shared_ptr<float> memory = recycler_.Allocate(total);
    const float* next = memory.get();
    for (size_t i = 0; i < views.size(); next += counts[i++]) views[i].data = next;
    tensors = Tensors(std::move(views), memory);
    return Places{{memory.get(), total}};
  };
  GS_RETURN_IF_ERROR(CallWithLookups(request, selection, lookups, interrupt));
  return tensors;
}

absl::Status Session::FetchInto(Request& request, v1::Selection& selection,
                                std::span<const Output> out, std::span<const Lookup> lookups,
                                const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(const std::vector<uint32_t> ids, Resolve("output", out, interrupt));
  std::vector<const Output*> by_id(layout_.entries().size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (std::exchange(by_id[ids[i]], &out[i]) == nullptr) continue;
    return Refusal(absl::InvalidArgumentError("output " + Quote(out[i].name) + " is listed twice"));
  }
  selection.set_known_tensors(by_id.size());
  selection.set_none(ids.empty());
  selection.mutable_tensor_ids()->Add(ids.begin(), ids.end());
  request.place = [&](const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    Places places;
    places.reserve(ids.size());
    filled_.clear();
    for (const uint32_t id : SnapshotOf(reply).tensor_ids()) {
      if (id >= by_id.size() || by_id[id] == nullptr) return UnexpectedTensor();
      filled_.push_back(by_id[id] - out.data());
      places.emplace_back(by_id[id]->data, layout_.entries()[id].count);
    }
    return places;
  };
  return CallWithLookups(request, selection, lookups, interrupt);
}

absl::Status Session::CallWithLookups(Request& request, v1::Selection& selection,
                                      std::span<const Lookup> lookups, const Interrupt& interrupt) {
  if (lookups.empty()) return Call(request, interrupt).status();
  for (const Lookup& lookup : lookups)
    GS_RETURN_IF_ERROR(Refusal(Encode(lookup, *selection.add_lookups())));
  request.place = [lookups, place_tensors = std::move(request.place)](
                      const v1::ExchangeResponse& reply) -> absl::StatusOr<Places> {
    GS_ASSIGN_OR_RETURN(Places places, place_tensors(reply));
    const auto& listed = SnapshotOf(reply).rows();
    if (std::cmp_greater(listed.size(), lookups.size())) return UnexpectedTensor();
    for (int i = 0; i < listed.size(); ++i) {
      const std::string& found = listed[i].found();
      if (found.size() != lookups[i].keys.size()) return UnexpectedTensor();
      std::copy_n(found.begin(), lookups[i].found.size(), lookups[i].found.begin());
      places.push_back(lookups[i].values);
    }
    return places;
  };
  return Call(request, interrupt).status();
}

absl::StatusOr<v1::ExchangeResponse> Session::Call(Request& request, const Interrupt& interrupt) {
  if (!link_) return Refusal(absl::FailedPreconditionError("has been closed"));
  absl::StatusOr<v1::ExchangeResponse> reply = link_->Call(request, interrupt);
  if (ReasonOf(reply.status()) == v1::REASON_WENT_BACK) GS_RETURN_IF_ERROR(Rejoin(interrupt));
  GS_RETURN_IF_ERROR(reply.status());
  diverged_ = reply->diverged();
  if (reply->has_step() || reply->has_pull()) {
    based_on_ = version_ = SnapshotOf(*reply).version();
    step_ = SnapshotOf(*reply).step();
    *identity_.mutable_seen() = SnapshotOf(*reply).epoch();
  }
  if (reply->has_edit()) *identity_.mutable_seen() = reply->edit().info().epoch();
  if (reply->has_step()) {
    outcome_ = reply->step().outcome();
    missing_.assign(reply->step().missing().begin(), reply->step().missing().end());
  }
  return reply;
}

absl::Status Session::Excuse(const Request& refused, absl::Status cause,
                             const Interrupt& interrupt) {
  if (!heartbeat_ || !absl::IsInvalidArgument(cause)) return cause;
  Request request;
  v1::StepRequest& skip = *request.header.mutable_step();
  skip.set_session(name_);
  *skip.mutable_identity() = identity_;
  skip.set_based_on(refused.header.step().based_on());
  skip.set_skip(true);
  skip.mutable_reply()->set_none(true);
  link_->CallIfConnected(request, interrupt).IgnoreError();
  return cause;
}

absl::Status Session::Absorb(const v1::SessionInfo& info) {
  if (!heartbeat_ && !identity_.worker().empty() && !info.settings().mode().has_asynchronous()) {
    v1::HeartbeatRequest beat;
    beat.set_session(name_);
    *beat.mutable_identity() = identity_;
    heartbeat_ = std::make_unique<Heartbeat>(*link_, std::move(beat), lease_);
  }
  layout_.Learn(info.tables());
  return layout_.Learn(info.tensors());
}

absl::Status Session::Refusal(const absl::Status& cause) const {
  return Annotate(cause, "session " + Quote(name_));
}

}  // namespace gradserve::client

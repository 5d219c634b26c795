#include "client/cpp/shards/sharded_session.h"

#include <set>

#include "client/cpp/shards/check.h"
#include "client/cpp/shards/gather.h"
#include "client/cpp/shards/verdict.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

// Null for a reply that has none.
const v1::SessionInfo* InfoOf(const v1::ExchangeResponse& reply) {
  if (reply.has_open()) return &reply.open().info();
  if (reply.has_edit()) return &reply.edit().info();
  return reply.has_describe() ? &reply.describe().info() : nullptr;
}

v1::Snapshot& MutableSnapshot(v1::ExchangeResponse& reply) {
  return *(reply.has_step() ? reply.mutable_step()->mutable_snapshot()
                            : reply.mutable_pull()->mutable_snapshot());
}

Versions::Sighting Sight(std::span<const Leg> legs) {
  Versions::Sighting seen{.step = UINT64_MAX};
  for (const Leg& leg : legs) {
    const v1::SessionInfo* info = InfoOf(leg.reply);
    seen.versions.push_back(info != nullptr ? info->version() : SnapshotOf(leg.reply).version());
    seen.step = std::min(seen.step, info != nullptr ? info->step() : SnapshotOf(leg.reply).step());
  }
  seen.of_leader = seen.versions[0];
  return seen;
}

// Spells "every parameter" out, so that tensors which are being added cannot spoil another pull.
void KeepToKnown(const Catalog& catalog, v1::Selection& selection) {
  if (selection.none() || !selection.names().empty() || !selection.tensor_ids().empty()) return;
  std::set<const Catalog::Entry*> looked_up;
  for (const v1::Rows& rows : selection.lookups()) looked_up.insert(catalog.Find(rows.name()));
  for (const Catalog::Entry* entry : catalog.whole()) {
    if (!looked_up.contains(entry)) selection.add_tensor_ids(*entry->whole_id);
  }
  selection.set_none(selection.tensor_ids().empty());
}

}  // namespace

ShardedSession::ShardedSession(Link& link, std::string name, Lineup lineup)
    : link_(link),
      name_(std::move(name)),
      lineup_(std::move(lineup)),
      catalog_(lineup_.servers.size()),
      seen_(lineup_.servers.size()) {}

absl::StatusOr<v1::ExchangeResponse> ShardedSession::Call(const Request& request, Effort effort,
                                                          const Interrupt& interrupt) {
  const v1::ExchangeRequest& header = request.header;
  if (in_doubt_ && effort == Effort::kPersist && (header.has_step() || header.has_edit())) {
    GS_RETURN_IF_ERROR(Describe(/*brief=*/true, interrupt).status());
    in_doubt_ = false;
  }
  if (header.pull().reply().has_if_newer_than()) return PullIfNewer(request, interrupt);
  if (header.has_step() && solo_ && !has_pushed_)
    GS_RETURN_IF_ERROR(Claim(request, effort, interrupt));
  if (header.has_step() || header.has_pull()) return Fetch(request, effort, interrupt);
  if (header.has_edit()) GS_RETURN_IF_ERROR(CheckEdit(request, interrupt));
  std::vector<Request> requests =
      header.has_open() ? ScatterJoin(header, lineup_) : ScatterUpload(request, lineup_);
  Legs legs;
  GS_RETURN_IF_ERROR(Send(requests, legs, effort, interrupt));
  return Merge(legs);
}

absl::Status ShardedSession::CheckEdit(const Request& request, const Interrupt& interrupt) {
  const v1::EditRequest& edit = request.header.edit();
  GS_RETURN_IF_ERROR(InSession(CheckUpload(request), name_));
  if (!edit.has_if_version() || versions_.Find(edit.if_version()) != nullptr)
    return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(const v1::ExchangeResponse now, Describe(/*brief=*/true, interrupt));
  const uint64_t version = now.describe().info().version();
  return version == edit.if_version() ? absl::OkStatus()
                                      : InSession(MovedOnError(version, edit.if_version()), name_);
}

// Shard 0 decides between workers that start at once. It gets its part again with the others.
absl::Status ShardedSession::Claim(const Request& step, Effort effort, const Interrupt& interrupt) {
  std::vector<Positions> lookups;
  std::vector<Request> requests = ScatterStep(step, lineup_, catalog_, lookups);
  Personalize(requests);
  requests[0].consume = [](size_t, std::span<const std::byte>) { return absl::OkStatus(); };
  GS_RETURN_IF_ERROR(link_.CallOne(lineup_.servers[0], requests[0], effort, interrupt).status());
  has_pushed_ = !step.header.step().skip();
  return absl::OkStatus();
}

// The session is newer only once every shard is, so none may decide by itself.
absl::StatusOr<v1::ExchangeResponse> ShardedSession::PullIfNewer(const Request& request,
                                                                 const Interrupt& interrupt) {
  Request glance{request.header};
  MutableSelection(glance.header).Clear();
  MutableSelection(glance.header).set_none(true);
  GS_ASSIGN_OR_RETURN(v1::ExchangeResponse reply, Fetch(glance, Effort::kPersist, interrupt));
  if (SnapshotOf(reply).version() <= request.header.pull().reply().if_newer_than()) {
    GS_RETURN_IF_ERROR(request.place(reply).status());
    return reply;
  }
  Request pull = request;
  MutableSelection(pull.header).clear_if_newer_than();
  return Fetch(pull, Effort::kPersist, interrupt);
}

absl::StatusOr<v1::ExchangeResponse> ShardedSession::Fetch(const Request& request, Effort effort,
                                                           const Interrupt& interrupt, int tries) {
  const v1::ExchangeRequest& header = request.header;
  const v1::Selection& selection = SelectionOf(header);
  std::vector<Positions> lookups;
  std::vector<Request> requests = ScatterStep(request, lineup_, catalog_, lookups);
  Gather gather(request, selection, catalog_, lookups);
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    requests[shard].consume = [&gather, shard](size_t, std::span<const std::byte> piece) {
      return gather.Take(shard, piece);
    };
  }
  Legs legs;
  v1::ExchangeResponse reply;
  const auto plan = [&]() -> absl::StatusOr<Gather::Fit> {
    gather.Discard();
    std::vector<const v1::Snapshot*> snapshots;
    for (const Leg& leg : legs) {
      GS_RETURN_IF_ERROR(leg.status);
      snapshots.push_back(&SnapshotOf(leg.reply));
    }
    GS_ASSIGN_OR_RETURN(reply, Merge(legs));
    GS_ASSIGN_OR_RETURN(const Gather::Fit fit, gather.Plan(snapshots, MutableSnapshot(reply)));
    if (fit == Gather::Fit::kWhole) GS_RETURN_IF_ERROR(gather.Place(reply));
    return fit;
  };
  absl::StatusOr<Gather::Fit> fit;
  GS_RETURN_IF_ERROR(Send(requests, legs, effort, interrupt, [&] { fit = plan(); }));
  GS_RETURN_IF_ERROR(fit.status());
  reply.set_diverged(std::ranges::any_of(legs, &v1::ExchangeResponse::diverged, &Leg::reply));
  if (*fit == Gather::Fit::kWhole)
    return gather.finished() ? absl::StatusOr<v1::ExchangeResponse>(std::move(reply))
                             : MalformedReply();
  if (tries == 1) {
    return absl::FailedPreconditionError(
        "session " + Quote(name_) +
        ": its shards have different accumulators, after a change of options that reached only "
        "some; set the options again");
  }

  Request pull{.place = request.place, .consume = request.consume};
  *pull.header.mutable_pull() = header.pull();
  pull.header.mutable_pull()->set_session(name_);
  MutableSelection(pull.header) = selection;
  MutableSelection(pull.header).clear_changed_since();
  if (*fit == Gather::Fit::kUnknownTensor || !selection.has_changed_since())
    GS_RETURN_IF_ERROR(Describe(/*brief=*/false, interrupt).status());
  KeepToKnown(catalog_, MutableSelection(pull.header));
  GS_ASSIGN_OR_RETURN(v1::ExchangeResponse pulled, Fetch(pull, effort, interrupt, tries - 1));
  if (!reply.has_step()) return pulled;
  MutableSnapshot(reply).Swap(&MutableSnapshot(pulled));
  return reply;
}

absl::StatusOr<v1::ExchangeResponse> ShardedSession::Describe(bool brief,
                                                              const Interrupt& interrupt) {
  Request request;
  request.header.mutable_describe()->set_session(name_);
  request.header.mutable_describe()->set_brief(brief);
  return Call(request, Effort::kPersist, interrupt);
}

void ShardedSession::Personalize(std::span<Request> requests) const {
  for (size_t shard = 0; shard < requests.size(); ++shard) {
    v1::ExchangeRequest& header = requests[shard].header;
    if (header.has_edit()) {
      v1::EditRequest& edit = *header.mutable_edit();
      *edit.mutable_identity()->mutable_seen() = seen_[shard];
      const Versions::Sighting* seen =
          edit.has_if_version() ? versions_.Find(edit.if_version()) : nullptr;
      if (seen != nullptr) edit.set_if_version(seen->of_leader);
      if (shard != 0) edit.clear_if_version();
    }
    if (header.has_pull())
      *header.mutable_pull()->mutable_identity()->mutable_seen() = seen_[shard];
    if (header.has_step()) {
      v1::StepRequest& step = *header.mutable_step();
      *step.mutable_identity()->mutable_seen() = seen_[shard];
      step.set_clock(clock_);
      if (const Versions::Sighting* seen = versions_.Find(step.based_on())) {
        step.set_based_on(seen->versions[shard]);
        step.set_round(seen->step);
      }
    }
    if ((header.has_step() || header.has_pull()) && MutableSelection(header).has_changed_since()) {
      if (const Versions::Sighting* seen = versions_.Find(MutableSelection(header).changed_since()))
        MutableSelection(header).set_changed_since(seen->versions[shard]);
    }
  }
}

absl::Status ShardedSession::Send(std::span<Request> requests, Legs& legs, Effort effort,
                                  const Interrupt& interrupt, absl::FunctionRef<void()> headed) {
  Personalize(requests);
  legs = LegsTo(lineup_.servers, requests);
  // Shard 0 decides between edits that race.
  const size_t ahead = requests[0].header.has_edit() ? 1 : 0;
  if (ahead != 0) GS_RETURN_IF_ERROR(link_.Call(std::span(legs).first(ahead), effort, interrupt));
  GS_RETURN_IF_ERROR(legs[0].status);
  GS_RETURN_IF_ERROR(link_.Call(std::span(legs).subspan(ahead), effort, interrupt, headed));
  for (size_t shard = 0; shard < legs.size(); ++shard) {
    const v1::ExchangeResponse& reply = legs[shard].reply;
    if (!legs[shard].status.ok()) continue;
    if (reply.has_open()) seen_[shard] = reply.open().identity().seen();
    if (reply.has_edit()) seen_[shard] = reply.edit().info().epoch();
    if (reply.has_step() || reply.has_pull()) seen_[shard] = SnapshotOf(reply).epoch();
    clock_ = std::max({clock_, reply.open().clock(), reply.step().clock()});
  }
  absl::Status verdict = VerdictOn(legs, link_);
  in_doubt_ |= ReasonOf(verdict) == v1::REASON_PARTLY_APPLIED;
  return verdict;
}

absl::StatusOr<v1::ExchangeResponse> ShardedSession::Merge(const Legs& legs) {
  const v1::ExchangeResponse& first = legs[0].reply;
  v1::ExchangeResponse reply;
  if (first.has_step()) {
    reply.mutable_step()->set_outcome(OutcomeOf(legs));
    std::set<std::string> missing;
    for (const Leg& leg : legs)
      missing.insert(leg.reply.step().missing().begin(), leg.reply.step().missing().end());
    for (const std::string& worker : missing) reply.mutable_step()->add_missing(worker);
  } else {
    reply = first;
  }
  for (const Leg& leg : legs) {
    if (leg.reply.result_case() != first.result_case()) return MalformedReply();
    if (leg.reply.diverged()) reply.set_diverged(true);
    if (reply.has_checkpoint())
      reply.mutable_checkpoint()->set_step(
          std::min(reply.checkpoint().step(), leg.reply.checkpoint().step()));
  }
  if (reply.has_step() || reply.has_pull()) {
    const Versions::Sighting seen = Sight(legs);
    MutableSnapshot(reply).Clear();
    MutableSnapshot(reply).set_version(seen.lowest());
    MutableSnapshot(reply).set_step(seen.step);
    versions_.Note(seen);
  }
  auto* info = const_cast<v1::SessionInfo*>(InfoOf(reply));
  if (info == nullptr) return reply;
  std::vector<const v1::SessionInfo*> infos;
  for (const Leg& leg : legs) infos.push_back(InfoOf(leg.reply));
  for (const v1::SessionInfo* other : std::span(infos).subspan(1)) MergeInfo(*other, *info);
  solo_ = info->settings().mode().has_solo();
  GS_ASSIGN_OR_RETURN(*info->mutable_tensors(), catalog_.Learn(infos));
  versions_.Note(Sight(legs));
  return reply;
}

}  // namespace gradserve

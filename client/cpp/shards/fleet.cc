#include "client/cpp/shards/fleet.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/shards/check.h"
#include "client/cpp/shards/scatter.h"
#include "client/cpp/waits.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {
namespace {

// For another worker to upload the initial values.
constexpr Seconds kCreationTimeout{600};

bool LostRace(const absl::Status& status) {
  return absl::IsAlreadyExists(status) || ReasonOf(status) == v1::REASON_IN_USE ||
         ReasonOf(status) == v1::REASON_REPLACED;
}

// The caller names the session once, for errors from anywhere.
absl::Status At(const std::string& address, const std::string& session,
                const absl::Status& status) {
  if (absl::IsUnavailable(status)) return status;
  const auto cause =
      absl::StripPrefix(status.message(), InSession(absl::UnknownError(""), session).message());
  return Annotate(WithReason({status.code(), cause}, ReasonOf(status)), "at " + Quote(address));
}

}  // namespace

absl::Status Fleet::Call(std::span<Leg> legs) {
  GS_RETURN_IF_ERROR(link_.Call(legs, Effort::kPersist, interrupt_));
  for (const Leg& leg : legs) {
    if (!leg.status.ok()) return At(link_.address(leg.server), session_, leg.status);
  }
  return absl::OkStatus();
}

absl::Status Fleet::Survey(bool brief) {
  Request request;
  request.header.mutable_describe()->set_session(session_);
  request.header.mutable_describe()->set_brief(brief);
  std::vector<Leg> legs;
  for (size_t server = 0; server < link_.size(); ++server) legs.push_back({server, &request});
  GS_RETURN_IF_ERROR(link_.Call(legs, Effort::kPersist, interrupt_));
  holders_.clear();
  for (const auto& [server, asked, reply, status] : legs) {
    if (absl::IsNotFound(status)) continue;
    if (!status.ok()) return At(link_.address(server), session_, status);
    holders_.push_back({server, link_.address(server), reply.describe().info()});
  }
  return absl::OkStatus();
}

bool Fleet::ListIsShort() const {
  return std::ranges::any_of(
      holders_, [&](const Holder& holder) { return holder.info.shard().count() > link_.size(); });
}

absl::StatusOr<Lineup> Fleet::Find() {
  GS_RETURN_IF_ERROR(Survey());
  // A creation may have finished between the answers of two servers.
  if (ReasonOf(LineUp(holders_).status()) == v1::REASON_WRONG_SHARD) GS_RETURN_IF_ERROR(Survey());
  return LineUp(holders_);
}

absl::StatusOr<Lineup> Fleet::FindOrCreate(const Request& open) {
  const bool replaces = open.header.open().if_exists() == v1::IF_EXISTS_REPLACE;
  for (Backoff backoff(kCreationTimeout);;) {
    absl::StatusOr<Lineup> lineup = Find();
    const bool may_replace = replaces && !ListIsShort() &&
                             (lineup.ok() || ReasonOf(lineup.status()) == v1::REASON_WRONG_SHARD);
    if (!absl::IsNotFound(lineup.status()) && !may_replace) return lineup;
    const bool in_use =
        std::ranges::any_of(holders_, &v1::SessionInfo::connected_workers, &Holder::info);
    if (in_use && replaces) {
      return WithReason(
          absl::FailedPreconditionError("cannot be replaced while workers are connected"),
          v1::REASON_IN_USE);
    }
    if (!in_use) lineup = Create(open);
    if (!in_use && !LostRace(lineup.status())) return lineup;
    const std::optional<Instant> resume = backoff.Next();
    if (!resume) {
      return absl::DeadlineExceededError(absl::StrCat(
          "waited ", kCreationTimeout.count(),
          " s for another client to finish creating it; stop that one, or remove the session"));
    }
    GS_RETURN_IF_ERROR(SleepUntil(*resume, interrupt_));
  }
}

absl::StatusOr<Lineup> Fleet::Create(const Request& open) {
  Lineup lineup{std::vector<size_t>(link_.size()), RandomId()};
  std::iota(lineup.servers.begin(), lineup.servers.end(), 0);
  GS_RETURN_IF_ERROR(CheckUpload(open));
  std::vector<Request> requests = ScatterUpload(open, lineup);
  for (Request& request : requests) {
    v1::OpenRequest& part = *request.header.mutable_open();
    part.set_role(v1::ROLE_READER);  // No round may count on a worker of half a session.
    if (part.if_exists() != v1::IF_EXISTS_REPLACE) part.set_if_exists(v1::IF_EXISTS_ERROR);
  }
  absl::Status created = CallLeaderFirst(lineup, requests);
  if (created.ok()) {
    GS_RETURN_IF_ERROR(Seal(lineup));
    return lineup;
  }
  // Each removes only what this attempt made. Whatever stays gives way to the next.
  Request remove;
  remove.header.mutable_remove()->set_session(session_);
  requests = ScatterUpload(remove, lineup);
  std::vector<Leg> legs = LegsTo(lineup.servers, requests);
  link_.Call(legs, Effort::kIfConnected, interrupt_).IgnoreError();
  return ReasonOf(created) == v1::REASON_WRONG_SHARD
             ? Annotate(created, "two addresses lead to one server")
             : created;
}

absl::Status Fleet::Seal(const Lineup& lineup) {
  Request nothing;
  nothing.header.mutable_edit()->set_session(session_);
  std::vector<Request> requests = ScatterUpload(nothing, lineup);
  return CallLeaderFirst(lineup, requests);
}

absl::Status Fleet::CallLeaderFirst(const Lineup& lineup, std::vector<Request>& requests) {
  std::vector<Leg> legs = LegsTo(lineup.servers, requests);
  GS_RETURN_IF_ERROR(Call(std::span(legs).first(1)));
  return Call(std::span(legs).subspan(1));
}

absl::StatusOr<std::vector<Leg>> Fleet::CallHolders(const v1::ExchangeRequest& header) {
  std::vector<Request> requests(holders_.size(), {header});
  std::vector<Leg> legs;
  for (const Holder& holder : holders_) {
    Request& request = requests[legs.size()];
    *request.header.mutable_shard() = holder.info.shard();
    legs.push_back({holder.server, &request});
  }
  GS_RETURN_IF_ERROR(Call(legs));
  return legs;
}

absl::StatusOr<v1::ExchangeResponse> Fleet::Remove() {
  GS_RETURN_IF_ERROR(Survey());
  if (holders_.empty() || ListIsShort()) return LineUp(holders_).status();
  v1::ExchangeRequest remove;
  remove.mutable_remove()->set_session(session_);
  GS_ASSIGN_OR_RETURN(const std::vector<Leg> legs, CallHolders(remove));
  return legs[0].reply;
}

absl::StatusOr<v1::ExchangeResponse> Fleet::Restore(const v1::ExchangeRequest& restore) {
  GS_RETURN_IF_ERROR(Survey(/*brief=*/false));
  const absl::Status whole = LineUp(holders_).status();
  if (ReasonOf(whole) != v1::REASON_DAMAGED) GS_RETURN_IF_ERROR(whole);
  const std::string& tag = restore.restore().tag();
  for (const Holder& holder : holders_) {
    if (tag.empty() || std::ranges::count(holder.info.tags(), tag) != 0) continue;
    return absl::NotFoundError("has no tag " + Quote(tag) + " at " + Quote(holder.address));
  }
  if (restore.restore().salvage() && !whole.ok())
    std::erase_if(holders_, [](const Holder& holder) { return holder.info.damage().empty(); });
  GS_RETURN_IF_ERROR(CallHolders(restore).status());
  GS_RETURN_IF_ERROR(Find().status());
  v1::ExchangeResponse reply;
  *reply.mutable_restore()->mutable_info() = MergedInfo(holders_);
  return reply;
}

}  // namespace gradserve

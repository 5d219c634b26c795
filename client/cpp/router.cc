#include "client/cpp/router.h"

#include "client/cpp/shards/fleet.h"
#include "client/cpp/shards/sharded_session.h"
#include "client/cpp/waits.h"
#include "proto/wire/status.h"

namespace gradserve {

Router::Router(std::vector<Endpoint> endpoints, ClientOptions options, std::string session)
    : link_(std::move(endpoints), std::move(options)), session_(std::move(session)) {}

Router::~Router() = default;

absl::StatusOr<v1::ExchangeResponse> Router::Call(Request& request, const Interrupt& interrupt,
                                                  Effort effort) {
  GS_ASSIGN_OR_RETURN(const auto turn, TakeTurn(turn_, interrupt));
  return Route(request, effort, interrupt);
}

void Router::CallIfIdle(Request& request, const Interrupt& interrupt) {
  const std::unique_lock turn(turn_, std::try_to_lock);
  if (turn) Route(request, Effort::kOnce, interrupt).IgnoreError();
}

absl::StatusOr<v1::ExchangeResponse> Router::Route(Request& request, Effort effort,
                                                   const Interrupt& interrupt) {
  if (link_.size() == 1) return link_.CallOne(0, request, effort, interrupt);
  const v1::ExchangeRequest& header = request.header;
  // These two also serve to mend a session that has lost a shard.
  if (header.has_remove() || header.has_restore()) {
    Fleet fleet(link_, session_, interrupt);
    auto reply = header.has_remove() ? fleet.Remove() : fleet.Restore(header);
    GS_RETURN_IF_ERROR(InSession(reply.status(), session_));
    return reply;
  }
  if (header.has_open() || !first_server_) {
    const absl::Status found = Locate(request, interrupt);
    if (header.has_describe() && ReasonOf(found) == v1::REASON_DAMAGED) {
      v1::ExchangeResponse reply;
      reply.mutable_describe()->mutable_info()->set_name(session_);
      reply.mutable_describe()->mutable_info()->set_damage(std::string(found.message()));
      return reply;
    }
    GS_RETURN_IF_ERROR(InSession(found, session_));
  }
  return shards_ ? shards_->Call(request, effort, interrupt)
                 : link_.CallOne(*first_server_, request, effort, interrupt);
}

absl::Status Router::Locate(const Request& request, const Interrupt& interrupt) {
  Fleet fleet(link_, session_, interrupt);
  GS_ASSIGN_OR_RETURN(
      Lineup lineup, MayCreate(request.header.open()) ? fleet.FindOrCreate(request) : fleet.Find());
  if (lineup.forming && request.header.has_open() &&
      request.header.open().role() != v1::ROLE_READER)
    GS_RETURN_IF_ERROR(fleet.Seal(lineup));
  first_server_ = lineup.servers[0];
  shards_ = lineup.servers.size() > 1
                ? std::make_unique<ShardedSession>(link_, session_, std::move(lineup))
                : nullptr;
  return absl::OkStatus();
}

}  // namespace gradserve

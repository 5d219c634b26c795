#include "client/cpp/client.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cpp/encode.h"
#include "client/cpp/reach.h"
#include "client/cpp/shards/lineup.h"
#include "proto/wire/options.h"
#include "proto/wire/random_id.h"
#include "proto/wire/shards.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"

namespace gradserve::client {
namespace {

absl::StatusOr<std::vector<Endpoint>> ReachAll(const std::string& list,
                                               const ClientOptions& options, bool health_only,
                                               const Interrupt& interrupt) {
  PrepareForGrpc();
  std::vector<std::string> addresses = absl::StrSplit(list, ',', absl::SkipWhitespace());
  if (addresses.empty()) addresses = {list};
  if (addresses.size() > kMaxShards)
    return absl::InvalidArgumentError(absl::StrCat("expected at most ", kMaxShards, " addresses"));
  std::vector<Endpoint> endpoints;
  for (std::string& address : addresses) {
    absl::StripAsciiWhitespace(&address);
    if (std::ranges::count(endpoints, address, &Endpoint::address) != 0)
      return absl::InvalidArgumentError("the address " + Quote(address) + " is listed twice");
    GS_ASSIGN_OR_RETURN(endpoints.emplace_back(), Reach(address, options, health_only, interrupt));
  }
  return endpoints;
}

absl::StatusOr<v1::ListResponse> ListOne(const Endpoint& endpoint, Seconds timeout, bool watch,
                                         const Interrupt& interrupt) {
  v1::ListResponse all;
  v1::ListRequest request;
  request.set_page_size(watch ? 50 : 1000);  // A session may have thousands of workers.
  request.set_watch(watch);
  do {
    v1::ListResponse page;
    GS_RETURN_IF_ERROR(Persist(endpoint.address, timeout, interrupt, [&] {
      return CallUnary(endpoint, "/gradserve.v1.ParameterService/List", request, page,
                       std::chrono::seconds(120), interrupt);
    }));
    all.mutable_sessions()->MergeFrom(page.sessions());
    *all.mutable_server() = page.server();
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options,
                                       const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(auto endpoints, ReachAll(address, options, /*health_only=*/false, interrupt));
  return Client(std::move(endpoints), options);
}

absl::Status Client::CheckHealth(const std::string& address, const ClientOptions& options) {
  return ReachAll(address, options, /*health_only=*/true, {}).status();
}

absl::StatusOr<v1::ExchangeResponse> Client::Call(const std::string& name, Request& request,
                                                  const Interrupt& interrupt) const {
  return Router(endpoints_, options_, name).Call(request, interrupt);
}

absl::StatusOr<std::unique_ptr<Session>> Client::Open(const std::string& name,
                                                      const OpenOptions& options,
                                                      const Interrupt& interrupt) const {
  Request request;
  v1::OpenRequest& open = *request.header.mutable_open();
  open.set_session(name);
  open.set_if_exists(options.if_exists);
  open.set_role(options.role);
  open.set_worker(NewWorkerId());
  open.set_step(options.step);
  *open.mutable_set() = options.set;
  request.progress = options.progress;
  for (const std::string& option : options.scheduled) open.add_scheduled(option);
  *open.mutable_settings() = options.settings;
  const bool may_create =
      !GroupsOf(options.settings).empty() || !options.parameters.empty() || !options.tables.empty();
  open.mutable_tables()->Add(options.tables.begin(), options.tables.end());
  std::vector<Values> values;
  GS_RETURN_IF_ERROR(Encode(name, options.parameters, *open.mutable_tensors(), values));
  GS_RETURN_IF_ERROR(Encode(name, options.load, *open.mutable_load(), values));

  auto router = std::make_unique<Router>(endpoints_, options_, name);
  // Most workers join, so ask before uploading a model.
  absl::StatusOr<v1::ExchangeResponse> reply = absl::NotFoundError("");
  if (options.if_exists != v1::IF_EXISTS_REPLACE || !may_create) {
    open.set_join_only(true);
    reply = router->Call(request, interrupt);
  }
  if (absl::IsNotFound(reply.status()) && may_create) {
    open.set_join_only(false);
    request.data = std::move(values);
    for (const auto& [description, data] : options.records) {
      *open.add_records() = description;
      request.generated.push_back(data);
    }
    reply = router->Call(request, interrupt);
  }
  GS_RETURN_IF_ERROR(reply.status());
  return Session::FromOpen(std::move(router), *reply, std::max(options.wire, v1::ENCODING_FLOAT32));
}

absl::StatusOr<v1::ListResponse> Client::List(bool watch, const Interrupt& interrupt) const {
  std::vector<v1::ListResponse> listings;
  std::vector<std::string> addresses;
  for (const Endpoint& endpoint : endpoints_) {
    addresses.push_back(endpoint.address);
    GS_ASSIGN_OR_RETURN(listings.emplace_back(),
                        ListOne(endpoint, options_.reconnect_timeout, watch, interrupt));
  }
  return MergeListings(listings, addresses);
}

absl::StatusOr<v1::SessionInfo> Client::Describe(const std::string& name,
                                                 const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_describe()->set_session(name);
  GS_ASSIGN_OR_RETURN(const auto reply, Call(name, request, interrupt));
  return reply.describe().info();
}

absl::StatusOr<v1::SessionInfo> Client::Apply(const std::string& name, const Edit& edit,
                                              const Interrupt& interrupt) const {
  Request request;
  GS_RETURN_IF_ERROR(Encode(name, edit, request));
  GS_ASSIGN_OR_RETURN(const auto reply, Call(name, request, interrupt));
  return reply.edit().info();
}

absl::StatusOr<uint64_t> Client::Checkpoint(const std::string& name, const std::string& tag,
                                            const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_checkpoint()->set_session(name);
  request.header.mutable_checkpoint()->set_tag(tag);
  GS_ASSIGN_OR_RETURN(const auto reply, Call(name, request, interrupt));
  return reply.checkpoint().step();
}

absl::Status Client::DeleteTag(const std::string& name, const std::string& tag,
                               const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_checkpoint()->set_session(name);
  request.header.mutable_checkpoint()->set_tag(tag);
  request.header.mutable_checkpoint()->set_delete_tag(true);
  return Call(name, request, interrupt).status();
}

absl::StatusOr<v1::SessionInfo> Client::Restore(const std::string& name,
                                                const std::optional<std::string>& tag,
                                                const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_restore()->set_session(name);
  request.header.mutable_restore()->set_tag(tag.value_or(""));
  request.header.mutable_restore()->set_salvage(!tag);
  GS_ASSIGN_OR_RETURN(const auto reply, Call(name, request, interrupt));
  return reply.restore().info();
}

absl::Status Client::Remove(const std::string& name, const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_remove()->set_session(name);
  return Call(name, request, interrupt).status();
}

}  // namespace gradserve::client

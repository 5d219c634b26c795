#include "client/cpp/client.h"

#include <map>

#include "client/cpp/reach.h"
#include "proto/wire/options.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve::client {

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options,
                                       const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(Endpoint endpoint, Reach(address, options, /*health_only=*/false, interrupt));
  return Client(std::move(endpoint), options);
}

absl::Status Client::CheckHealth(const std::string& address, const ClientOptions& options) {
  return Reach(address, options, /*health_only=*/true, {}).status();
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
  std::vector<std::span<const float>> values;
  GS_RETURN_IF_ERROR(Encode(name, options.parameters, *open.mutable_tensors(), values));
  GS_RETURN_IF_ERROR(Encode(name, options.load, *open.mutable_load(), values));

  auto link = std::make_unique<Link>(endpoint_, options_);
  // Most workers join, so ask before uploading a model.
  absl::StatusOr<v1::ExchangeResponse> reply = absl::NotFoundError("");
  if (options.if_exists != v1::IF_EXISTS_REPLACE || !may_create) {
    open.set_join_only(true);
    reply = link->Call(request, interrupt);
  }
  if (absl::IsNotFound(reply.status()) && may_create) {
    open.set_join_only(false);
    request.data = std::move(values);
    for (const auto& [description, data] : options.records) {
      *open.add_records() = description;
      request.generated.push_back(data);
    }
    reply = link->Call(request, interrupt);
  }
  GS_RETURN_IF_ERROR(reply.status());
  return Session::FromOpen(std::move(link), *reply);
}

absl::StatusOr<v1::ListResponse> Client::ListAll(bool watch, const Interrupt& interrupt) const {
  v1::ListResponse all;
  v1::ListRequest request;
  request.set_page_size(watch ? 50 : 1000);  // A session may have thousands of workers.
  request.set_watch(watch);
  do {
    v1::ListResponse page;
    GS_RETURN_IF_ERROR(Persist(address(), options_.reconnect_timeout, interrupt, [&] {
      return CallUnary(endpoint_, "/gradserve.v1.ParameterService/List", request, page,
                       std::chrono::seconds(120), interrupt);
    }));
    all.mutable_sessions()->MergeFrom(page.sessions());
    *all.mutable_server() = page.server();
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

absl::StatusOr<std::vector<v1::SessionInfo>> Client::List(const Interrupt& interrupt) const {
  GS_ASSIGN_OR_RETURN(const v1::ListResponse all, ListAll(/*watch=*/false, interrupt));
  return std::vector(all.sessions().begin(), all.sessions().end());
}

absl::StatusOr<v1::ListResponse> Client::Status(const Interrupt& interrupt) const {
  return ListAll(/*watch=*/true, interrupt);
}

absl::StatusOr<v1::SessionInfo> Client::Describe(const std::string& name,
                                                 const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_describe()->set_session(name);
  GS_ASSIGN_OR_RETURN(const auto reply, Link(endpoint_, options_).Call(request, interrupt));
  return reply.describe().info();
}

absl::StatusOr<v1::SessionInfo> Client::Apply(const std::string& name, const Edit& edit,
                                              const Interrupt& interrupt) const {
  Request request;
  GS_RETURN_IF_ERROR(Encode(name, edit, request));
  GS_ASSIGN_OR_RETURN(const auto reply, Link(endpoint_, options_).Call(request, interrupt));
  return reply.edit().info();
}

absl::StatusOr<uint64_t> Client::Checkpoint(const std::string& name, const std::string& tag,
                                            const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_checkpoint()->set_session(name);
  request.header.mutable_checkpoint()->set_tag(tag);
  GS_ASSIGN_OR_RETURN(const auto reply, Link(endpoint_, options_).Call(request, interrupt));
  return reply.checkpoint().step();
}

absl::Status Client::DeleteTag(const std::string& name, const std::string& tag,
                               const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_checkpoint()->set_session(name);
  request.header.mutable_checkpoint()->set_tag(tag);
  request.header.mutable_checkpoint()->set_delete_tag(true);
  return Link(endpoint_, options_).Call(request, interrupt).status();
}

absl::StatusOr<v1::SessionInfo> Client::Restore(const std::string& name,
                                                const std::optional<std::string>& tag,
                                                const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_restore()->set_session(name);
  request.header.mutable_restore()->set_tag(tag.value_or(""));
  request.header.mutable_restore()->set_salvage(!tag);
  GS_ASSIGN_OR_RETURN(const auto reply, Link(endpoint_, options_).Call(request, interrupt));
  return reply.restore().info();
}

absl::Status Client::Remove(const std::string& name, const Interrupt& interrupt) const {
  Request request;
  request.header.mutable_remove()->set_session(name);
  return Link(endpoint_, options_).Call(request, interrupt).status();
}

absl::StatusOr<v1::Settings> ChangeOf(const v1::Settings& current,
                                      const std::optional<std::string>& group,
                                      const std::vector<std::pair<std::string, double>>& options) {
  std::map<std::string, v1::Optimizer> chosen = GroupsOf(current);
  if (group) std::erase_if(chosen, [&](const auto& entry) { return entry.first != *group; });
  if (group && chosen.empty()) {
    return absl::InvalidArgumentError("the session has no group " + Quote(*group));
  }
  v1::Settings change;
  for (const auto& [option, value] : options) {
    v1::Settings control;
    *control.mutable_mode() = *ModeNamed(ModeName(current.mode()));
    absl::Status found = group ? absl::NotFoundError("") : SetControl(control, option, value);
    if (!absl::IsNotFound(found)) {
      GS_RETURN_IF_ERROR(found);
      if (MutableModeOptions(*control.mutable_mode()).ByteSizeLong() == 0) control.clear_mode();
      change.MergeFrom(control);
      continue;
    }
    for (const auto& [name, optimizer] : chosen) {
      GS_ASSIGN_OR_RETURN(v1::Optimizer part, OptimizerNamed(RuleName(optimizer)));
      const absl::Status set = SetOption(part, option, value);
      if (!found.ok()) found = set;
      if (set.ok()) MutableGroup(change, name).MergeFrom(part);
    }
    if (!found.ok()) return absl::InvalidArgumentError(found.message());
  }
  return change;
}

}  // namespace gradserve::client

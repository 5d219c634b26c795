// The way in to a gradserve server, or to several that share each session. A Client is a small
// value that threads may share; each session that it opens has a connection of its own.
//
//   auto client = Client::Connect("127.0.0.1:7470");
//   auto session = client->Open("demo", {.settings = settings, .parameters = {{"w", w}}});
//   status = (*session)->StepInto(gradients, parameters);
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/options.h"
#include "client/cpp/session.h"

namespace gradserve::client {

struct OpenOptions {
  // Without an optimizer or groups, Open can only join.
  v1::Settings settings;
  // The initial values, sent only if the session has to be created. Pull to get the session's.
  std::vector<Input> parameters;
  v1::IfExists if_exists = v1::IF_EXISTS_JOIN;
  v1::Role role = v1::ROLE_WORKER;
  // As in v1::OpenRequest.
  std::vector<Input> load;
  uint64_t step = 0;
  std::vector<std::string> scheduled;
  v1::Settings set;
  Progress progress;
  std::vector<v1::Table> tables;
  std::vector<Records> records;
  // How this worker's steps travel. With int8 the parameters come back as bfloat16.
  v1::Encoding wire = v1::ENCODING_FLOAT32;
};

class Client {
 public:
  // Succeeds once the server at HOST:PORT says that it is serving. Several addresses, with commas
  // between them, shard each new session over those servers.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ClientOptions& options = {},
                                        const Interrupt& interrupt = {});
  // The same, but it needs no credentials.
  static absl::Status CheckHealth(const std::string& address, const ClientOptions& options = {});

  // Creates the session, or joins it if its settings and shapes agree.
  absl::StatusOr<std::unique_ptr<Session>> Open(const std::string& name,
                                                const OpenOptions& options = {},
                                                const Interrupt& interrupt = {}) const;

  // The server, and its sessions by name, without their tensors. `watch` is as in v1::ListRequest.
  absl::StatusOr<v1::ListResponse> List(bool watch = false, const Interrupt& interrupt = {}) const;
  absl::StatusOr<v1::SessionInfo> Describe(const std::string& name,
                                           const Interrupt& interrupt = {}) const;
  // Edits a session without joining it.
  absl::StatusOr<v1::SessionInfo> Apply(const std::string& name, const Edit& edit,
                                        const Interrupt& interrupt = {}) const;
  // Returns the step that is now in a checkpoint. One with a tag is kept until DeleteTag.
  absl::StatusOr<uint64_t> Checkpoint(const std::string& name, const std::string& tag = "",
                                      const Interrupt& interrupt = {}) const;
  absl::Status DeleteTag(const std::string& name, const std::string& tag,
                         const Interrupt& interrupt = {}) const;
  // Goes back to a tag. With no tag, takes a damaged session back to what is intact.
  absl::StatusOr<v1::SessionInfo> Restore(const std::string& name,
                                          const std::optional<std::string>& tag,
                                          const Interrupt& interrupt = {}) const;
  absl::Status Remove(const std::string& name, const Interrupt& interrupt = {}) const;

 private:
  Client(std::vector<Endpoint> endpoints, ClientOptions options)
      : endpoints_(std::move(endpoints)), options_(std::move(options)) {}

  absl::StatusOr<v1::ExchangeResponse> Call(const std::string& name, Request& request,
                                            const Interrupt& interrupt) const;

  std::vector<Endpoint> endpoints_;
  ClientOptions options_;
};

}  // namespace gradserve::client

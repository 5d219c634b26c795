// Makes a list of servers look like one, for the calls about one session. Calls from several
// threads take turns.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/cpp/link.h"

namespace gradserve {

class ShardedSession;

class Router {
 public:
  Router(std::vector<Endpoint> endpoints, ClientOptions options, std::string session);
  ~Router();

  // Returns the reply without its data. A refusal becomes the status.
  absl::StatusOr<v1::ExchangeResponse> Call(Request& request, const Interrupt& interrupt,
                                            Effort effort = Effort::kPersist);
  // Tries once, unless another call is in progress. The outcome does not matter.
  void CallIfIdle(Request& request, const Interrupt& interrupt);

  // Whether the session that was opened has more than one shard.
  bool sharded() const { return shards_ != nullptr; }

 private:
  absl::StatusOr<v1::ExchangeResponse> Route(Request& request, Effort effort,
                                             const Interrupt& interrupt);
  // Finds the session, or for an Open creates it if need be.
  absl::Status Locate(const Request& request, const Interrupt& interrupt);

  std::timed_mutex turn_;
  Link link_;
  const std::string session_;
  std::optional<size_t> first_server_;  // Set once the session has been found.
  std::unique_ptr<ShardedSession> shards_;
};

}  // namespace gradserve

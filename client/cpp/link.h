// A stream to each of some servers, and a new one when it breaks. It drives them all at once, on
// the calling thread. Not thread-safe.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/options.h"
#include "client/cpp/request.h"

namespace gradserve {

// One server's part in a call.
struct Leg {
  size_t server;
  Request* request;
  v1::ExchangeResponse reply;  // Without its data.
  absl::Status status;         // A refusal too.
};

inline std::vector<Leg> LegsTo(std::span<const size_t> servers, std::span<Request> requests) {
  std::vector<Leg> legs;
  legs.reserve(servers.size());
  for (const size_t server : servers) legs.push_back({server, &requests[legs.size()]});
  return legs;
}

class Link {
 public:
  Link(std::vector<Endpoint> endpoints, ClientOptions options);
  ~Link();

  size_t size() const { return endpoints_.size(); }
  const std::string& address(size_t server) const { return endpoints_[server].address; }

  // Sets each leg's outcome. It fails itself only if it is interrupted or too large.
  //
  // No reply's data is delivered until every leg has a header or has failed, and `headed` has been
  // called. If a server is lost after that, every leg is sent again, and `headed` is called again.
  absl::Status Call(
      std::span<Leg> legs, Effort effort, const Interrupt& interrupt,
      absl::FunctionRef<void()> headed = [] {});

  absl::StatusOr<v1::ExchangeResponse> CallOne(size_t server, Request& request, Effort effort,
                                               const Interrupt& interrupt);

 private:
  struct Streams;
  class Flight;

  const std::vector<Endpoint> endpoints_;
  const ClientOptions options_;
  std::unique_ptr<Streams> streams_;
};

}  // namespace gradserve

// Finds out whether a server is there, and how to talk to it.
#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/channel.h"

namespace gradserve {

absl::Status CallUnary(const Endpoint& endpoint, const std::string& method,
                       const google::protobuf::Message& request,
                       google::protobuf::Message& response, std::chrono::seconds timeout,
                       const Interrupt& interrupt);

// Succeeds once the server says that it is serving. With `health_only`, no credentials are needed,
// and the result is good for nothing else.
absl::StatusOr<Endpoint> Reach(const std::string& address, const ClientOptions& options,
                               bool health_only, const Interrupt& interrupt);

}  // namespace gradserve

// Who may make which call. gRPC checks the token before it reads a message, for every method but
// those of health. Handlers only tell the read-only token from the other.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>

#include "absl/status/status.h"
#include "gradserve/v1/calls.pb.h"
#include "server/protection.h"

namespace gradserve {

// `protection` must outlive the server.
std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(const Protection& protection);

absl::Status Permit(Access access, const v1::ExchangeRequest& request);
Access AccessOf(const Protection& protection, const grpc::ServerContext& context);

}  // namespace gradserve

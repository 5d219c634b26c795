#include "client/cpp/reach.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/address.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"

namespace gradserve {
namespace {

using google::protobuf::Message;
using grpc::health::v1::HealthCheckResponse;
using Security = Endpoint::Security;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

absl::StatusOr<Endpoint> Configured(const std::string& address, const ClientOptions& options) {
  const std::string path = options.credentials.value_or(Variable("GRADSERVE_CREDENTIALS"));
  const std::string token = options.credentials ? "" : Variable("GRADSERVE_TOKEN");
  Endpoint endpoint{address};
  if (path.empty() && token.empty()) return endpoint;
  endpoint.security = Security::kTls;
  if (!path.empty()) {
    absl::StatusOr<Credentials> read = Credentials::Read(path);
    if (!read.ok()) return absl::UnauthenticatedError(read.status().message());
    endpoint.credentials = *std::move(read);
  }
  if (!token.empty()) endpoint.credentials.token = std::string(absl::StripAsciiWhitespace(token));
  const absl::Status valid =
      CheckToken(endpoint.credentials.token, token.empty() ? Quote(path) : "GRADSERVE_TOKEN");
  if (!valid.ok()) return absl::UnauthenticatedError(valid.message());
  return endpoint;
}

// Whether anything answered is in `answered`.
absl::Status CheckHealth(const Endpoint& endpoint, const Interrupt& interrupt, bool& answered) {
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(kServiceName);
  HealthCheckResponse response;
  absl::Status status = CallUnary(endpoint, "/grpc.health.v1.Health/Check", request, response,
                                  std::chrono::seconds(5), interrupt);
  answered = !absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status);
  if (absl::IsNotFound(status) || absl::IsUnimplemented(status))
    return absl::UnavailableError("another kind of gRPC server answered");
  if (!status.ok() || response.status() == HealthCheckResponse::SERVING) return status;
  return absl::UnavailableError("it is not serving");
}

absl::Status Attempt(Endpoint& endpoint, bool health_only, const Interrupt& interrupt) {
  bool answered = false;
  absl::Status status = CheckHealth(endpoint, interrupt, answered);
  if (absl::IsDeadlineExceeded(status)) return absl::UnavailableError("no answer");
  if (answered) return status;
  // To say what is wrong, see whether it answers in another way. Neither sends the token.
  const std::string server = "the server at " + Quote(endpoint.address);
  Endpoint other{endpoint.address, Security::kUnverifiedTls};
  if (CheckHealth(other, interrupt, answered).ok()) {
    if (health_only) return absl::OkStatus();
    // It may have only just started.
    if (endpoint.security == Security::kTls && CheckHealth(endpoint, interrupt, answered).ok())
      return absl::OkStatus();
    return absl::UnauthenticatedError(
        server +
        (endpoint.credentials.trusted.empty()
             ? " needs credentials; set GRADSERVE_CREDENTIALS to a copy of the file `credentials` "
               "in its data directory, or in its --credentials-dir"
             : " has a certificate that these credentials do not trust; check that they are this "
               "server's, and that the address or their name: is a name in its certificate"));
  }
  other.security = Security::kPlain;
  if (endpoint.security == Security::kPlain) return status;
  if (!CheckHealth(other, interrupt, answered).ok())
    return absl::UnavailableError(
        absl::StrCat(status.message(), "; with mutual TLS, check the client certificate too"));
  // So that credentials in the environment do not shut a private server out.
  if (!IsLoopback(endpoint.address) && !health_only) {
    return absl::UnauthenticatedError(
        server +
        " has no TLS; to use it as it is, unset GRADSERVE_CREDENTIALS and GRADSERVE_TOKEN");
  }
  endpoint = other;
  return absl::OkStatus();
}

}  // namespace

absl::Status CallUnary(const Endpoint& endpoint, const std::string& method, const Message& request,
                       Message& response, std::chrono::seconds timeout,
                       const Interrupt& interrupt) {
  grpc::Status status;
  Queue queue;
  Channel channel(endpoint);
  channel.context.set_deadline(std::chrono::system_clock::now() + timeout);
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel.channel)
                        .PrepareUnaryCall(&channel.context, method, request, queue.get());
  call->StartCall();
  call->Finish(&response, &status, &status);
  bool interrupted = false;
  while (!queue.Next()) {
    interrupted = interrupted || interrupt();
    if (interrupted) channel.context.TryCancel();
  }
  return interrupted ? InterruptedError() : FromGrpc(status);
}

absl::StatusOr<Endpoint> Reach(const std::string& address, const ClientOptions& options,
                               bool health_only, const Interrupt& interrupt) {
  GS_RETURN_IF_ERROR(ParseAddress(address).status());
  GS_ASSIGN_OR_RETURN(Endpoint endpoint, Configured(address, options));
  GS_RETURN_IF_ERROR(Persist(address, options.connect_timeout, interrupt,
                             [&] { return Attempt(endpoint, health_only, interrupt); }));
  return endpoint;
}

}  // namespace gradserve

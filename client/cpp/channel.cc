#include "client/cpp/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>

#include "proto/wire/transport.h"

namespace gradserve {
namespace {

std::shared_ptr<grpc::ChannelCredentials> CredentialsOf(const Endpoint& endpoint) {
  const Credentials& given = endpoint.credentials;
  if (endpoint.security == Endpoint::Security::kPlain) return grpc::InsecureChannelCredentials();
  if (endpoint.security == Endpoint::Security::kTls)
    return grpc::SslCredentials({given.trusted, given.client_key, given.client_certificate});
  grpc::experimental::TlsChannelCredentialsOptions anyone;
  anyone.set_verify_server_certs(false);
  anyone.set_check_call_host(false);
  anyone.set_certificate_verifier(std::make_shared<grpc::experimental::NoOpCertificateVerifier>());
  return grpc::experimental::TlsCredentials(anyone);
}

grpc::ChannelArguments Arguments(const Endpoint& endpoint) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kTransportArguments) arguments.SetInt(name, value);
  // A server that is frozen or cut off is noticed within half a minute.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  // A connection of its own, so that a stalled stream holds no other up.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's retries would buffer every message. Ours resend from the caller's memory.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // An http_proxy that is set for downloads cannot reach a loopback or cluster address.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!endpoint.credentials.name.empty())
    arguments.SetSslTargetNameOverride(endpoint.credentials.name);
  return arguments;
}

}  // namespace

Channel::Channel(const Endpoint& endpoint)
    : channel(grpc::CreateCustomChannel(endpoint.address, CredentialsOf(endpoint),
                                        Arguments(endpoint))) {
  if (endpoint.security == Endpoint::Security::kTls)
    context.AddMetadata("authorization", "Bearer " + endpoint.credentials.token);
}

Queue::~Queue() {
  queue_.Shutdown();
  for (Event event{}; queue_.Next(&event.tag, &event.ok);) {
  }
}

std::optional<Queue::Event> Queue::Next(Instant until) {
  Event event{};
  const auto status = poller_.Next(queue_, &event.tag, &event.ok,
                                   std::min(until, Instant::clock::now() + kInterruptPeriod));
  return status == grpc::CompletionQueue::GOT_EVENT ? std::optional(event) : std::nullopt;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace gradserve

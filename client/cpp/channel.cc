#include "client/cpp/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "proto/wire/random_id.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"

namespace gradserve {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kInterruptPeriod{50};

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
  KeepFreedBuffers();
}

Channel::~Channel() {
  queue.Shutdown();
  for (Event event{}; queue.Next(&event.tag, &event.ok);) {
  }
}

std::optional<Channel::Event> Channel::Next(const Interrupt& interrupt) {
  Event event{};
  while (poller.Next(queue, &event.tag, &event.ok, Clock::now() + kInterruptPeriod) !=
         grpc::CompletionQueue::GOT_EVENT) {
    if (interrupt()) return std::nullopt;
  }
  return event;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::Status Persist(const std::string& address, Seconds timeout, const Interrupt& interrupt,
                     const std::function<absl::Status()>& attempt) {
  absl::Status status = attempt();
  const Clock::time_point lost = Clock::now();
  for (Seconds pause{0.01}; absl::IsUnavailable(status); pause = std::min(2 * pause, Seconds{1})) {
    const Seconds waited = Clock::now() - lost;
    if (waited >= timeout) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach a server at ", Quote(address),
                       timeout.count() > 0 ? absl::StrCat(" after ", timeout.count(), " s") : "",
                       "; check that gradserve-server is running there, and the address, the port "
                       "and any firewall (",
                       status.message(), ")"));
    }
    // Jitter, so that workers do not all return at the same instant.
    const double share = 0.5 + static_cast<double>(RandomId() % 1000) / 2000;
    const auto resume = Clock::now() + std::min(pause * share, timeout - waited);
    while (Clock::now() < resume) {
      if (interrupt()) return InterruptedError();
      std::this_thread::sleep_for(std::min<Seconds>(resume - Clock::now(), kInterruptPeriod));
    }
    status = attempt();
  }
  return status;
}

}  // namespace gradserve

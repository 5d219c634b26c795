#include "server/rpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "absl/strings/str_cat.h"
#include "proto/wire/address.h"
#include "proto/wire/credentials.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"
#include "server/monitor/http_server.h"
#include "server/rpc/access.h"
#include "server/rpc/health_service.h"
#include "server/rpc/listing.h"
#include "server/rpc/stream_host.h"
#include "server/rpc/unary_service.h"

namespace gradserve {
namespace {

constexpr std::chrono::seconds kStopGrace{5};
constexpr std::chrono::milliseconds kLastReplies{200};

absl::StatusOr<Protection> ProtectionFor(const ServerOptions& options) {
  const bool asked = options.secure || options.secrets != SecretSources();
  const bool exposed =
      !IsLoopback(options.listen) || (!options.http.empty() && !IsLoopback(options.http));
  if (options.insecure && asked) {
    return absl::InvalidArgumentError(
        "--insecure or GRADSERVE_INSECURE contradicts --secure, a token or a TLS option; drop one "
        "or the other");
  }
  if (options.insecure && exposed)
    spdlog::warn(
        "--insecure: whoever reaches this server can read, change and remove its sessions");
  if (options.insecure || (!asked && !exposed)) return Protection();
  return LoadSecrets(options.secrets, options.data_directory);
}

void Configure(grpc::ServerBuilder& builder, const ServerOptions& options) {
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
  // A worker's stream is its lease. gRPC pings, and ends a stream that has not answered in time.
  const auto third = static_cast<int>(options.lease / std::chrono::milliseconds(3));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, third);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * third);
  // It pings only connections that have a call.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 20 * third);
  // gRPC would inflate a message whole before it checks the size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // Otherwise a second server binds the same port, and takes half of the workers.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  grpc::ResourceQuota quota;
  // A unary call that waits for its round holds a thread.
  quota.SetMaxThreads(kMaxWorkers + 256);
  // For what has been received and not yet read. Near it gRPC shrinks windows, and then cuts calls.
  quota.Resize(std::max<size_t>(options.max_memory / 6, 96 << 20));
  builder.SetResourceQuota(quota);
}

}  // namespace

Server::Server(const ServerOptions& options, std::unique_ptr<FileSystem> files,
               Protection protection)
    : protection_(std::move(protection)),
      gate_(options.max_streams),
      memory_(options.max_memory),
      files_(std::move(files)),
      pool_(options.threads),
      store_(files_ ? std::make_optional<Store>(Disk{*files_, syncs_, checkpoints_},
                                                options.data_directory, memory_)
                    : std::nullopt),
      registry_({memory_, pool_, store_ ? &*store_ : nullptr, options.lease}, options.patience,
                options.max_sessions) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  absl::StatusOr<Address> parsed = ParseAddress(options.listen);
  GS_RETURN_IF_ERROR(Annotate(parsed.status(), "--listen"));
  Address& address = *parsed;
  GS_ASSIGN_OR_RETURN(const Address http,
                      options.http.empty() ? Address() : ParseAddress(options.http));
  std::unique_ptr<FileSystem> files;
  if (!options.in_memory) {
    GS_ASSIGN_OR_RETURN(files, LockDataDirectory(options.data_directory));
  }
  GS_ASSIGN_OR_RETURN(Protection protection, ProtectionFor(options));
  std::unique_ptr<Server> server(new Server(options, std::move(files), std::move(protection)));
  GS_RETURN_IF_ERROR(server->registry_.Recover());
  const Backend backend{server->registry_, server->memory_, server->protection_, server->gate_,
                        options.patience};
  server->service_ = std::make_unique<UnaryService>(backend);
  server->health_ = std::make_unique<HealthService>();
  if (!options.http.empty()) {
    const auto list = [backend](const std::string& after, size_t count) {
      return ListSessions(backend, after, count, /*watch=*/true, [] { return false; });
    };
    GS_ASSIGN_OR_RETURN(
        server->http_,
        HttpServer::Start(
            http.host, http.port,
            {server->protection_, !server->needs_token() && IsLoopback(options.http), list}));
    server->url_ = absl::StrCat(server->needs_token() ? "https://" : "http://", http.host, ":",
                                server->http_->port(), "/");
  }

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // gRPC is content to bind one of a name's addresses, though another server has the other.
  const std::string host = address.host == "localhost" ? "127.0.0.1" : address.host;
  builder.AddListeningPort(absl::StrCat(host, ":", address.port),
                           ServerCredentialsFor(server->protection_), &address.port);
  Configure(builder, options);
  builder.RegisterService(server->service_.get());
  builder.RegisterService(server->health_.get());
  for (size_t i = 0; i < std::max<size_t>(1, options.threads / 2); ++i) {
    server->hosts_.push_back(
        std::make_unique<StreamHost>(backend, *server->service_, builder.AddCompletionQueue()));
  }
  server->server_ = builder.BuildAndStart();
  if (!server->server_) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", Quote(options.listen),
                     "; check that the port is free and the host is this machine"));
  }
  for (const auto& host : server->hosts_) host->Start();
  server->address_ = absl::StrCat(address.host, ":", address.port);
  return server;
}

bool Server::Stop() {
  health_->Stop();
  http_.reset();
  registry_.Suspend();
  for (const auto& host : hosts_) host->Drain();
  auto shutdown = std::async(std::launch::async, [this] {
    server_->Shutdown(std::chrono::system_clock::now() + kStopGrace);
  });
  for (const auto& host : hosts_) host->AwaitClosed();
  registry_.AwaitIdle();
  // gRPC would now wait for each client to answer a ping, which one that is computing does not.
  if (shutdown.wait_for(kLastReplies) != std::future_status::ready) {
    grpc_server_cancel_all_calls(server_->c_server());
  }
  shutdown.wait();
  for (const auto& host : hosts_) host->Stop();
  return registry_.Flush();
}

}  // namespace gradserve

#include "server/rpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <future>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"
#include "proto/wire/transport.h"
#include "server/rpc/health_service.h"
#include "server/rpc/stream_host.h"
#include "server/rpc/unary_service.h"

namespace gradserve {
namespace {

constexpr std::chrono::seconds kStopGrace{5};
constexpr std::chrono::milliseconds kLastReplies{200};

}  // namespace

Server::Server(const ServerOptions& options, std::unique_ptr<FileSystem> files)
    : memory_(options.max_memory),
      files_(std::move(files)),
      pool_(options.threads),
      store_(files_ ? std::make_optional<Store>(Disk{*files_, syncs_, checkpoints_},
                                                options.data_directory, memory_)
                    : std::nullopt),
      registry_({memory_, pool_, store_ ? &*store_ : nullptr, options.lease}, options.patience) {}

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  const size_t colon = options.listen.rfind(':');
  int port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(options.listen.substr(colon + 1), &port) || port < 0 || port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on ", Quote(options.listen), "; expected HOST:PORT"));
  }

  std::unique_ptr<FileSystem> files;
  if (!options.data_directory.empty()) {
    GS_ASSIGN_OR_RETURN(files, LockDataDirectory(options.data_directory));
  }
  std::unique_ptr<Server> server(new Server(options, std::move(files)));
  GS_RETURN_IF_ERROR(server->registry_.Recover());
  const Backend backend{server->registry_, server->memory_, options.patience};
  server->service_ = std::make_unique<UnaryService>(backend);
  server->health_ = std::make_unique<HealthService>();

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port);
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
  // A worker's stream is its lease. gRPC pings, and ends a stream that has not answered in time.
  const auto third = static_cast<int>(options.lease / std::chrono::milliseconds(3));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, third);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * third);
  // Otherwise a second server binds the same port, and takes half of the workers.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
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
  server->address_ = absl::StrCat(options.listen.substr(0, colon), ":", port);
  return server;
}

bool Server::Stop() {
  health_->Stop();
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

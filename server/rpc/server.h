// A running server: its sessions, threads and listening socket.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/gate.h"
#include "server/rpc/secrets.h"
#include "server/session/registry.h"

namespace grpc {
class Server;
}

namespace gradserve {

class HealthService;
class HttpServer;
class StreamHost;
class UnaryService;

struct ServerOptions {
  std::string listen;
  size_t max_memory = 0;
  // For updates. Half as many more serve the network.
  size_t threads = 1;
  // How long a push may stall, or wait for memory.
  Clock::duration patience{};
  // How long a silent worker is waited for.
  Clock::duration lease{};
  std::string data_directory;
  // The directory is then for credentials alone.
  bool in_memory = false;
  std::string http;  // Empty for none.
  size_t max_sessions = 10'000;
  size_t max_streams = 10'000;
  // With neither, the server is closed unless it is on loopback alone and has no secrets.
  bool secure = false;
  bool insecure = false;
  SecretSources secrets;
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  ~Server();

  // Lets the calls in progress finish, for a few seconds at most. Returns whether every change is
  // then on disk. Call it once, before destruction.
  bool Stop();

  // HOST:PORT, with the port that was bound.
  const std::string& address() const { return address_; }
  // Empty if it serves no HTTP.
  const std::string& url() const { return url_; }
  bool needs_token() const { return protection_.on(); }

 private:
  Server(const ServerOptions& options, std::unique_ptr<FileSystem> files, Protection protection);

  const Protection protection_;
  Gate gate_;
  MemoryBudget memory_;
  std::unique_ptr<FileSystem> files_;
  // Replies come through the hosts from all of what follows, which must therefore end first.
  std::vector<std::unique_ptr<StreamHost>> hosts_;
  ThreadPool pool_;
  ThreadPool syncs_{4};
  ThreadPool checkpoints_{2, /*niceness=*/10};
  std::optional<Store> store_;
  Registry registry_;
  std::unique_ptr<UnaryService> service_;
  std::unique_ptr<HealthService> health_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<HttpServer> http_;
  std::string address_;
  std::string url_;
};

}  // namespace gradserve

// A running server: its sessions, threads and listening socket.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/session/registry.h"

namespace grpc {
class Server;
}

namespace gradserve {

class HealthService;
class StreamHost;
class UnaryService;

struct ServerOptions {
  std::string listen;
  size_t max_memory = 0;
  // For updates. Half as many more serve the network.
  size_t threads = 1;
  // How long a push may stall, or wait for memory.
  Clock::duration patience{};
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  // Lets the calls in progress finish, for a few seconds at most.
  ~Server();

  // HOST:PORT, with the port that was bound.
  const std::string& address() const { return address_; }

 private:
  explicit Server(const ServerOptions& options);

  MemoryBudget memory_;
  ThreadPool pool_;
  std::vector<std::unique_ptr<StreamHost>> hosts_;
  Registry registry_;
  std::unique_ptr<UnaryService> service_;
  std::unique_ptr<HealthService> health_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace gradserve

// One connection, and the queue on which the calling thread waits for it. Not thread-safe.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/options.h"
#include "proto/wire/poller.h"

namespace gradserve {

// Carries one RPC.
struct Channel {
  struct Event {
    void* tag;
    bool ok;
  };

  explicit Channel(const Endpoint& endpoint);
  ~Channel();

  // The next completed operation, or none if interrupted.
  std::optional<Event> Next(const Interrupt& interrupt);

  std::shared_ptr<grpc::Channel> channel;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Poller poller;
};

absl::Status FromGrpc(const grpc::Status& status);

// Calls `attempt` until it returns anything but UNAVAILABLE, pausing longer each time. Gives up
// `timeout` after the first failure, with an error that names `address`.
absl::Status Persist(const std::string& address, Seconds timeout, const Interrupt& interrupt,
                     const std::function<absl::Status()>& attempt);

inline absl::Status InterruptedError() { return absl::CancelledError("interrupted"); }

}  // namespace gradserve

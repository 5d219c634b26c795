// A connection, and the queue on which the calling thread waits for it. Not thread-safe.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/waits.h"
#include "proto/wire/poller.h"

namespace gradserve {

// Carries one RPC.
struct Channel {
  explicit Channel(const Endpoint& endpoint);

  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
};

// Declare it before the channels that use it.
class Queue {
 public:
  struct Event {
    void* tag;
    bool ok;
  };

  ~Queue();

  grpc::CompletionQueue* get() { return &queue_; }
  // The next completed operation. None at `until`, or when it is time to ask about interrupts.
  std::optional<Event> Next(Instant until = Instant::max());

 private:
  grpc::CompletionQueue queue_;
  Poller poller_;
};

absl::Status FromGrpc(const grpc::Status& status);

}  // namespace gradserve

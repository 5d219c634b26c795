// A connection, the queue on which the calling thread waits for it, and when to try it again.
// Not thread-safe.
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

using Instant = std::chrono::steady_clock::time_point;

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

// Pauses that grow, until `timeout` after the first.
class Backoff {
 public:
  explicit Backoff(Seconds timeout) : timeout_(timeout) {}

  // When to try again. None if it is time to give up.
  std::optional<Instant> Next();

 private:
  Seconds timeout_;
  Seconds pause_{0.01};
  std::optional<Instant> first_;
};

absl::Status SleepUntil(Instant end, const Interrupt& interrupt);

absl::Status Unreachable(const std::string& address, Seconds timeout, const absl::Status& cause);

absl::Status FromGrpc(const grpc::Status& status);

// Calls `attempt` until it returns anything but UNAVAILABLE, pausing longer each time. Gives up
// `timeout` after the first failure, with an error that names `address`.
absl::Status Persist(const std::string& address, Seconds timeout, const Interrupt& interrupt,
                     const std::function<absl::Status()>& attempt);

inline absl::Status InterruptedError() { return absl::CancelledError("interrupted"); }

}  // namespace gradserve

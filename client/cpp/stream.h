// The client's end of one Exchange RPC, as a state machine that a queue's events drive.
// Not thread-safe.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <memory>
#include <optional>

#include "client/cpp/channel.h"
#include "client/cpp/chunks.h"

namespace gradserve {

class ClientStream {
 public:
  enum class Phase {
    kIdle,    // The last reply, if any, is whole.
    kAsking,  // The request is going out, or the reply has yet to start.
    kHeld,    // The reply's header is here. Its data waits for Release.
    kReceiving,
    kEnding,
    kEnded,  // For good. Only now may it be destroyed, since gRPC has let go of all that it was
             // given.
  };

  ClientStream(const Endpoint& endpoint, Queue& queue);

  // Both must live until it is idle, or has been aborted or has ended.
  void Begin(Request& request, v1::ExchangeResponse& reply);
  void Release();
  void Abort(absl::Status cause);

  // Passes an event to its stream. Returns whether that is in the middle of several messages.
  static bool Dispatch(Queue::Event event);

  Phase phase() const { return phase_; }
  // Why it has ended. After UNAVAILABLE, the request is safe to send again.
  const absl::Status& failure() const { return failure_; }

 private:
  struct Operation {
    ClientStream* stream;
    bool pending = false;
  };

  static void* Start(Operation& operation);
  void Take();
  void Deliver();
  void Advance();
  void End();
  absl::Status Explain() const;

  Channel channel_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> rpc_;
  Operation write_{this};  // At first, the start of the call.
  Operation read_{this};
  Operation finish_{this};
  grpc::ByteBuffer message_;
  std::optional<grpc::Status> last_words_;
  std::optional<RequestWriter> writer_;
  std::optional<ReplyReader> reader_;
  Phase phase_ = Phase::kIdle;
  absl::Status failure_;
};

}  // namespace gradserve

#include "client/cpp/link.h"

#include <grpcpp/generic/generic_stub.h>

#include <thread>

#include "client/cpp/channel.h"
#include "client/cpp/chunks.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

// One RPC. After any failure it can only be destroyed.
class Link::Stream {
 public:
  explicit Stream(const Endpoint& endpoint)
      : channel_(endpoint),
        rpc_(grpc::GenericStub(channel_.channel)
                 .PrepareCall(&channel_.context, "/gradserve.v1.ParameterService/Exchange",
                              &channel_.queue)) {
    rpc_->StartCall(&writing_);
  }

  // Waits until gRPC has let go of all that it was given.
  ~Stream() {
    channel_.context.TryCancel();
    Quiesce({}).IgnoreError();
  }

  absl::Status Exchange(Request& request, v1::ExchangeResponse& reply, const Interrupt& interrupt) {
    RequestWriter writer(request);
    ReplyReader reader(request, reply);
    while (writing_ || !writer.finished() || !reader.finished()) {
      if (reader.finished()) writer.CutShort();
      if (!writing_ && !writer.finished() && !writer.MustWait(reader.receipt())) {
        writing_ = true;
        rpc_->Write(writer.Next(), &writing_);
      }
      if (!reading_ && !reader.finished()) {
        reading_ = true;
        rpc_->Read(&message_, &reading_);
      }
      const std::optional<Channel::Event> event = Await(interrupt);
      if (!event) return InterruptedError();
      if (!event->ok) return WhyBroken(interrupt);
      if (event->tag == &reading_) {
        GS_RETURN_IF_ERROR(reader.Take(message_));
        message_.Clear();
        if (!reader.finished() && interrupt()) return InterruptedError();
      } else if (!writer.finished() && interrupt()) {
        return InterruptedError();
      }
    }
    return absl::OkStatus();
  }

 private:
  // Each tag points at the flag that says that its operation is pending.
  std::optional<Channel::Event> Await(const Interrupt& interrupt) {
    const std::optional<Channel::Event> event = channel_.Next(interrupt);
    if (event) *static_cast<bool*>(event->tag) = false;
    return event;
  }

  absl::Status Quiesce(const Interrupt& interrupt) {
    while (writing_ || reading_ || finishing_) {
      if (!Await(interrupt)) return InterruptedError();
    }
    return absl::OkStatus();
  }

  absl::Status WhyBroken(const Interrupt& interrupt) {
    GS_RETURN_IF_ERROR(Quiesce(interrupt));
    finishing_ = true;
    rpc_->Finish(&status_, &finishing_);
    GS_RETURN_IF_ERROR(Quiesce(interrupt));
    // Without our trailer, it was gRPC that ran short of buffers.
    if (status_.error_code() == grpc::RESOURCE_EXHAUSTED &&
        !channel_.context.GetServerTrailingMetadata().contains(kReasonTrailer)) {
      return absl::UnavailableError("the server's buffers are full");
    }
    switch (status_.error_code()) {
      // However the stream was lost, the request is safe to send again.
      case grpc::OK:
      case grpc::CANCELLED:
      case grpc::UNKNOWN:
      case grpc::INTERNAL:
        return absl::UnavailableError("the stream was cut: " + status_.error_message());
      default:
        return FromGrpc(status_);
    }
  }

  Channel channel_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> rpc_;
  grpc::ByteBuffer message_;
  grpc::Status status_;
  bool writing_ = true;  // At first, the start of the call.
  bool reading_ = false;
  bool finishing_ = false;
};

Link::Link(Endpoint endpoint, ClientOptions options)
    : endpoint_(std::move(endpoint)), options_(std::move(options)) {}

Link::~Link() = default;

absl::StatusOr<v1::ExchangeResponse> Link::Call(Request& request, const Interrupt& interrupt) {
  if (const size_t size = request.header.ByteSizeLong();
      size > kMaxMessageBytes - 2 * kChunkBytes) {
    return absl::ResourceExhaustedError("the call's keys and names take " + BytesText(size) +
                                        "; expected at most 63 MiB, or about 8 million keys");
  }
  GS_ASSIGN_OR_RETURN(const auto turn, TakeTurn(turn_, interrupt));
  v1::ExchangeResponse reply;
  GS_RETURN_IF_ERROR(Persist(endpoint_.address, options_.reconnect_timeout, interrupt,
                             [&] { return Attempt(request, reply, interrupt); }));
  if (reply.has_error()) return FromError(reply.error());
  return reply;
}

absl::Status Link::CallIfConnected(Request& request, const Interrupt& interrupt) {
  GS_ASSIGN_OR_RETURN(const auto turn, TakeTurn(turn_, interrupt));
  v1::ExchangeResponse reply;
  return stream_ ? Attempt(request, reply, interrupt) : absl::OkStatus();
}

void Link::CallIfIdle(Request& request, const Interrupt& interrupt) {
  const std::unique_lock turn(turn_, std::try_to_lock);
  v1::ExchangeResponse reply;
  if (turn) Attempt(request, reply, interrupt).IgnoreError();
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> TakeTurn(std::timed_mutex& mutex,
                                                            const Interrupt& interrupt) {
  std::unique_lock turn(mutex, std::try_to_lock);
  while (!turn && !turn.try_lock_for(std::chrono::milliseconds(50))) {
    if (interrupt()) return InterruptedError();
  }
  return turn;
}

absl::Status Link::Attempt(Request& request, v1::ExchangeResponse& reply,
                           const Interrupt& interrupt) {
  if (!stream_) stream_ = std::make_unique<Stream>(endpoint_);
  absl::Status status = stream_->Exchange(request, reply, interrupt);
  if (absl::IsCancelled(status) && (interrupt.inputs_owner || request.data.empty())) {
    // gRPC cannot cancel a write that is stuck in a full socket.
    std::thread([stream = std::move(stream_), owner = interrupt.inputs_owner]() mutable {
      stream.reset();
    }).detach();
  }
  if (!status.ok()) stream_.reset();
  // The server is too busy to take the request now.
  return status.ok() && reply.error().code() == grpc::UNAVAILABLE ? FromError(reply.error())
                                                                  : status;
}

}  // namespace gradserve

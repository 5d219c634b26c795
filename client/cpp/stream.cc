#include "client/cpp/stream.h"

#include "proto/wire/status.h"

namespace gradserve {

ClientStream::ClientStream(const Endpoint& endpoint, Queue& queue)
    : channel_(endpoint),
      rpc_(grpc::GenericStub(channel_.channel)
               .PrepareCall(&channel_.context, "/gradserve.v1.ParameterService/Exchange",
                            queue.get())) {
  rpc_->StartCall(Start(write_));
}

void* ClientStream::Start(Operation& operation) {
  operation.pending = true;
  return &operation;
}

void ClientStream::Begin(Request& request, v1::ExchangeResponse& reply) {
  writer_.emplace(request);
  reader_.emplace(request, reply);
  phase_ = Phase::kAsking;
  Advance();
}

void ClientStream::Release() {
  if (phase_ != Phase::kHeld) return;
  phase_ = Phase::kReceiving;
  Deliver();
  Advance();
}

void ClientStream::Abort(absl::Status cause) {
  if (phase_ == Phase::kEnded) return;
  failure_ = std::move(cause);
  phase_ = Phase::kEnding;
  channel_.context.TryCancel();
  End();
}

bool ClientStream::Dispatch(Queue::Event event) {
  auto* operation = static_cast<Operation*>(event.tag);
  ClientStream& stream = *operation->stream;
  operation->pending = false;
  if (!event.ok) stream.phase_ = Phase::kEnding;
  if (operation == &stream.read_ && stream.phase_ != Phase::kEnding) stream.Take();
  const bool midway = stream.phase_ == Phase::kReceiving
                          ? !stream.reader_->finished()
                          : stream.phase_ == Phase::kAsking && !stream.writer_->finished();
  stream.Advance();
  return midway;
}

void ClientStream::Take() {
  const absl::StatusOr<bool> is_reply = reader_->Parse(message_);
  if (!is_reply.ok()) return Abort(is_reply.status());
  if (!*is_reply) return message_.Clear();
  if (phase_ == Phase::kReceiving) return Deliver();
  phase_ = Phase::kHeld;
  writer_->CutShort();
}

void ClientStream::Deliver() {
  if (absl::Status delivered = reader_->Deliver(); !delivered.ok()) Abort(std::move(delivered));
  message_.Clear();
}

void ClientStream::Advance() {
  if (phase_ >= Phase::kEnding) return End();
  if (!write_.pending && !writer_->finished() && !writer_->MustWait(reader_->receipt()))
    rpc_->Write(writer_->Next(), Start(write_));
  if (!read_.pending && phase_ != Phase::kHeld && !reader_->finished())
    rpc_->Read(&message_, Start(read_));
  if (!write_.pending && reader_->finished()) phase_ = Phase::kIdle;
}

void ClientStream::End() {
  if (write_.pending || read_.pending || finish_.pending) return;
  if (failure_.ok() && !last_words_) return rpc_->Finish(&last_words_.emplace(), Start(finish_));
  if (failure_.ok()) failure_ = Explain();
  phase_ = Phase::kEnded;
}

absl::Status ClientStream::Explain() const {
  // Without our trailer, it was gRPC that ran short of buffers.
  if (last_words_->error_code() == grpc::RESOURCE_EXHAUSTED &&
      !channel_.context.GetServerTrailingMetadata().contains(kReasonTrailer)) {
    return absl::UnavailableError("the server's buffers are full");
  }
  switch (last_words_->error_code()) {
    // However the stream was lost, the request is safe to send again.
    case grpc::OK:
    case grpc::CANCELLED:
    case grpc::UNKNOWN:
    case grpc::INTERNAL:
      return absl::UnavailableError("the stream was cut: " + last_words_->error_message());
    default:
      return FromGrpc(*last_words_);
  }
}

}  // namespace gradserve

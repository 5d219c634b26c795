#include "server/rpc/stream.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "server/rpc/access.h"
#include "server/session/assembler.h"

namespace gradserve {
namespace {

ConnectionId NextConnectionId() {
  static std::atomic<ConnectionId> last = kNoConnection;
  return ++last;
}

std::string FullText(const Gate& gate) {
  return absl::StrCat("the server has ", gate.max_streams(),
                      " streams open; stop some workers or readers, or raise --max-streams");
}

absl::Status BarredError() {
  return absl::UnavailableError(
      "a push on this connection stalled while others waited for memory; send it again later");
}

}  // namespace

Stream::Stream(Backend backend, EventLoop& loop, std::function<void(Stream*)> closed)
    : backend_(backend), loop_(loop), closed_(std::move(closed)) {
  context_.AsyncNotifyWhenDone(&on_done_);
}

EventLoop::Handler Stream::Bind(void (Stream::*method)(bool)) {
  return [this, method](bool ok) { (*shared_from_this().*method)(ok); };
}

void Stream::Start(bool admitted) {
  access_ = AccessOf(backend_.protection, context_);
  if (admitted) return Read();
  // Tells the client that this is our limit. It retries when it meets one of gRPC's.
  context_.AddTrailingMetadata(kReasonTrailer, v1::Reason_Name(v1::REASON_UNSPECIFIED));
  Close({grpc::RESOURCE_EXHAUSTED, FullText(backend_.gate)});
}

void Stream::Read() {
  if (reading_ || message_waiting_ || input_ended_ || phase_ == Phase::kClosing) return;
  reading_ = true;
  rpc_.Read(&buffer_, &on_read_);
}

void Stream::OnRead(bool ok) {
  reading_ = false;
  if (phase_ == Phase::kClosing) return OnEnding(ok);
  if (ok && !frame_.Parse(buffer_, message_)) {
    return Close({grpc::INVALID_ARGUMENT, "a message is not a valid ExchangeRequest"});
  }
  message_waiting_ = ok;
  input_ended_ = !ok;
  Consume();
}

void Stream::Consume() {
  if (phase_ == Phase::kReplying) return;
  if (!message_waiting_ && !input_ended_) return Read();
  const bool starts_request = message_.call_case() != v1::ExchangeRequest::CALL_NOT_SET;
  if (phase_ == Phase::kReceiving && (input_ended_ || starts_request)) {
    return Submit(absl::InvalidArgumentError(absl::StrCat(
        "a chunk is missing: the request broke off at byte ", call_.payload.received_bytes(),
        "; expected ", call_.payload.bytes(), " and a message without more")));
  }
  if (input_ended_) return Close(grpc::Status::OK);

  message_waiting_ = false;
  last_progress_ = Clock::now();
  if (phase_ == Phase::kReceiving) return TakeChunk(message_);
  if (skipping_ && !starts_request) {
    skipping_ = message_.more();
    return Read();
  }
  StartRequest();
}

void Stream::StartRequest() {
  if (connection_ == kNoConnection) connection_ = NextConnectionId();
  call_.request.Swap(&message_);
  skipping_ = call_.request.more();
  if (const absl::Status allowed = Permit(access_, call_.request); !allowed.ok()) {
    return TurnAway(allowed);
  }
  if (call_.request.has_open() && backend_.gate.full())
    return TurnAway(absl::ResourceExhaustedError(FullText(backend_.gate)));
  if (IsBarred()) return TurnAway(BarredError());
  if (absl::Status valid = CheckHeader(call_.request, backend_.memory); !valid.ok()) {
    return Submit(std::move(valid));
  }
  phase_ = Phase::kAwaitingMemory;
  // One that is here whole cannot stall, so it need not wait behind those that can.
  if (!call_.request.more() && backend_.memory.starved()) {
    if (auto room = backend_.memory.TryReserve(call_.request.total_bytes()))
      return OnMemory(*std::move(room));
  }
  auto reservation = backend_.memory.ReserveInTurn(
      call_.request.total_bytes(), this, [self = shared_from_this()](Reservation granted) {
        // Posted even from the loop's own thread, which may be in the middle of a session.
        self->loop_.Post([self, granted = std::make_shared<Reservation>(std::move(granted))] {
          if (self->phase_ == Phase::kAwaitingMemory) self->OnMemory(std::move(*granted));
        });
      });
  if (!reservation.ok()) return Submit(reservation.status());
  if (*reservation) OnMemory(**std::move(reservation));
}

void Stream::OnMemory(Reservation reservation) {
  phase_ = Phase::kReceiving;
  receipted_ = 0;
  staged_since_ = last_progress_ = Clock::now();
  call_.payload = Payload(call_.request.total_bytes() / sizeof(float), std::move(reservation));
  TakeChunk(call_.request);
}

void Stream::TakeChunk(const v1::ExchangeRequest& message) {
  absl::Status fault = AppendChunk(message, frame_.data(), call_.payload);
  buffer_.Clear();
  skipping_ = message.more();
  if (!fault.ok() || !message.more()) return Submit(std::move(fault));
  Read();
  Write();
}

void Stream::Submit(absl::Status fault) {
  phase_ = Phase::kReplying;
  call_.fault = std::move(fault);
  call_.connection = connection_;
  call_.replier = shared_from_this();
  backend_.registry.Submit(std::exchange(call_, {}));
  Read();  // After the reply is on its way, if the call was light.
}

void Stream::TurnAway(const absl::Status& cause) {
  phase_ = Phase::kReplying;
  call_.replier = shared_from_this();
  std::exchange(call_, {}).Refuse(cause);
  Read();
}

// A request that is here whole cannot stall, so it is never barred.
bool Stream::IsBarred() const {
  return call_.request.more() && backend_.gate.IsBarred(context_.peer());
}

void Stream::ExpirePush(Clock::time_point now, Clock::duration stall_limit, bool starved) {
  if (phase_ == Phase::kAwaitingMemory) {
    const bool barred = IsBarred();
    if ((!barred && now - last_progress_ <= backend_.patience) || !backend_.memory.Withdraw(this))
      return;
    return barred ? TurnAway(BarredError()) : Submit(NoRoomError(call_.request.total_bytes()));
  }
  if (phase_ != Phase::kReceiving) return;
  const auto received = static_cast<double>(call_.payload.received_bytes());
  const auto left = static_cast<double>(call_.payload.bytes()) - received;
  const std::chrono::duration<double> spent = now - staged_since_;
  // While others wait, a trickle that would outlast their patience is as bad as a stall.
  const bool too_slow =
      starved && spent > stall_limit && spent * left > backend_.patience * received / 2;
  if (!too_slow && now - last_progress_ <= stall_limit) return;
  if (starved) backend_.gate.Bar(context_.peer(), now + backend_.patience);
  Submit(absl::DeadlineExceededError(absl::StrCat("the request stalled at byte ",
                                                  call_.payload.received_bytes(), " of ",
                                                  call_.payload.bytes(), " and was dropped")));
}

void Stream::Begin(Reply reply) {
  loop_.Run([self = shared_from_this(), reply = std::make_shared<Reply>(std::move(reply))] {
    if (self->phase_ == Phase::kReplying) self->reply_.emplace(std::move(*reply));
  });
}

void Stream::Attach(const std::string& session) {
  loop_.Post([self = shared_from_this(), session] {
    self->sessions_.insert(session);
    if (self->phase_ == Phase::kClosing) {
      self->backend_.registry.Disconnect(session, self->connection_);
    }
  });
}

void Stream::Progress(size_t floats) {
  loop_.Run([self = shared_from_this(), floats] {
    if (self->reply_) self->reply_->Progress(floats);
    self->Write();
  });
}

void Stream::End(bool diverged) {
  loop_.Run([self = shared_from_this(), diverged] {
    if (self->reply_) self->reply_->End(diverged);
    self->Write();
  });
}

void Stream::Fail(const absl::Status& cause) {
  loop_.Post([self = shared_from_this(), message = std::string(cause.message())] {
    self->Close({grpc::UNAVAILABLE, message});
  });
}

void Stream::Write() {
  if (writing_) return;
  const size_t received = call_.payload.received_bytes();
  if (call_.request.receipts() && received >= receipted_ + kInFlightBytes / 4) {
    v1::ExchangeResponse receipt;
    receipt.set_receipt(receipted_ = received);
    writing_ = true;
    return rpc_.Write(FrameWriter().Finish(receipt), &on_written_);
  }
  if (!reply_) return;
  if (const std::optional<grpc::ByteBuffer> message = reply_->Next()) {
    writing_ = true;
    last_progress_ = Clock::now();
    rpc_.Write(*message, &on_written_);
  }
}

void Stream::OnWritten(bool ok) {
  writing_ = false;
  if (phase_ == Phase::kClosing) return rpc_.Finish(grpc::Status::CANCELLED, &on_finished_);
  if (!ok) return Close(grpc::Status::CANCELLED);
  if (!reply_ || !reply_->finished()) return Write();
  reply_.reset();
  phase_ = Phase::kIdle;
  Consume();
}

std::optional<Clock::time_point> Stream::unread_since() const {
  return writing_ && reply_ ? std::optional(last_progress_) : std::nullopt;
}

void Stream::Cancel() {
  context_.TryCancel();
  Close(grpc::Status::CANCELLED);
}

void Stream::DismissIfIdle() {
  if (phase_ == Phase::kIdle) Close({grpc::UNAVAILABLE, "the server is stopping"});
}

void Stream::Close(const grpc::Status& status) {
  const Phase before = std::exchange(phase_, Phase::kClosing);
  if (before == Phase::kClosing) return;
  if (before == Phase::kAwaitingMemory) backend_.memory.Withdraw(this);
  if (reading_) ++endings_left_;
  call_ = {};
  reply_.reset();
  for (const std::string& session : sessions_) backend_.registry.Disconnect(session, connection_);
  if (!writing_) rpc_.Finish(status, &on_finished_);
}

void Stream::OnDone(bool ok) {
  Close(grpc::Status::CANCELLED);
  OnEnding(ok);
}

void Stream::OnEnding(bool /*ok*/) {
  if (--endings_left_ == 0) closed_(this);
}

}  // namespace gradserve

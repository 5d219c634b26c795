// The server's end of one Exchange stream. It reads a request, submits it, writes the reply, and
// only then takes the next. All but the Replier methods run on its loop.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "proto/wire/frame.h"
#include "server/rpc/backend.h"
#include "server/rpc/event_loop.h"
#include "server/rpc/reply_writer.h"

namespace gradserve {

class Stream final : public Replier, public std::enable_shared_from_this<Stream> {
 public:
  using Rpc = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  // `closed` is called when gRPC is done with the stream. Keep the stream alive until then.
  Stream(Backend backend, EventLoop& loop, std::function<void(Stream*)> closed);

  // To be handed to gRPC to accept a call into, before Start.
  grpc::ServerContext& context() { return context_; }
  Rpc& rpc() { return rpc_; }
  void Start(bool admitted);

  // Refuses a push that has stalled, or waited for memory, for too long.
  void ExpirePush(Clock::time_point now, Clock::duration stall_limit, bool starved);
  // Since when the client has not taken the next message of a reply.
  std::optional<Clock::time_point> unread_since() const;
  // Ends the stream, and frees the snapshot that it holds.
  void Cancel();
  // If the stream is between requests, ends it and tells the client to try again later.
  void DismissIfIdle();

  void Begin(Reply reply) override;
  void Progress(size_t floats) override;
  void End(bool diverged) override;
  void Fail(const absl::Status& cause) override;
  void Attach(const std::string& session) override;

 private:
  enum class Phase { kIdle, kAwaitingMemory, kReceiving, kReplying, kClosing };

  void Read();
  void OnRead(bool ok);
  // Takes the message that was read, unless a reply has to go first.
  void Consume();
  void StartRequest();
  void OnMemory(Reservation reservation);
  void TakeChunk(const v1::ExchangeRequest& message);
  // Submits the request, to be refused if `fault` is an error.
  void Submit(absl::Status fault);
  // Refuses the request without its session hearing of it.
  void TurnAway(const absl::Status& cause);
  bool IsBarred() const;

  void Write();
  void OnWritten(bool ok);
  void Close(const grpc::Status& status);

  // A handler that keeps this stream alive while it runs.
  EventLoop::Handler Bind(void (Stream::*method)(bool));
  void OnDone(bool ok);
  void OnEnding(bool ok);

  const Backend backend_;
  EventLoop& loop_;
  const std::function<void(Stream*)> closed_;
  Access access_ = Access::kNone;
  ConnectionId connection_ = kNoConnection;
  grpc::ServerContext context_;
  Rpc rpc_{&context_};
  EventLoop::Handler on_read_ = Bind(&Stream::OnRead);
  EventLoop::Handler on_written_ = Bind(&Stream::OnWritten);
  EventLoop::Handler on_finished_ = Bind(&Stream::OnEnding);
  EventLoop::Handler on_done_ = Bind(&Stream::OnDone);

  Phase phase_ = Phase::kIdle;
  Clock::time_point last_progress_;
  Clock::time_point staged_since_;
  size_t receipted_ = 0;
  bool reading_ = false;
  bool writing_ = false;
  bool message_waiting_ = false;  // `message_` has been read but not consumed.
  bool input_ended_ = false;
  bool skipping_ = false;  // The rest of a refused request is still coming.
  int endings_left_ = 2;   // The Finish, the done notification, and a read that outlasts them.

  grpc::ByteBuffer buffer_;
  FrameReader frame_;
  v1::ExchangeRequest message_;
  Call call_;
  std::optional<ReplyWriter> reply_;
  std::set<std::string> sessions_;  // Those that count this stream as a worker's.
};

}  // namespace gradserve

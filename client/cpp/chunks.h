// Cuts a request into messages, and puts a reply's messages together. Not thread-safe.
#pragma once

#include <span>

#include "client/cpp/request.h"
#include "proto/wire/frame.h"

namespace gradserve {

class RequestWriter {
 public:
  explicit RequestWriter(Request& request);

  bool finished() const { return finished_; }
  // Whether to wait for a later receipt than this one.
  bool MustWait(size_t receipt) const {
    return sent_ < total_ && sent_ >= receipt + kInFlightBytes;
  }
  // The messages point into the request's data, except for the last. That one commits the request,
  // so it must not change if the call is abandoned and the caller reuses its arrays.
  grpc::ByteBuffer Next();
  // Makes the next message the last, because the server has already refused the request.
  void CutShort() { total_ = sent_; }

 private:
  void Generate(size_t most);

  Request& request_;
  FrameWriter frame_;
  size_t total_ = 0;
  size_t sent_ = 0;
  size_t next_values_ = 0;
  size_t floats_taken_ = 0;  // Of those.
  size_t next_generated_ = 0;
  size_t generated_ = 0;
  bool started_ = false;
  bool finished_ = false;
};

class ReplyReader {
 public:
  ReplyReader(const Request& request, v1::ExchangeResponse& reply)
      : request_(request), reply_(reply) {}

  bool finished() const { return finished_; }
  size_t receipt() const { return receipt_; }

  // False if the message is only a receipt. Otherwise call Deliver while it lives.
  absl::StatusOr<bool> Parse(grpc::ByteBuffer& message);
  absl::Status Deliver();

 private:
  absl::Status Store(std::span<const std::byte> piece);
  // Moves on to the next place that has room. False if there is none.
  bool FindRoom();

  const Request& request_;
  v1::ExchangeResponse& reply_;
  FrameReader frame_;
  v1::ExchangeResponse continuation_;
  Places places_;
  size_t next_place_ = 0;
  std::span<std::byte> room_;
  size_t receipt_ = 0;
  size_t consumed_ = 0;
  bool started_ = false;
  bool placed_ = false;
  bool finished_ = false;
};

}  // namespace gradserve

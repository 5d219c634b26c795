#include "server/session/call.h"

#include "proto/wire/status.h"

namespace gradserve {

const std::string& Call::session() const {
  switch (request.call_case()) {
    case v1::ExchangeRequest::kOpen:
      return request.open().session();
    case v1::ExchangeRequest::kStep:
      return request.step().session();
    case v1::ExchangeRequest::kPull:
      return request.pull().session();
    case v1::ExchangeRequest::kEdit:
      return request.edit().session();
    case v1::ExchangeRequest::kClose:
      return request.close().session();
    case v1::ExchangeRequest::kDescribe:
      return request.describe().session();
    case v1::ExchangeRequest::kHeartbeat:
      return request.heartbeat().session();
    case v1::ExchangeRequest::kCheckpoint:
      return request.checkpoint().session();
    case v1::ExchangeRequest::kRestore:
      return request.restore().session();
    default:
      return request.remove().session();
  }
}

Lane Call::lane() const {
  if (request.has_step() || request.has_pull()) {
    // Finding and moving a row takes about as long as updating this many floats in a stream.
    constexpr size_t kFloatsAKey = 128;
    size_t floats = payload.count();
    for (const auto* listed : {&request.step().rows(), &SelectionOf(request).lookups()}) {
      for (const v1::Rows& rows : *listed) floats += kFloatsAKey * rows.keys_size();
    }
    return floats > kInlineFloats ? Lane::kCompute : Lane::kInline;
  }
  if (request.has_heartbeat() || request.describe().brief()) return Lane::kInline;
  return request.has_edit() || request.has_close() ? Lane::kCompute : Lane::kDisk;
}

void Call::Refuse(const absl::Status& error) {
  payload = {};
  gradserve::Refuse(*replier, session(), error);
}

void Refuse(Replier& replier, const std::string& session, const absl::Status& error) {
  Reply reply;
  *reply.header.mutable_error() = ToError(session.empty() ? error : InSession(error, session));
  replier.Send(std::move(reply));
}

}  // namespace gradserve

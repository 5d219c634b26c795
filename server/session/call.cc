#include "server/session/call.h"

#include "proto/wire/status.h"
#include "proto/wire/text.h"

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
    default:
      return request.remove().session();
  }
}

bool Call::heavy() const {
  // About a millisecond of arithmetic.
  constexpr size_t kInlineFloats = size_t{2} << 20;
  return request.has_open() || request.has_edit() || request.has_remove() ||
         payload.count() > kInlineFloats;
}

void Call::Refuse(const absl::Status& error) {
  payload = {};
  Reply reply;
  *reply.header.mutable_error() =
      ToError(session().empty() ? error : Annotate(error, "session " + Quote(session())));
  replier->Send(std::move(reply));
}

}  // namespace gradserve

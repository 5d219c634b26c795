// ParameterService, from its descriptor. Each unary call becomes the request that a stream would
// have carried, and waits for its reply on one of gRPC's threads. Handlers take and give bytes, so
// that memory is reserved before a request is parsed, and until its reply has been sent.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <deque>
#include <string>

#include "server/rpc/backend.h"

namespace gradserve {

class UnaryService final : public grpc::Service {
 public:
  explicit UnaryService(Backend backend);

  // Exchange is left to StreamHost.
  void RequestExchange(grpc::ServerContext* context,
                       grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>* stream,
                       grpc::ServerCompletionQueue* queue, void* tag) {
    RequestAsyncBidiStreaming(exchange_, context, stream, queue, queue, tag);
  }

 private:
  const Backend backend_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
  int exchange_ = 0;
};

}  // namespace gradserve

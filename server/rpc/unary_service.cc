#include "server/rpc/unary_service.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/method_handler.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/status.h"
#include "proto/wire/transport.h"
#include "server/rpc/access.h"
#include "server/rpc/listing.h"
#include "server/rpc/unary_call.h"

namespace gradserve {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status Parse(grpc::ByteBuffer& bytes, Message& message) {
  if (grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok())
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", message.GetDescriptor()->name()));
}

// `room` is given back once gRPC has sent the bytes.
grpc::ByteBuffer Serialize(const Message& message, Reservation room = {}) {
  struct Held {
    Reservation room;
    std::string bytes;
  };
  auto* held = new Held{std::move(room), message.SerializeAsString()};
  grpc::Slice slice(
      held->bytes.data(), held->bytes.size(), [](void* sent) { delete static_cast<Held*>(sent); },
      held);
  return {&slice, 1};
}

// `call` is the field of ExchangeRequest, whose result has the same number.
absl::StatusOr<grpc::ByteBuffer> Forward(Backend backend, grpc::ServerContext& context,
                                         const FieldDescriptor* call, grpc::ByteBuffer& bytes) {
  const auto cancelled = [&] { return context.IsCancelled(); };
  std::optional<Reservation> room;
  if (bytes.Length() > (64 << 10)) {  // For its values, as they are parsed and as they are staged.
    GS_ASSIGN_OR_RETURN(room, ReserveOrWait(backend, 2 * bytes.Length(), cancelled));
  }
  v1::ExchangeRequest request;
  GS_RETURN_IF_ERROR(Parse(bytes, *request.GetReflection()->MutableMessage(&request, call)));
  GS_RETURN_IF_ERROR(Permit(AccessOf(backend.protection, context), request));
  GS_ASSIGN_OR_RETURN(Reply reply,
                      CallAndWait(backend, std::move(request), cancelled, std::move(room)));
  const FieldDescriptor* result = reply.header.GetDescriptor()->FindFieldByNumber(call->number());
  return Serialize(reply.header.GetReflection()->GetMessage(reply.header, result),
                   std::move(reply.room));
}

absl::StatusOr<grpc::ByteBuffer> List(Backend backend, grpc::ServerContext& context,
                                      grpc::ByteBuffer& bytes) {
  v1::ListRequest request;
  GS_RETURN_IF_ERROR(Parse(bytes, request));
  const size_t count = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000U);
  return Serialize(ListSessions(backend, request.page_token(), count, request.watch(),
                                [&] { return context.IsCancelled(); }));
}

}  // namespace

UnaryService::UnaryService(Backend backend) : backend_(backend) {
  using grpc::internal::RpcMethod;
  using grpc::internal::RpcServiceMethod;
  using Handler =
      grpc::internal::RpcMethodHandler<UnaryService, grpc::ByteBuffer, grpc::ByteBuffer>;
  const auto* service =
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(kServiceName);
  for (int index = 0; index < service->method_count(); ++index) {
    const auto* method = service->method(index);
    const char* path =
        paths_.emplace_back(absl::StrCat("/", service->full_name(), "/", method->name())).c_str();
    if (method->client_streaming()) {
      AddMethod(new RpcServiceMethod(path, RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(exchange_ = index);
      continue;
    }
    const FieldDescriptor* call =
        v1::ExchangeRequest::descriptor()->FindFieldByName(absl::AsciiStrToLower(method->name()));
    const auto handle = [call](UnaryService* self, grpc::ServerContext* context,
                               const grpc::ByteBuffer* request, grpc::ByteBuffer* response) {
      auto& bytes = const_cast<grpc::ByteBuffer&>(*request);  // Parsing frees them.
      auto reply = call != nullptr ? Forward(self->backend_, *context, call, bytes)
                                   : List(self->backend_, *context, bytes);
      if (reply.ok()) {
        response->Swap(&*reply);
        return grpc::Status::OK;
      }
      context->AddTrailingMetadata(kReasonTrailer, v1::Reason_Name(ReasonOf(reply.status())));
      return grpc::Status(static_cast<grpc::StatusCode>(reply.status().code()),
                          // It travels as a trailer, and clients take only a few KiB of those.
                          std::string(reply.status().message().substr(0, 2000)));
    };
    AddMethod(new RpcServiceMethod(path, RpcMethod::NORMAL_RPC, new Handler(handle, this)));
  }
}

}  // namespace gradserve

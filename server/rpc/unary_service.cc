#include "server/rpc/unary_service.h"

#include <algorithm>

#include "proto/wire/status.h"
#include "server/rpc/unary_call.h"

namespace gradserve {

using Request = v1::ExchangeRequest;

grpc::Status UnaryService::Forward(grpc::ServerContext& context, int call,
                                   const google::protobuf::Message& request,
                                   google::protobuf::Message& response) const {
  Request wrapped;
  Request::GetReflection()
      ->MutableMessage(&wrapped, Request::descriptor()->FindFieldByNumber(call))
      ->CopyFrom(request);
  absl::StatusOr<v1::ExchangeResponse> reply =
      CallAndWait(backend_, std::move(wrapped), [&] { return context.IsCancelled(); });
  if (!reply.ok()) {
    context.AddTrailingMetadata(kReasonTrailer, v1::Reason_Name(ReasonOf(reply.status())));
    return {static_cast<grpc::StatusCode>(reply.status().code()),
            std::string(reply.status().message())};
  }
  const auto* result = v1::ExchangeResponse::descriptor()->FindFieldByNumber(call);
  response.GetReflection()->Swap(
      &response, v1::ExchangeResponse::GetReflection()->MutableMessage(&*reply, result));
  return grpc::Status::OK;
}

grpc::Status UnaryService::Open(grpc::ServerContext* context, const v1::OpenRequest* request,
                                v1::OpenResponse* response) {
  return Forward(*context, Request::kOpen, *request, *response);
}

grpc::Status UnaryService::Step(grpc::ServerContext* context, const v1::StepRequest* request,
                                v1::StepResponse* response) {
  return Forward(*context, Request::kStep, *request, *response);
}

grpc::Status UnaryService::Pull(grpc::ServerContext* context, const v1::PullRequest* request,
                                v1::PullResponse* response) {
  return Forward(*context, Request::kPull, *request, *response);
}

grpc::Status UnaryService::Edit(grpc::ServerContext* context, const v1::EditRequest* request,
                                v1::EditResponse* response) {
  return Forward(*context, Request::kEdit, *request, *response);
}

grpc::Status UnaryService::Close(grpc::ServerContext* context, const v1::CloseRequest* request,
                                 v1::CloseResponse* response) {
  return Forward(*context, Request::kClose, *request, *response);
}

grpc::Status UnaryService::Describe(grpc::ServerContext* context,
                                    const v1::DescribeRequest* request,
                                    v1::DescribeResponse* response) {
  return Forward(*context, Request::kDescribe, *request, *response);
}

grpc::Status UnaryService::Remove(grpc::ServerContext* context, const v1::RemoveRequest* request,
                                  v1::RemoveResponse* response) {
  return Forward(*context, Request::kRemove, *request, *response);
}

grpc::Status UnaryService::Heartbeat(grpc::ServerContext* context,
                                     const v1::HeartbeatRequest* request,
                                     v1::HeartbeatResponse* response) {
  return Forward(*context, Request::kHeartbeat, *request, *response);
}

grpc::Status UnaryService::Checkpoint(grpc::ServerContext* context,
                                      const v1::CheckpointRequest* request,
                                      v1::CheckpointResponse* response) {
  return Forward(*context, Request::kCheckpoint, *request, *response);
}

grpc::Status UnaryService::Restore(grpc::ServerContext* context, const v1::RestoreRequest* request,
                                   v1::RestoreResponse* response) {
  return Forward(*context, Request::kRestore, *request, *response);
}

grpc::Status UnaryService::List(grpc::ServerContext* context, const v1::ListRequest* request,
                                v1::ListResponse* response) {
  const size_t count = request->page_size() == 0 ? 100 : std::min(request->page_size(), 1000U);
  const std::vector<std::string> names = backend_.registry.Names(request->page_token(), count);
  for (const std::string& name : names) {
    Request describe;
    describe.mutable_describe()->set_session(name);
    describe.mutable_describe()->set_brief(true);
    auto reply = CallAndWait(backend_, std::move(describe), [&] { return context->IsCancelled(); });
    if (reply.ok()) response->add_sessions()->Swap(reply->mutable_describe()->mutable_info());
  }
  if (names.size() == count) response->set_next_page_token(names.back());
  return context->IsCancelled() ? grpc::Status::CANCELLED : grpc::Status::OK;
}

}  // namespace gradserve

// The unary calls. Each becomes the request that a stream would have carried, and waits for its
// reply on one of gRPC's threads.
#pragma once

#include "gradserve/v1/service.grpc.pb.h"
#include "server/rpc/backend.h"

namespace gradserve {

// Exchange is left to StreamHost.
class UnaryService final
    : public v1::ParameterService::WithRawMethod_Exchange<v1::ParameterService::Service> {
 public:
  explicit UnaryService(Backend backend) : backend_(backend) {}

  grpc::Status Open(grpc::ServerContext* context, const v1::OpenRequest* request,
                    v1::OpenResponse* response) override;
  grpc::Status Step(grpc::ServerContext* context, const v1::StepRequest* request,
                    v1::StepResponse* response) override;
  grpc::Status Pull(grpc::ServerContext* context, const v1::PullRequest* request,
                    v1::PullResponse* response) override;
  grpc::Status Edit(grpc::ServerContext* context, const v1::EditRequest* request,
                    v1::EditResponse* response) override;
  grpc::Status Close(grpc::ServerContext* context, const v1::CloseRequest* request,
                     v1::CloseResponse* response) override;
  grpc::Status Describe(grpc::ServerContext* context, const v1::DescribeRequest* request,
                        v1::DescribeResponse* response) override;
  grpc::Status Remove(grpc::ServerContext* context, const v1::RemoveRequest* request,
                      v1::RemoveResponse* response) override;
  grpc::Status Heartbeat(grpc::ServerContext* context, const v1::HeartbeatRequest* request,
                         v1::HeartbeatResponse* response) override;
  grpc::Status Checkpoint(grpc::ServerContext* context, const v1::CheckpointRequest* request,
                          v1::CheckpointResponse* response) override;
  grpc::Status Restore(grpc::ServerContext* context, const v1::RestoreRequest* request,
                       v1::RestoreResponse* response) override;
  grpc::Status List(grpc::ServerContext* context, const v1::ListRequest* request,
                    v1::ListResponse* response) override;

 private:
  // Sends `request` as the call with field number `call`, whose result has the same number.
  grpc::Status Forward(grpc::ServerContext& context, int call,
                       const google::protobuf::Message& request,
                       google::protobuf::Message& response) const;

  const Backend backend_;
};

}  // namespace gradserve

#include "server/rpc/health_service.h"

#include "absl/cleanup/cleanup.h"
#include "proto/wire/transport.h"

namespace gradserve {

void HealthService::Stop() {
  const Lock lock(mutex_);
  stopped_ = true;
  stopping_.notify_all();
}

HealthService::Response HealthService::StatusOf(const Request& request) {
  Response response;
  const Lock lock(mutex_);
  if (request.service().empty() || request.service() == kServiceName) {
    response.set_status(stopped_ ? Response::NOT_SERVING : Response::SERVING);
  } else {
    response.set_status(Response::SERVICE_UNKNOWN);
  }
  return response;
}

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/, const Request* request,
                                  Response* response) {
  *response = StatusOf(*request);
  return response->status() == Response::SERVICE_UNKNOWN
             ? grpc::Status(grpc::NOT_FOUND, "no such service")
             : grpc::Status::OK;
}

grpc::Status HealthService::Watch(grpc::ServerContext* context, const Request* request,
                                  grpc::ServerWriter<Response>* writer) {
  // Anyone may watch, and each watch takes a thread.
  const absl::Cleanup leave = [this] { --watchers_; };
  if (++watchers_ > 64) return {grpc::RESOURCE_EXHAUSTED, "too many are watching; use Check"};
  writer->Write(StatusOf(*request));
  while (!context->IsCancelled()) {
    Lock lock(mutex_);
    if (stopped_) break;
    lock.WaitUntil(stopping_, Clock::now() + std::chrono::seconds(1));
  }
  writer->Write(StatusOf(*request));
  return grpc::Status::OK;
}

}  // namespace gradserve

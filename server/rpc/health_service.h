// gRPC's standard health service. The one built into gRPC starts polling threads of its own, which
// take socket events from the loops and add a thread switch to every step.
#pragma once

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/state/mutex.h"

namespace gradserve {

class HealthService final : public grpc::health::v1::Health::Service {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  // Reports NOT_SERVING from now on, and ends every watch.
  void Stop();

  grpc::Status Check(grpc::ServerContext* context, const Request* request,
                     Response* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* writer) override;

 private:
  Response StatusOf(const Request& request);

  std::atomic<int> watchers_ = 0;
  Mutex mutex_;
  std::condition_variable stopping_;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace gradserve

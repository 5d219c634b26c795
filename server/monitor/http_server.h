// Serves the metrics and the status page, on one thread of its own. It can change nothing.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "gradserve/v1/calls.pb.h"
#include "server/protection.h"

struct MHD_Daemon;

namespace gradserve {

class HttpServer {
 public:
  struct Source {
    const Protection& protection;
    bool loopback_only;
    // Up to `count` sessions whose names sort after `after`, with their workers.
    std::function<v1::ListResponse(const std::string& after, size_t count)> list;
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           Source source);
  HttpServer(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(Source source) : source_(std::move(source)) {}

  Source source_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace gradserve

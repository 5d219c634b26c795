// A gradserve-server on a free loopback port, which keeps nothing and ends with this object or
// this process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gradserve::trainer {

class PrivateServer {
 public:
  // Runs the one that lies beside this program.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start();
  PrivateServer(const PrivateServer&) = delete;
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  explicit PrivateServer(pid_t pid) : pid_(pid) {}

  const pid_t pid_;
  std::string address_;
};

}  // namespace gradserve::trainer

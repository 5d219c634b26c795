// Child processes for tests and benchmarks. None outlives the thread that started it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gradserve {

// A gradserve-server from this build, on a free loopback port.
class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> flags = {});
  // Aborts unless the server stops cleanly, so that a sanitizer's report fails the test.
  ~ServerProcess();
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;

  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }
  // The most resident memory that it has had.
  size_t PeakBytes() const;

 private:
  pid_t pid_ = 0;
  std::string address_;
};

}  // namespace gradserve

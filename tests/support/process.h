// Child processes for tests and benchmarks. None outlives the thread that started it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gradserve {

// A gradserve-server from this build, on a free loopback port, with a data directory of its own.
class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> flags = {});
  // Aborts unless the server stops cleanly, so that a sanitizer's report fails the test.
  ~ServerProcess();
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;

  const std::string& address() const { return address_; }
  const std::string& data_directory() const { return data_directory_; }
  pid_t pid() const { return pid_; }
  void Kill() const;
  // After Kill, on the same port.
  void Start();
  // The most resident memory that it has had.
  size_t PeakBytes() const { return StatusField("VmHWM:") << 10; }
  size_t Threads() const { return StatusField("Threads:"); }

 private:
  size_t StatusField(const std::string& name) const;

  std::vector<std::string> flags_;
  std::string data_directory_;
  std::string address_ = "127.0.0.1:0";
  pid_t pid_ = 0;
};

}  // namespace gradserve

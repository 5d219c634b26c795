// The floor of a step: another process reads some bytes from a TCP socket and writes them back.
#pragma once

#include <sys/types.h>

#include <span>

namespace gradserve {

class Echo {
 public:
  // Each round trip carries exactly `bytes`. With `polls`, both ends poll for a moment before they
  // sleep, as gradserve does.
  Echo(size_t bytes, bool polls);
  ~Echo();
  Echo(const Echo&) = delete;
  Echo& operator=(const Echo&) = delete;

  void RoundTrip(std::span<const float> sent, std::span<float> received) const;

 private:
  bool polls_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace gradserve

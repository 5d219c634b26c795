#include "client/python/native/fork.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <bitset>

#include "absl/strings/numbers.h"

namespace gradserve::python {
namespace {

std::atomic<bool> forked = false;
std::bitset<UINT16_MAX + 1> server_ports;  // Guarded by the GIL.

bool LeadsToServer(int descriptor) {
  sockaddr_in6 peer{};  // The port is at the same place for IPv4.
  socklen_t length = sizeof peer;
  // gRPC sets this with its keepalive. It tells ours from other connections to a port such as 443.
  unsigned timeout = 0;
  socklen_t size = sizeof timeout;
  return getsockopt(descriptor, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, &size) == 0 &&
         timeout != 0 &&
         getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
         (peer.sin6_family == AF_INET || peer.sin6_family == AF_INET6) &&
         server_ports[ntohs(peer.sin6_port)];
}

void InChild() {
  forked = true;
  // gRPC does not tell which descriptors are its own.
  DIR* descriptors = opendir("/proc/self/fd");
  if (descriptors == nullptr) return;
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  while (const dirent* entry = readdir(descriptors)) {
    int descriptor = 0;
    if (absl::SimpleAtoi(entry->d_name, &descriptor) && LeadsToServer(descriptor)) {
      dup3(nothing, descriptor, O_CLOEXEC);
    }
  }
  close(nothing);
  closedir(descriptors);
}

}  // namespace

void GuardAgainstFork(uint16_t port) {
  if (server_ports.none()) pthread_atfork(nullptr, nullptr, InChild);
  server_ports[port] = true;
}

bool Forked() { return forked; }

}  // namespace gradserve::python

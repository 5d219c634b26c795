#include "tests/bench/echo.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <stdexcept>
#include <vector>

namespace gradserve {
namespace {

bool ReadAll(int socket, void* data, size_t size, bool polls) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::microseconds poll_for(polls ? 300 : 0);
  for (size_t done = 0; done < size;) {
    char* next = static_cast<char*>(data) + done;
    ssize_t count = -1;
    for (const auto stop = Clock::now() + poll_for; count < 0 && Clock::now() < stop;) {
      count = recv(socket, next, size - done, MSG_DONTWAIT);
      if (count < 0) sched_yield();
    }
    if (count < 0) count = recv(socket, next, size - done, 0);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

// A blocking send returns once all of it is queued.
bool WriteAll(int socket, const void* data, size_t size) {
  return send(socket, data, size, 0) == static_cast<ssize_t>(size);
}

void DisableNagle(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

}  // namespace

Echo::Echo(size_t bytes, bool polls) : polls_(polls) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(listener, generic, length) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, generic, &length) != 0 || connect(socket_, generic, length) != 0) {
    throw std::runtime_error("cannot connect on loopback");
  }
  DisableNagle(socket_);
  pid_ = fork();
  if (pid_ == 0) {
    close(socket_);
    const int peer = accept(listener, nullptr, nullptr);
    DisableNagle(peer);
    std::vector<char> buffer(bytes);
    while (ReadAll(peer, buffer.data(), bytes, polls) && WriteAll(peer, buffer.data(), bytes)) {
    }
    _exit(0);
  }
  close(listener);
}

Echo::~Echo() {
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
  waitpid(pid_, nullptr, 0);
}

void Echo::RoundTrip(std::span<const float> sent, std::span<float> received) const {
  if (!WriteAll(socket_, sent.data(), sent.size_bytes()) ||
      !ReadAll(socket_, received.data(), received.size_bytes(), polls_)) {
    throw std::runtime_error("the echo process has gone");
  }
}

}  // namespace gradserve

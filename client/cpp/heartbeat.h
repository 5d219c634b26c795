// Keeps a worker's lease alive while it computes, and reconnects it after the server restarts.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/cpp/link.h"

namespace gradserve {

class Heartbeat {
 public:
  // `link` must outlive it.
  Heartbeat(Link& link, v1::HeartbeatRequest beat, Seconds lease)
      : thread_([&link, beat = std::move(beat), lease](const std::stop_token& stop) {
          Request request;
          *request.header.mutable_heartbeat() = beat;
          const Interrupt stopping{[&] { return stop.stop_requested(); }};
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any pause;
          while (!pause.wait_for(lock, stop, lease / 6, stopping.requested)) {
            link.CallIfIdle(request, stopping);
          }
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace gradserve

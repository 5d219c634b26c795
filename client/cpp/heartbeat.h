// Keeps a worker's lease alive while it computes, and reconnects it after the server restarts.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/cpp/router.h"

namespace gradserve {

class Heartbeat {
 public:
  // `router` must outlive it.
  Heartbeat(Router& router, v1::HeartbeatRequest beat, Seconds lease)
      : thread_([&router, beat = std::move(beat), lease](const std::stop_token& stop) {
          Request request;
          *request.header.mutable_heartbeat() = beat;
          const Interrupt stopping{[&] { return stop.stop_requested(); }};
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any pause;
          while (!pause.wait_for(lock, stop, lease / 6, stopping.requested)) {
            router.CallIfIdle(request, stopping);
          }
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace gradserve

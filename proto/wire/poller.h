// Waits on a completion queue, and polls for a moment before it sleeps: waking a sleeping core
// takes longer than a small step, and the sender pays for part of it. Not thread-safe.
#pragma once

#include <grpcpp/completion_queue.h>

#include <chrono>

namespace gradserve {

class Poller {
 public:
  using Clock = std::chrono::steady_clock;

  grpc::CompletionQueue::NextStatus Next(grpc::CompletionQueue& queue, void** tag, bool* ok,
                                         Clock::time_point deadline);

 private:
  bool idle_ = false;  // The last wait ran out.
  Clock::time_point no_polling_until_;
};

}  // namespace gradserve

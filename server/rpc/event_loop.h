// One thread that drives one completion queue, and the streams on it.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "server/state/mutex.h"

namespace gradserve {

class EventLoop {
 public:
  // What a tag on the queue points to.
  using Handler = std::function<void(bool ok)>;

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  // Runs `tick` on the loop about ten times a second.
  void Start(std::function<void()> tick);
  // Call once every operation on the queue is sure to end, and none will start.
  void Stop();

  // Has the loop run `task` later, or drops it after Stop. Thread-safe.
  void Post(std::function<void()> task);
  // As Post, but runs `task` at once on the loop's own thread.
  void Run(auto task) { on_loop() ? task() : Post(std::move(task)); }

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }

 private:
  bool on_loop() const;
  void Poll(const std::function<void()>& tick);
  void RunPosted();

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Handler on_wake_ = [this](bool) { RunPosted(); };
  Mutex mutex_;
  std::vector<std::function<void()>> posted_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  grpc::Alarm wake_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace gradserve

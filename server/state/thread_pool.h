// Threads for work that is too long to do on a network thread. Thread-safe.
#pragma once

#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "server/state/scheduler.h"

namespace gradserve {

class ThreadPool final : public Scheduler {
 public:
  // `niceness` is added to that of its threads.
  explicit ThreadPool(size_t threads, int niceness = 0);
  ~ThreadPool() override { Stop(); }

  // Runs the tasks that are due, and ends the threads. No other task will run.
  void Stop();

  void Post(std::function<void()> task, Clock::duration delay) override;
  Clock::time_point Now() const override { return Clock::now(); }

  // Calls `work(i)` for each i below `count`, on this thread and on pool threads that are free.
  // Calls `finished(n)`, one call at a time and with n rising, once items 0 to n - 1 are all done.
  void ForEach(size_t count, const std::function<void(size_t)>& work,
               const std::function<void(size_t)>& finished);

 private:
  std::function<void()> NextTask();

  Mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace gradserve

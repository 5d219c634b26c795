#include "server/state/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>

namespace gradserve {
namespace {

// One ForEach. A helper that starts late finds no item left, and so never touches the callbacks.
class Sweep {
 public:
  Sweep(size_t count, const std::function<void(size_t)>& work,
        const std::function<void(size_t)>& finished)
      : count_(count), work_(work), finished_(finished), done_(count) {}

  void Help() {
    for (size_t item = next_++; item < count_; item = next_++) {
      work_(item);
      const Lock lock(mutex_);
      done_[item] = true;
      if (item != prefix_) continue;
      while (prefix_ < count_ && done_[prefix_]) ++prefix_;
      finished_(prefix_);
      if (prefix_ == count_) all_done_.notify_one();
    }
  }

  void Wait() {
    Lock lock(mutex_);
    while (prefix_ < count_) lock.Wait(all_done_);
  }

 private:
  const size_t count_;
  const std::function<void(size_t)>& work_;
  const std::function<void(size_t)>& finished_;
  std::atomic<size_t> next_ = 0;
  Mutex mutex_;
  std::condition_variable all_done_;
  std::vector<bool> done_ ABSL_GUARDED_BY(mutex_);
  size_t prefix_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

ThreadPool::ThreadPool(size_t threads, int niceness) {
  threads_.reserve(threads);
  for (size_t i = 0; i < threads; ++i) {
    threads_.emplace_back([this, niceness] {
      std::ignore = nice(niceness);  // On Linux it applies to the calling thread.
      while (const std::function<void()> task = NextTask()) task();
    });
  }
}

void ThreadPool::Stop() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::jthread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void ThreadPool::Post(std::function<void()> task, Clock::duration delay) {
  const Lock lock(mutex_);
  tasks_.emplace(Clock::now() + delay, std::move(task));
  changed_.notify_one();
}

std::function<void()> ThreadPool::NextTask() {
  Lock lock(mutex_);
  while (tasks_.empty() || tasks_.begin()->first > Clock::now()) {
    if (stopping_) return nullptr;
    if (tasks_.empty()) {
      lock.Wait(changed_);
    } else {
      lock.WaitUntil(changed_, tasks_.begin()->first);
    }
  }
  // This thread may have been the only one that watched the clock for the later tasks.
  if (tasks_.size() > 1) changed_.notify_one();
  return std::move(tasks_.extract(tasks_.begin()).mapped());
}

void ThreadPool::ForEach(size_t count, const std::function<void(size_t)>& work,
                         const std::function<void(size_t)>& finished) {
  const auto sweep = std::make_shared<Sweep>(count, work, finished);
  for (size_t i = 1; i < std::min(count, threads_.size()); ++i) {
    Post([sweep] { sweep->Help(); }, {});
  }
  sweep->Help();
  sweep->Wait();
}

}  // namespace gradserve

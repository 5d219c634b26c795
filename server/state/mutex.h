// std::mutex with the annotations that Clang's thread-safety analysis checks. absl::Mutex has them
// too, but a packaged Abseil is invisible to ThreadSanitizer.
#pragma once

#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "server/state/clock.h"

namespace gradserve {

class ABSL_LOCKABLE Mutex {
 private:
  friend class Lock;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() {}  // NOLINT(modernize-use-equals-default): carries an attribute.
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  // Either may wake for no reason, so call them in a loop.
  void Wait(std::condition_variable& signal) { signal.wait(lock_); }
  void WaitUntil(std::condition_variable& signal, Clock::time_point deadline) {
    signal.wait_until(lock_, deadline);
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace gradserve

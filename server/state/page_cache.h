// Hands out huge pages and keeps freed ones for a while, because faulting a page in costs more
// than updating it. Thread-safe.
#pragma once

#include <deque>

#include "server/state/mutex.h"

namespace gradserve {

class PageCache {
 public:
  static constexpr size_t kPageBytes = size_t{2} << 20;

  PageCache() = default;
  ~PageCache() { Trim({}); }

  // The contents are arbitrary.
  void* Take();
  void Return(void* page);

  // Gives pages that have lain unused for `idle`, and any past `most_bytes`, back to the system.
  void Trim(Clock::duration idle, size_t most_bytes = SIZE_MAX);

 private:
  struct Spare {
    void* page;
    Clock::time_point since;
  };

  Mutex mutex_;
  std::deque<Spare> spares_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradserve

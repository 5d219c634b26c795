// Counts the open streams, and remembers the connections that held memory while others waited for
// it. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "server/state/mutex.h"

namespace gradserve {

class Gate {
 public:
  explicit Gate(size_t max_streams) : max_streams_(max_streams) {}

  // Counts a stream either way. False if it is one too many. A few past the limit are let in, so
  // that an operator can still look and clean up, but they cannot join a session.
  bool Enter() { return ++streams_ <= max_streams_ + 16; }
  bool full() const { return streams_ > max_streams_; }
  void Leave() { --streams_; }
  size_t streams() const { return streams_; }
  size_t max_streams() const { return max_streams_; }

  void Bar(const std::string& peer, Clock::time_point until) {
    const Lock lock(mutex_);
    barred_[peer] = until;
  }
  bool IsBarred(const std::string& peer) {
    const Lock lock(mutex_);
    std::erase_if(barred_, [](const auto& entry) { return entry.second < Clock::now(); });
    return barred_.contains(peer);
  }

 private:
  const size_t max_streams_;
  std::atomic<size_t> streams_ = 0;
  Mutex mutex_;
  std::map<std::string, Clock::time_point> barred_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradserve

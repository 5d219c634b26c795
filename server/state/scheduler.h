// Somewhere to run work later. Tests supply one with a clock of their own. Thread-safe.
#pragma once

#include <functional>

#include "server/state/mutex.h"

namespace gradserve {

class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // Tasks start in the order in which they fall due, and never within this call.
  virtual void Post(std::function<void()> task, Clock::duration delay) = 0;
  virtual Clock::time_point Now() const = 0;
};

}  // namespace gradserve

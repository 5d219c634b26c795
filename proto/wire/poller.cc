#include "proto/wire/poller.h"

#include <sched.h>

#include <algorithm>

namespace gradserve {
namespace {

using grpc::CompletionQueue;
using std::chrono::microseconds;

constexpr microseconds kPollFor{300};
// A yield that takes this long has let another thread run.
constexpr microseconds kContendedYield{20};
// On a core that others want, a polling thread waits out their time slices, where a sleeping one
// would be woken at once. Pausing for this multiple of the wait keeps the loss near 5%.
constexpr int kPauseFactor = 20;
constexpr Poller::Clock::duration kLongestPause = std::chrono::seconds(1);

}  // namespace

CompletionQueue::NextStatus Poller::Next(CompletionQueue& queue, void** tag, bool* ok,
                                         Clock::time_point deadline) {
  Clock::time_point now = Clock::now();
  const Clock::time_point stop = now + kPollFor;
  while (!idle_ && now >= no_polling_until_ && now < stop) {
    const auto status = queue.AsyncNext(tag, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    if (status != CompletionQueue::TIMEOUT) return status;
    const Clock::time_point before = Clock::now();
    sched_yield();
    now = Clock::now();
    if (now - before > kContendedYield) {
      no_polling_until_ = now + std::min(kPauseFactor * (now - before), kLongestPause);
    }
  }
  const int64_t left = std::chrono::ceil<microseconds>(deadline - now).count();
  const auto status = queue.AsyncNext(
      tag, ok,
      gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros(left, GPR_TIMESPAN)));
  idle_ = status == CompletionQueue::TIMEOUT;
  return status;
}

}  // namespace gradserve

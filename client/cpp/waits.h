// The client's pauses and retries. The caller can interrupt each.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace gradserve {

using Instant = std::chrono::steady_clock::time_point;

inline constexpr std::chrono::milliseconds kInterruptPeriod{50};

// Pauses that grow, until `timeout` after the first. Not thread-safe.
class Backoff {
 public:
  explicit Backoff(Seconds timeout) : timeout_(timeout) {}

  // When to try again. None if it is time to give up.
  std::optional<Instant> Next();

 private:
  Seconds timeout_;
  Seconds pause_{0.01};
  std::optional<Instant> first_;
};

absl::Status SleepUntil(Instant end, const Interrupt& interrupt);

absl::Status Unreachable(const std::string& address, Seconds timeout, const absl::Status& cause);

// Calls `attempt` until it returns anything but UNAVAILABLE, pausing longer each time. Gives up
// `timeout` after the first failure, with an error that names `address`.
absl::Status Persist(const std::string& address, Seconds timeout, const Interrupt& interrupt,
                     const std::function<absl::Status()>& attempt);

inline absl::Status InterruptedError() { return absl::CancelledError("interrupted"); }

// Locks `mutex`, unless interrupted first.
absl::StatusOr<std::unique_lock<std::timed_mutex>> TakeTurn(std::timed_mutex& mutex,
                                                            const Interrupt& interrupt);

}  // namespace gradserve

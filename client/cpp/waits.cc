#include "client/cpp/waits.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "proto/wire/random_id.h"
#include "proto/wire/status.h"
#include "proto/wire/text.h"

namespace gradserve {

std::optional<Instant> Backoff::Next() {
  const Instant now = Instant::clock::now();
  first_ = first_.value_or(now);
  const Seconds left = timeout_ - (now - *first_);
  if (left.count() <= 0) return std::nullopt;
  // Jitter, so that workers do not all return at the same instant.
  const Seconds pause = pause_ * (0.5 + static_cast<double>(RandomId() % 1000) / 2000);
  pause_ = std::min(2 * pause_, Seconds{1});
  return now + std::chrono::ceil<Instant::clock::duration>(std::min(pause, left));
}

absl::Status SleepUntil(Instant end, const Interrupt& interrupt) {
  while (Instant::clock::now() < end) {
    if (interrupt()) return InterruptedError();
    std::this_thread::sleep_until(std::min(end, Instant::clock::now() + kInterruptPeriod));
  }
  return absl::OkStatus();
}

absl::Status Unreachable(const std::string& address, Seconds timeout, const absl::Status& cause) {
  return absl::UnavailableError(
      absl::StrCat("cannot reach a server at ", Quote(address),
                   timeout.count() > 0 ? absl::StrCat(" after ", timeout.count(), " s") : "",
                   "; check that gradserve-server is running there, and the address, the port "
                   "and any firewall (",
                   cause.message(), ")"));
}

absl::Status Persist(const std::string& address, Seconds timeout, const Interrupt& interrupt,
                     const std::function<absl::Status()>& attempt) {
  for (Backoff backoff(timeout);;) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    const std::optional<Instant> resume = backoff.Next();
    if (!resume) return Unreachable(address, timeout, status);
    GS_RETURN_IF_ERROR(SleepUntil(*resume, interrupt));
  }
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> TakeTurn(std::timed_mutex& mutex,
                                                            const Interrupt& interrupt) {
  std::unique_lock turn(mutex, std::try_to_lock);
  while (!turn && !turn.try_lock_for(kInterruptPeriod)) {
    if (interrupt()) return InterruptedError();
  }
  return turn;
}

}  // namespace gradserve

// Counts the memory of tensors against one limit: state, staged pushes, and old versions that
// replies still hold. Thread-safe. It must outlive its reservations.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "server/state/mutex.h"
#include "server/state/page_cache.h"

namespace gradserve {

class MemoryBudget;

// The right to allocate some bytes. It goes back to the budget on destruction.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation();

  // Moves `bytes` of this reservation into a new one.
  Reservation Split(size_t bytes);
  // The reverse.
  void Merge(Reservation other);
  MemoryBudget& budget() const { return *budget_; }

 private:
  friend class MemoryBudget;
  Reservation(MemoryBudget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}

  MemoryBudget* budget_ = nullptr;
  size_t bytes_ = 0;
};

// For a caller that has waited for `bytes` in vain.
absl::Status NoRoomError(size_t bytes);

class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  // RESOURCE_EXHAUSTED if `bytes` do not fit beside the sessions' state, so waiting cannot help.
  absl::Status CouldFit(size_t bytes) const;

  // For a change that is already staged: it goes ahead of those that wait.
  std::optional<Reservation> TryReserve(size_t bytes);
  // The same, with ABORTED for memory that is short for now.
  absl::StatusOr<Reservation> Reserve(size_t bytes);

  // Reserves at once if there is room and nobody waits. Otherwise queues `waiter`, and later calls
  // `granted` on the thread that frees the room. UNAVAILABLE if the queue is full.
  absl::StatusOr<std::optional<Reservation>> ReserveInTurn(
      size_t bytes, const void* waiter, std::function<void(Reservation)> granted);
  // False if `waiter` is not queued, in which case `granted` has been or is being called.
  bool Withdraw(const void* waiter);

  // Sessions report the part of the reserved memory that stays: parameters and accumulators.
  void AddState(ptrdiff_t bytes) { state_bytes_ += bytes; }

  // Whether someone is waiting for room.
  bool starved() const;
  size_t used() const;
  size_t limit() const { return limit_; }
  PageCache& pages() { return pages_; }

 private:
  friend class Reservation;
  struct Waiter {
    size_t bytes;
    const void* id;
    std::function<void(Reservation)> granted;
  };

  // Gives `bytes` back, and serves the waiters that now fit.
  void Release(size_t bytes);

  const size_t limit_;
  std::atomic<size_t> state_bytes_ = 0;
  PageCache pages_;
  mutable Mutex mutex_;
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point starved_until_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradserve

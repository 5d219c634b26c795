#include "server/state/memory_budget.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/wire/text.h"

namespace gradserve {

Reservation::~Reservation() {
  if (bytes_ != 0) budget_->Release(bytes_);
}

Reservation Reservation::Split(size_t bytes) {
  bytes = std::min(bytes, bytes_);
  bytes_ -= bytes;
  return {budget_, bytes};
}

void Reservation::Merge(Reservation other) {
  if (budget_ == nullptr) budget_ = other.budget_;
  bytes_ += std::exchange(other.bytes_, 0);
}

absl::Status NoRoomError(size_t bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("waited in vain for ", BytesText(bytes),
                                                   " that other calls hold; raise --max-memory"));
}

absl::Status MemoryBudget::CouldFit(size_t bytes) const {
  const size_t state = std::min<size_t>(state_bytes_, limit_);
  if (bytes <= limit_ - state) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("needs ", BytesText(bytes), ", but sessions hold ", BytesText(state),
                   " of the server's ", BytesText(limit_), "; remove one or raise --max-memory"));
}

std::optional<Reservation> MemoryBudget::TryReserve(size_t bytes) {
  const Lock lock(mutex_);
  if (bytes > limit_ - used_) {
    // The caller keeps retrying, and so keeps renewing this.
    starved_until_ = Clock::now() + std::chrono::milliseconds(200);
    return std::nullopt;
  }
  used_ += bytes;
  return Reservation(this, bytes);
}

absl::StatusOr<Reservation> MemoryBudget::Reserve(size_t bytes) {
  if (std::optional<Reservation> reservation = TryReserve(bytes)) return *std::move(reservation);
  const absl::Status fits = CouldFit(bytes);
  return fits.ok() ? absl::AbortedError(NoRoomError(bytes).message()) : fits;
}

absl::StatusOr<std::optional<Reservation>> MemoryBudget::ReserveInTurn(
    size_t bytes, const void* waiter, std::function<void(Reservation)> granted) {
  const Lock lock(mutex_);
  if (bytes != 0 && (!waiters_.empty() || bytes > limit_ - used_)) {
    // gRPC buffers what each waiting push has in flight, outside the budget.
    if (waiters_.size() >= std::max<size_t>(2, limit_ / (256 << 20))) {
      return absl::UnavailableError("too many pushes are waiting for memory; send it again");
    }
    waiters_.push_back({bytes, waiter, std::move(granted)});
    return std::optional<Reservation>();
  }
  used_ += bytes;
  return std::optional(Reservation(this, bytes));
}

bool MemoryBudget::Withdraw(const void* waiter) {
  std::list<Waiter> withdrawn;  // Destroyed outside the lock: a callback may own reservations.
  {
    const Lock lock(mutex_);
    const auto found = std::ranges::find(waiters_, waiter, &Waiter::id);
    if (found == waiters_.end()) return false;
    withdrawn.splice(withdrawn.end(), waiters_, found);
  }
  Release(0);
  return true;
}

void MemoryBudget::Release(size_t bytes) {
  std::list<Waiter> served;
  {
    const Lock lock(mutex_);
    used_ -= bytes;
    while (!waiters_.empty() && waiters_.front().bytes <= limit_ - used_) {
      used_ += waiters_.front().bytes;
      served.splice(served.end(), waiters_, waiters_.begin());
    }
  }
  for (const Waiter& waiter : served) waiter.granted(Reservation(this, waiter.bytes));
}

bool MemoryBudget::starved() const {
  const Lock lock(mutex_);
  return !waiters_.empty() || Clock::now() < starved_until_;
}

size_t MemoryBudget::used() const {
  const Lock lock(mutex_);
  return used_;
}

}  // namespace gradserve

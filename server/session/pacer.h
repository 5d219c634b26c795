// Decides what becomes of each push, and holds back the replies that must wait for other workers.
// Not thread-safe. It has no clock: it is told the time.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/session/ledger.h"
#include "server/session/round_sum.h"

namespace gradserve {

class Pacer {
 public:
  explicit Pacer(Ledger& ledger)
      : ledger_(ledger), model_(ledger.model()), sum_(ledger.resources().memory) {}
  void Start(Clock::time_point now);

  // Replies, now or later, unless it fails. `worker` is null for a push with no identity.
  absl::Status Push(Call& call, Worker* worker, Clock::time_point now);
  // Nobody is to wait for the gradient of this push, which was refused or skipped.
  void Excuse(const v1::StepRequest& step, Clock::time_point now);

  // Makes a worker a member again, if the mode has members.
  absl::Status Rejoin(const std::string& id);
  void Leave(const std::string& id);
  // As Leave, but no heartbeat brings it back.
  void SetAside(const std::string& id);

  // Ends the leases and the waits that are due. Call it after every event, and again by the time
  // that it returns.
  std::optional<Clock::time_point> Advance(Clock::time_point now);

  // Refuses every waiting push. None of an open round's gradients will be applied.
  void Dismiss(const absl::Status& error);

  bool idle() const { return waiting_.empty() && sum_.pushes() == 0; }
  // Says of each worker that `info` lists whether others are waiting for it.
  void MarkAwaited(v1::SessionInfo& info) const;
  size_t row_floats() const { return sum_.row_floats(); }
  uint64_t dropped() const { return dropped_; }

 private:
  using Wake = std::optional<Clock::time_point>;

  absl::Status PushAlone(Call& call, Worker* worker, Waiter waiter);
  absl::Status PushToRound(Call& call, Waiter waiter);
  bool IsLate(const v1::StepRequest& step) const {
    if (step.has_round()) return step.round() < model_.step();
    return step.has_based_on() && step.based_on() < model_.stepped_at();
  }
  void Arrive(const std::string& id, Clock::time_point now);

  Wake ExpireLeases(Clock::time_point now);
  Wake AdvanceRound(Clock::time_point now);
  Wake AdvanceStale(Clock::time_point now);
  // False if it must be tried again shortly.
  bool CloseRound(Clock::time_point now);
  // The highest among the workers that have been waiting since that time, or zero.
  uint64_t LeadingClock(Clock::time_point since) const;
  // Whether it holds up the round, or in Stale mode a worker at `leading_clock`.
  bool HoldsUp(const std::string& id, const Worker& worker, uint64_t leading_clock = 0) const;
  // Stops waiting for those that do.
  void DropHung(uint64_t leading_clock = 0);
  void Release(std::span<Waiter> waiters, DenseUpdate update, Clock::time_point now);
  void ResetRound();

  Ledger& ledger_;
  Model& model_;
  std::map<std::string, Waiter> waiting_;
  std::vector<std::string> missing_;  // To be named in the next replies.
  std::set<std::string> outdated_;    // Back after an absence, with a gradient from before it.
  uint64_t dropped_ = 0;

  RoundSum sum_;
  absl::flat_hash_set<std::string> arrived_;
  Clock::time_point round_began_;
  Clock::time_point first_arrival_;
  std::optional<Clock::time_point> quorum_reached_;
};

}  // namespace gradserve
